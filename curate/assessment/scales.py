"""The build on what is not a face crop: close-ups, bare crops, small heads in large frames, and turned photos."""

import itertools
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import skimage.data

from curate.assessment import scenes
from curate.assessment.shares import share
from curate.curation import masks
from curate.curation.columns import BOX
from curate.runs.run import EARS, IMAGES, Run

_FRAME_SHAPE = (1080, 1920)
_PORTRAIT_PIXELS = 330
_BUSY_SHAPE = (2000, 3000)
_BUSY_PORTRAIT_PIXELS = 400
_AMI_SUBJECT_PATTERN = r"^(\d+)_"
_MIN_WHOLE_EAR_SHARE = 0.85  # of the outline that the aligner draws in the whole photo, inside the detector's box
_MAX_PHOTOS_SHOWN = 120
Builder = Callable[..., Run]  # takes a name, a root and a build's options


def scale_metrics(data: Path, out: Path, profiles: list[Path], build: Builder) -> dict[str, Any]:
    """Return how often each kind of photo gives a kept ear, and write a sheet of close-ups with their boxes."""

    def changed(name: str, change: Callable[[np.ndarray], np.ndarray]) -> pd.DataFrame:
        """Build from the profiles altered by `change`, and return a row for each photo."""
        photos = _with_best_ear(build(name, scenes.stage(profiles, out / "photos" / name, change)))
        is_right = [str(photo.side) in photo.file_img for photo in photos.itertuples()]
        return photos.assign(wrong_side=photos.kept & ~np.array(is_right))

    framed = changed("framed", partial(scenes.framed, np.random.default_rng(0), _PORTRAIT_PIXELS, _FRAME_SHAPE))
    backgrounds = itertools.cycle([skimage.data.coffee(), skimage.data.stereo_motorcycle()[0], skimage.data.rocket()])
    busy = changed(
        "busy", lambda portrait: scenes.on_a_background(next(backgrounds), _BUSY_PORTRAIT_PIXELS, _BUSY_SHAPE, portrait)
    )
    tilted = pd.concat(changed(f"tilted{degrees}", partial(scenes.turned, degrees=degrees)) for degrees in (45, -45))
    turned = pd.concat(changed(f"turned{90 * turns}", partial(np.rot90, k=turns)) for turns in (1, 2, 3))
    return {
        **_close_ups(data / "ami", out, build),
        "awe crops kept": share(_with_best_ear(build("awe", data / "awe", source="crops")).kept),
        "small heads in large frames with a kept ear": share(framed.kept),
        "portraits on busy backgrounds with a kept ear": share(busy.kept),
        "profiles tilted by 45° with a kept ear": share(tilted.kept),
        "of those, with the wrong side": share(tilted.wrong_side),
        "profiles turned by 90°, 180° or 270° with a kept ear": share(turned.kept),
        "of those photos, with an ear of the wrong side": share(turned.wrong_side),
    }


def _close_ups(root: Path, out: Path, build: Builder) -> dict[str, Any]:
    """Return how often AMI's close-ups give a kept ear, and how often its box holds the whole ear."""
    run = build("ami", root, subject_pattern=_AMI_SUBJECT_PATTERN)
    photos = _with_best_ear(run)
    outlines = (
        build("ami-crops", root, source="crops", subject_pattern=_AMI_SUBJECT_PATTERN).frame(EARS).set_index("file_img")
    )
    found = photos[photos.kept].astype(dict.fromkeys(BOX, int))
    inside = []
    for ear in found.itertuples():
        outline = masks.decode(outlines["mask"][ear.file_img], (0, 0, ear.width, ear.height))
        inside.append(outline[ear.y : ear.y2, ear.x : ear.x2].sum() / max(outline.sum(), 1))
    shown = found.sample(min(_MAX_PHOTOS_SHOWN, len(found)), random_state=0)
    scenes.save(scenes.sheet(scenes.boxed(root, shown)), out / "close-ups.png")
    return {
        "ami close-ups with a kept ear": share(photos.kept),
        "of those, with the whole ear in the box": share(np.array(inside) >= _MIN_WHOLE_EAR_SHARE),
        "ami ears dropped as copies": run.funnel["dropped"]["duplicate"],
    }


def _with_best_ear(run: Run) -> pd.DataFrame:
    """Return a row for each photo, with the side and the box of its best kept ear."""
    ears = run.frame(EARS, ["photo", "kept", "side", *BOX])
    best = ears[ears.kept].drop_duplicates("photo").set_index("photo").drop(columns="kept")
    photos = run.frame(IMAGES, ["path", "file_img", "width", "height"]).join(best)
    return photos.assign(kept=photos.side.notna())
