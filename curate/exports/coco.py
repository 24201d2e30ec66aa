"""Write an export as COCO JSON, with each ear's box and mask.

COCO's readers open a photo without applying its EXIF orientation. So the boxes and masks of a photo that has one are
turned to lie on its stored pixels, and its image gets the field `exif_orientation`.
"""

import itertools
import json
import logging
import posixpath
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from pycocotools import mask as coco_mask

from curate.errors import InputError
from curate.exports import contents
from curate.exports.contents import RunPart
from curate.files.orientation import UPRIGHT, stored_box, stored_mask, stored_size, unapplied_orientation
from curate.files.text import counted
from curate.files.video import file_of
from curate.runs.run import IMAGES
from curate.sources.photos import Source

log = logging.getLogger(__name__)

_FRAMES = "frames"
_EXTRA_FIELDS = ("ear_id", "subject", "folder", "side", "angle", "score", "quality", "identity_doubtful", "yaw")
_COLUMNS = [*_EXTRA_FIELDS, "x", "y", "x2", "y2", "split", "photo", "mask"]


class _TurnedPhoto(NamedTuple):
    """A photo whose pixels are not stored upright. The size is that of the upright photo."""

    width: int
    height: int
    orientation: int


def write_coco(parts: Sequence[RunPart], out: Path, final: bool) -> int:
    """Write a JSON file for each split, and return the number of ears.

    The files are written row by row, to save memory. An image's `file_name` is its path below the source's root. In an
    export of several runs, the run's name comes before that path.
    """
    splits = contents.frame(parts, ["split"], final).split
    first_image_ids = list(itertools.accumulate((part.record.funnel["photos"] for part in parts[:-1]), initial=1))
    described = [
        (part, first_id, _turned_photos(part, final, out))
        for part, first_id in zip(parts, first_image_ids, strict=True)
    ]
    for split in sorted(splits.unique()):
        images = (
            each for part, first_id, turned in described for each in _images(part, split, final, first_id, turned)
        )
        ears = (each for part, first_id, turned in described for each in _ears(part, split, final, first_id, turned))
        with (out / f"{split}.json").open("w") as file:
            file.write(
                '{"info": {"description": "Model-labelled ears, made with earcurate"}, '
                '"categories": [{"id": 1, "name": "ear"}],\n'
            )
            _write_list(file, "images", images, ",")
            _write_list(file, "annotations", itertools.starmap(_annotation, enumerate(ears, 1)), "}")
    return len(splits)


def _turned_photos(part: RunPart, final: bool, out: Path) -> dict[int, _TurnedPhoto]:
    """Return the part's exported photos that have an EXIF orientation, by row number. It is read from their files.

    The frames of videos have no file of their own, so they are written into `out` as they are read.
    """
    photos = part.run.rows(IMAGES, part.table(["photo"], final)["photo"].to_numpy(), ["path", "width", "height"])
    rows, orientations = dict(zip(photos.path, photos.index, strict=True)), {}
    try:
        for path, data in Source(part.record.source, part.record.root).fetch(rows):
            orientations[path] = unapplied_orientation(data)
            if file_of(path) != path:
                frame = out / _file_name(part, path, rows[path])
                frame.parent.mkdir(parents=True, exist_ok=True)
                frame.write_bytes(data)
    except (InputError, OSError):
        pass  # the warning below counts the photos that were not reached
    if missing := len(photos) - len(orientations):
        log.warning(
            f"{counted(missing, 'photo')} cannot be read from {part.record.root}; "
            "their boxes are for the upright photo, so apply any EXIF orientation when you read them"
        )
    return {
        photo.Index: _TurnedPhoto(photo.width, photo.height, orientation)
        for photo in photos.itertuples()
        if (orientation := orientations.get(photo.path, UPRIGHT)) != UPRIGHT
    }


def _file_name(part: RunPart, path: str, row: int) -> str:
    """Return the `file_name` of a photo. That of a frame leads from the export's own folder."""
    return (
        posixpath.join(part.name, path) if file_of(path) == path else posixpath.join(_FRAMES, part.name, f"{row}.png")
    )


def _images(
    part: RunPart, split: str, final: bool, first_image_id: int, turned: dict[int, _TurnedPhoto]
) -> Iterator[dict[str, Any]]:
    """Yield the COCO image of each photo that has an exported ear in this split."""
    ears = part.table(["split", "photo"], final).to_pandas()
    for photo in part.run.rows(IMAGES, ears.photo[ears.split == split], ["path", "width", "height"]).itertuples():
        path = _file_name(part, photo.path, photo.Index)
        image = {"id": photo.Index + first_image_id, "file_name": path, "width": photo.width, "height": photo.height}
        if photo.Index in turned:
            width, height = stored_size(*turned[photo.Index])
            image |= {"width": width, "height": height, "exif_orientation": turned[photo.Index].orientation}
        yield image


def _ears(
    part: RunPart, split: str, final: bool, first_image_id: int, turned: dict[int, _TurnedPhoto]
) -> Iterator[dict[str, Any]]:
    """Yield the part's exported ears in this split, each with the `image_id` of its photo."""
    for batch in part.batches(_COLUMNS, final):
        for ear in (ear for ear in batch.to_pylist() if ear["split"] == split):
            ear["image_id"] = ear["photo"] + first_image_id
            yield _on_stored_pixels(ear, turned[ear["photo"]]) if ear["photo"] in turned else ear


def _on_stored_pixels(ear: dict[str, Any], photo: _TurnedPhoto) -> dict[str, Any]:
    """Return an ear with its box and mask turned to lie on its photo's stored pixels."""
    x, y, x2, y2 = stored_box((ear["x"], ear["y"], ear["x2"], ear["y2"]), *photo)
    mask = ear["mask"]
    if mask:
        mask = coco_mask.encode(np.asfortranarray(stored_mask(coco_mask.decode(mask), photo.orientation)))
        mask["counts"] = mask["counts"].decode()
    return ear | {"x": x, "y": y, "x2": x2, "y2": y2, "mask": mask}


def _annotation(number: int, ear: dict[str, Any]) -> dict[str, Any]:
    """Return an ear's COCO annotation. An ear without a mask has the area of its box."""
    width, height = ear["x2"] - ear["x"], ear["y2"] - ear["y"]
    shape = (
        {"segmentation": ear["mask"], "area": int(coco_mask.area(ear["mask"]))}
        if ear["mask"]
        else {"area": width * height}
    )
    required = {
        "id": number,
        "image_id": ear["image_id"],
        "category_id": 1,
        "iscrowd": 0,
        "bbox": [ear["x"], ear["y"], width, height],
    }
    return required | shape | {name: ear[name] for name in _EXTRA_FIELDS}


def _write_list(file: IO[str], key: str, items: Any, end: str) -> None:
    """Write one key of a JSON object with a list as its value, an item to a line, and then the text `end`."""
    file.write(f'"{key}": [')
    for index, item in enumerate(items):
        file.write(("," if index else "") + "\n" + json.dumps(item))
    file.write(f"\n]{end}\n")
