"""An export as COCO JSON, with boxes and masks."""

import json
from pathlib import Path
from typing import IO, Any

from pycocotools import mask as coco_mask

from curate.runs.run import EARS, IMAGES, Run

_DESCRIBED = ("ear_id", "folder", "side", "angle", "score", "quality", "identity_doubtful")
_COLUMNS = [*_DESCRIBED, "x", "y", "x2", "y2", "split", "photo", "mask"]


def write_coco(run: Run, out: Path, final: bool) -> int:
    """A file per split, written row by row. `file_name` is below the source's root."""
    flag = "selected" if final else "kept"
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
                for batch in run.batches(EARS, [*_COLUMNS, flag])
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
    return placed | outline | {name: ear[name] for name in _DESCRIBED}


def _write_list(file: IO[str], key: str, items: Any, end: str) -> None:
    file.write(f'"{key}": [')
    for index, item in enumerate(items):
        file.write(("," if index else "") + "\n" + json.dumps(item))
    file.write(f"\n]{end}\n")
