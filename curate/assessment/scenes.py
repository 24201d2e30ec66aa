"""Photos made for an assessment: subsets, mirror images, turned heads, and strangers at the edge; and their build."""

import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import pandas as pd

from curate.curation.geometry import Box, resize
from curate.engine.building import build
from curate.engine.settings import BuildSettings
from curate.files.pixels import as_pixels
from curate.runs.run import Run

_STRANGER_SCALES = (0.7, 1.1)  # the range of the stranger's size, relative to the subject's
_STRIP_WIDTH_SHARE = 0.28  # of the photo; the stranger is shown in this strip
_EAR_INSET_SHARES = (0.04, 0.14)  # the range of the distance from the edge to the stranger's ear, over the width
_MAX_EAR_OFFSET_SHARE = 0.12  # of the height, between the two people's ears
_NUMBER_HEIGHT_PIXELS = 14  # below each picture of a sheet
_GAP_PIXELS = 2  # between the pictures of a sheet


class StrangerScene(NamedTuple):
    pixels: np.ndarray
    own_box: np.ndarray  # of the subject's ear
    stranger_box: np.ndarray


def built(root: Path, out: Path, source: str = "folder", **options: Any) -> Run:
    """Build a run in `out` from the photos in `root`, and return it."""
    build(BuildSettings.model_validate({"source": source, "root": root, "out": out, "reset_rules": True} | options))
    return Run(out)


def stage(paths: Iterable[Path], folder: Path, change: Callable[[np.ndarray], np.ndarray] | None = None) -> Path:
    """Link or write photos under `folder`, each in a subfolder with the name of its own folder. Return `folder`."""
    for path in paths:
        target = folder / path.parent.name / path.name
        if change:
            save(change(as_pixels(path)), target.with_suffix(".png"))
        elif not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            target.symlink_to(path.resolve())
    return folder


def save(pixels: np.ndarray, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix, np.ascontiguousarray(pixels[..., ::-1]))[1].tobytes())


def turned(pixels: np.ndarray, degrees: float) -> np.ndarray:
    """Return the photo turned counter-clockwise about its centre."""
    height, width = pixels.shape[:2]
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, 1)
    return cv2.warpAffine(pixels, matrix, (width, height), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def with_stranger(
    rng: np.random.Generator, subject: np.ndarray, own: Box, stranger: np.ndarray, other: Box
) -> StrangerScene:
    """Return the subject's photo with a stranger at its left or right edge, and the boxes of their two ears.

    The stranger stands over the subject's background, or in a strip that widens the photo.
    """
    scale = rng.uniform(*_STRANGER_SCALES)
    stranger = resize(stranger, *(round(side * scale) for side in stranger.shape[:2]))
    box = np.array(other) * scale
    height, width = subject.shape[:2]
    strip = round(_STRIP_WIDTH_SHARE * width)
    added = strip if rng.random() < 0.5 else 0
    at_left = rng.random() < 0.5
    added_left, added_right = (added, 0) if at_left else (0, added)
    scene = cv2.copyMakeBorder(subject, 0, 0, added_left, added_right, cv2.BORDER_REPLICATE)
    wide = scene.shape[1]
    inset = rng.uniform(*_EAR_INSET_SHARES) * wide
    offset = rng.uniform(-_MAX_EAR_OFFSET_SHARE, _MAX_EAR_OFFSET_SHARE) * height
    place = np.array([inset if at_left else wide - inset, (own[1] + own[3]) / 2 + offset])
    shift = (place - (box[:2] + box[2:]) / 2).round()
    moved = cv2.warpAffine(
        stranger, np.column_stack([np.eye(2), shift]), (wide, height), borderMode=cv2.BORDER_REPLICATE
    )
    columns = slice(0, strip) if at_left else slice(wide - strip, wide)
    scene[:, columns] = moved[:, columns]
    return StrangerScene(scene, np.array(own) + np.tile([added_left, 0], 2), box + np.tile(shift, 2))


def framed(rng: np.random.Generator, side: int, frame: tuple[int, int], portrait: np.ndarray) -> np.ndarray:
    """Return a grey frame with the portrait at a random place, as a square of `side` pixels."""
    scene = np.full((*frame, 3), 128, np.uint8)
    top, left = (rng.integers(length - side) for length in frame)
    scene[top : top + side, left : left + side] = resize(portrait, side, side)
    return scene


def on_a_background(background: np.ndarray, side: int, frame: tuple[int, int], portrait: np.ndarray) -> np.ndarray:
    """Return the background at the size `frame`, with the portrait in its middle as a square of `side` pixels."""
    scene = resize(background, *frame).copy()
    top, left = ((length - side) // 2 for length in frame)
    scene[top : top + side, left : left + side] = resize(portrait, side, side)
    return scene


def boxed(root: Path, ears: pd.DataFrame) -> list[np.ndarray]:
    """Return each ear's photo with its box drawn in. `ears` has `path` and the box."""
    photos = []
    for ear in ears.itertuples():
        pixels = as_pixels(root / ear.path).copy()
        photos.append(cv2.rectangle(pixels, (ear.x, ear.y), (ear.x2, ear.y2), (0, 255, 0), 1 + len(pixels) // 200))
    return photos


def sheet(tiles: list[np.ndarray], columns: int = 20, cell: tuple[int, int] = (110, 72)) -> np.ndarray:
    """Return a grid of numbered pictures. `cell` is the height and width for each picture with its number."""
    height, width = cell
    page = np.full((max(1, math.ceil(len(tiles) / columns)) * height, columns * width, 3), 40, np.uint8)
    for number, tile in enumerate(tiles):
        scale = min((height - _NUMBER_HEIGHT_PIXELS) / tile.shape[0], (width - _GAP_PIXELS) / tile.shape[1])
        tile = resize(tile, *(max(1, int(side * scale)) for side in tile.shape[:2]))
        top, left = number // columns * height, number % columns * width
        page[top : top + tile.shape[0], left : left + tile.shape[1]] = tile
        cv2.putText(page, str(number), (left, top + height - 3), cv2.FONT_HERSHEY_SIMPLEX, 0.35, (255, 255, 0))
    return page
