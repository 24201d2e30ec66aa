"""The FiftyOne dataset of a queue: a sample per crop, and a sample per photo with boxes and masks."""

import logging
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import fiftyone as fo
import numpy as np
import pandas as pd

from curate.curation import crops, masks
from curate.curation.columns import BOX
from curate.curation.geometry import resize
from curate.errors import InputError
from curate.files.pixels import decode_reduced
from curate.inference.measure import content_hash
from curate.reviewing.queue import PHOTO_VIEWS
from curate.runs import shards
from curate.runs.run import IMAGES, Run
from curate.runs.schema import StoredEar
from curate.sources.photos import Source

log = logging.getLogger(__name__)

_PHOTO_SIZE = 1024
_MEASURES = (
    *("ear_id", "split", "folder", "file_img", "side", "score", "ear_nonear", "side_score", "height", "width"),
    *("ratio", "mask_per", "angle", "doubt", "reviewed"),
)
_MAY_BE_UNMEASURED = ("quality", "identity_score")


def status(verdict: str, side: str) -> str:
    return f"{verdict}, {side}"


def create(run: Run, ears: pd.DataFrame, photos: pd.DataFrame, views: list[str], media: Path) -> fo.Dataset:
    dataset = fo.Dataset(f"ears-{run.record().id[:6]}-{uuid.uuid4().hex[:4]}")
    dataset.info = {"run": run.url}
    samples = [*_crop_samples(run, ears, photos, media), *_photo_samples(run, ears, photos, media)]
    samples.sort(key=lambda sample: -sample.doubt)
    dataset.add_samples(samples, progress=False)
    dataset.add_dynamic_sample_fields()
    for field in ("tags", "ears.detections.tags", "ears.detections.ear_id"):
        dataset.create_index(field)
    shows_photos = any(sample.kind == "photo" for sample in samples)
    dataset.save_view("all ears", dataset.match({"kind": "ear"}))
    dataset.save_view("all photos", dataset.match({"kind": "photo"}))
    for name in views:
        kind = "photo" if shows_photos and name in (*PHOTO_VIEWS, "rejected: owner") else "ear"
        view = dataset.match({"kind": kind, "views": name})
        dataset.save_view(
            name, view.sort_by([("folder", 1), ("side", 1), ("doubt", -1)]) if name == "by subject" else view
        )
    colours = [{"value": "kept", "color": "#00e676"}, {"value": "rejected", "color": "#ff1744"}]
    fields = [{"path": "ears", "colorByAttribute": "verdict", "valueColors": colours}]
    dataset.app_config.color_scheme = fo.ColorScheme(
        color_by="value", color_pool=["#56647a"], opacity=0.7, fields=fields
    )
    dataset.app_config.active_fields = fo.core.odm.dataset.ActiveFields(paths=["ears", "status"], exclude=False)
    dataset.save()
    return dataset


def drop_excluded(dataset: fo.Dataset, run: Run) -> None:
    """Take out, with their files, the samples of photos that were excluded after the review began."""
    photos = run.frame(IMAGES, ["folder", "file_img", "excluded"]).query("excluded")
    excluded = set(zip(photos.folder, photos.file_img, strict=True))
    samples = zip(*dataset.values(["id", "filepath", "folder", "file_img"]), strict=True)
    paths = {key: path for key, path, folder, name in samples if (folder, name) in excluded}
    dataset.delete_samples(list(paths))
    for path in paths.values():
        Path(path).unlink(missing_ok=True)


def _fields(ear: StoredEar) -> dict[str, Any]:
    verdict = "kept" if ear.kept else "rejected"
    known = [*_MEASURES, *(name for name in _MAY_BE_UNMEASURED if pd.notna(getattr(ear, name)))]
    return {name: getattr(ear, name) for name in known} | {
        "verdict": verdict,
        "reason": None if ear.kept else ear.reason,
    }


def _detection(
    ear: StoredEar, photo: pd.Series, corner: tuple[int, int], size: tuple[int, int], with_mask: bool
) -> fo.Detection:
    box = (ear.x, ear.y, ear.x2, ear.y2)
    fields: dict[str, Any] = _fields(ear) | dict(zip(BOX, box, strict=True))
    mask = masks.decode(ear.mask, box) if with_mask and ear.mask else None
    return fo.Detection(
        label=status(fields["verdict"], ear.side),
        bounding_box=(np.array([*corner, ear.width, ear.height]) / (size * 2)).tolist(),
        mask=mask,
        model_side=ear.model_side,
        perceptual_hash=photo.perceptual_hash,
        **fields,
    )


def _crop_samples(run: Run, ears: pd.DataFrame, photos: pd.DataFrame, media: Path) -> Iterator[fo.Sample]:
    for ear, png in shards.crops(run, ears):
        path = media / f"{ear.ear_id}.png"
        path.write_bytes(png)
        pad = crops.margin(ear.height, ear.width)
        size = (ear.width + 2 * pad, ear.height + 2 * pad)
        detection = _detection(ear, photos.loc[ear.photo], (pad, pad), size, with_mask=False)
        yield fo.Sample(
            str(path),
            metadata=fo.ImageMetadata(width=size[0], height=size[1]),
            kind="ear",
            views=ears.views[ear.Index],
            status=detection.label,
            ears=fo.Detections(detections=[detection]),
            **_fields(ear),
        )


def _photo_samples(run: Run, ears: pd.DataFrame, photos: pd.DataFrame, media: Path) -> Iterator[fo.Sample]:
    """Photos are written again upright, because the App would turn a photo by its EXIF and not its boxes."""
    record, shown = run.record(), 0
    numbers = dict(zip(photos.path, photos.index, strict=True))
    rows = list(ears.itertuples())
    of_photo = ears.groupby("photo").indices
    try:
        for name, data in Source(record.source, record.root).fetch(numbers):
            photo = photos.loc[numbers[name]]
            if content_hash(data) != photo.content_hash:
                continue
            pixels, (height, width) = decode_reduced(data, _PHOTO_SIZE)
            scale = min(1, _PHOTO_SIZE / max(height, width))
            pixels = resize(pixels, max(1, round(height * scale)), max(1, round(width * scale)))
            path = media / f"photo-{numbers[name]}.jpg"
            path.write_bytes(cv2.imencode(".jpg", pixels[..., ::-1])[1].tobytes())
            own = [rows[index] for index in of_photo[numbers[name]]]
            shown += 1
            yield fo.Sample(
                str(path),
                metadata=fo.ImageMetadata(width=pixels.shape[1], height=pixels.shape[0]),
                kind="photo",
                views=sorted({view for ear in own for view in ear.views}),
                doubt=max(ear.doubt for ear in own),
                ears=fo.Detections(
                    detections=[_detection(ear, photo, (ear.x, ear.y), (width, height), with_mask=True) for ear in own]
                ),
                **{column: photo[column] for column in ("split", "folder", "file_img")},
            )
    except InputError as error:
        log.warning(f"The source cannot be read: {error}")
    if shown < len(photos):
        log.warning(f"{len(photos) - shown} photos are gone or have changed; their ears are shown as crops only.")
