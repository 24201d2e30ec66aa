"""Exports for training tools: an image folder, WebDataset shards and COCO JSON."""

import contextlib
import io
import json
import re
import tarfile
from collections import Counter
from pathlib import Path
from typing import IO, Any

from pycocotools import mask as coco_mask

from curate.curation.crops import to_png
from curate.engine.ear_crops import ear_pixels, kept_ears
from curate.engine.export_settings import ExportSettings
from curate.store.run import EARS, IMAGES, Run

EARS_PER_TAR = 10_000
_DESCRIBED = ("ear_id", "folder", "file_img", "side", "angle", "x", "y", "x2", "y2", "score", "ear_nonear")


def class_name(ear: Any, classes: str) -> str:
    """The folder as typed, except that what a file system could misread is percent-encoded."""
    name = re.sub(r'[\x00-\x1f%/\\:*?"<>|]|^\.|[. ]$', lambda match: f"%{ord(match[0]):02X}", ear.folder)
    return name if classes == "subject" else f"{name}_{ear.side}"


def write_imagefolder(run: Run, settings: ExportSettings, out: Path) -> int:
    count = 0
    for ear, png in kept_ears(run, settings.final):
        folder = out / ear.split / class_name(ear, settings.classes)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{ear.ear_id}.png").write_bytes(to_png(ear_pixels(ear, png, settings.aligned)))
        count += 1
    return count


def write_webdataset(run: Run, settings: ExportSettings, out: Path) -> int:
    flag = "selected" if settings.final else "kept"
    ears = run.frame(EARS, ["split", "folder", "side", flag])
    classes = {
        split: sorted({class_name(ear, settings.classes) for ear in group.itertuples()})
        for split, group in ears[ears[flag]].drop_duplicates().groupby("split")
    }
    (out / "classes.json").write_text(json.dumps(classes, indent=1) + "\n")
    numbers = {(split, name): number for split, names in classes.items() for number, name in enumerate(names)}
    counts: Counter[str] = Counter()
    tars: dict[str, tarfile.TarFile] = {}
    with contextlib.ExitStack() as stack:
        for ear, png in kept_ears(run, settings.final):
            index, position = divmod(counts[ear.split], EARS_PER_TAR)
            if position == 0:
                if index:
                    tars[ear.split].close()
                tars[ear.split] = stack.enter_context(tarfile.open(out / f"{ear.split}-{index:06d}.tar", "w"))
            for suffix, data in (
                ("png", to_png(ear_pixels(ear, png, settings.aligned))),
                ("cls", str(numbers[ear.split, class_name(ear, settings.classes)]).encode()),
                ("json", json.dumps({name: getattr(ear, name) for name in _DESCRIBED}).encode()),
            ):
                member = tarfile.TarInfo(f"{ear.ear_id}.{suffix}")
                member.size = len(data)
                tars[ear.split].addfile(member, io.BytesIO(data))
            tars[ear.split].members.clear()  # type: ignore[attr-defined]
            counts[ear.split] += 1
    return counts.total()


def write_coco(run: Run, settings: ExportSettings, out: Path) -> int:
    """A file per split, written row by row. `file_name` is below the source's root."""
    flag = "selected" if settings.final else "kept"
    ears = run.frame(EARS, ["split", "photo", flag])
    for split, group in ears[ears[flag]].groupby("split"):
        with (out / f"{split}.json").open("w") as file:
            file.write(
                '{"info": {"description": "Model-labelled ears, made with earcurate"}, '
                '"categories": [{"id": 1, "name": "ear"}],\n'
            )
            photos = run.rows(IMAGES, group.photo, ["path", "width", "height"])
            images = (
                {"id": row.Index + 1, "file_name": row.path, "width": row.width, "height": row.height}
                for row in photos.itertuples()
            )
            _write_list(file, "images", images, ",")
            rows = (
                row
                for batch in run.batches(EARS, [*_DESCRIBED, "split", "photo", "mask", flag])
                for row in batch.filter(batch[flag]).to_pylist()
                if row["split"] == split
            )
            _write_list(file, "annotations", (_annotation(number, row) for number, row in enumerate(rows, 1)), "}")
    return int(ears[flag].sum())


def _annotation(number: int, ear: dict[str, Any]) -> dict[str, Any]:
    width, height = ear["x2"] - ear["x"], ear["y2"] - ear["y"]
    outline = (
        {"segmentation": ear["mask"], "area": int(coco_mask.area(ear["mask"]))}
        if ear["mask"]
        else {"area": width * height}
    )
    placed = {
        "id": number,
        "image_id": ear["photo"] + 1,
        "category_id": 1,
        "iscrowd": 0,
        "bbox": [ear["x"], ear["y"], width, height],
    }
    return placed | outline | {name: ear[name] for name in ("ear_id", "folder", "side", "angle", "score")}


def _write_list(file: IO[str], key: str, items: Any, end: str) -> None:
    file.write(f'"{key}": [')
    for index, item in enumerate(items):
        file.write(("," if index else "") + "\n" + json.dumps(item))
    file.write(f"\n]{end}\n")


WRITERS = {"imagefolder": write_imagefolder, "webdataset": write_webdataset, "coco": write_coco}
