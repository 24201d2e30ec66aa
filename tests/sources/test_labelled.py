import json

import numpy as np
import pytest

from curate.curation import masks
from curate.errors import InputError
from curate.sources import labelled
from tests.kit import save

PHOTO = np.zeros((512, 512, 3), np.uint8)
BOXES = [(100, 200, 130, 260), (380, 200, 410, 260)]


def painted(*parts):
    mask = np.zeros((512, 512), np.uint8)
    for (x, y, x2, y2), value in parts:
        mask[y:y2, x:x2] = value
    return mask


def found(photos):
    return sorted((ear.box, ear.side) for photo in photos for ear in photo.ears)


def test_mask_folders_pair_by_stem(tmp_path):
    save(PHOTO, tmp_path / "images/a.JPG")
    save(painted((BOXES[0], 1), (BOXES[1], 1)), tmp_path / "masks/a.png")
    assert found(labelled.read_masks(tmp_path / "images", tmp_path / "masks")) == [(box, None) for box in BOXES]
    save(PHOTO, tmp_path / "images/b.jpg")
    with pytest.raises(InputError, match=r"b\.jpg has no mask"):
        list(labelled.read_masks(tmp_path / "images", tmp_path / "masks"))


def test_both_celebamask_layouts_take_the_side_from_the_position(tmp_path):
    nose = (240, 230, 270, 290)
    save(PHOTO, tmp_path / "merged/images/a.jpg")
    save(painted((BOXES[0], 8), (BOXES[1], 9), (nose, 2)), tmp_path / "merged/masks/a.png")
    save(np.zeros((1024, 1024, 3), np.uint8), tmp_path / "official/CelebA-HQ-img/2001.jpg")
    for name, box in (("l_ear", BOXES[0]), ("r_ear", BOXES[1]), ("nose", nose), ("ear_r", (90, 270, 110, 300))):
        save(painted((box, 255)), tmp_path / f"official/CelebAMask-HQ-mask-anno/1/02001_{name}.png")
    for layout in ("merged", "official"):
        assert found(labelled.read_celebamask(tmp_path / layout)) == [(BOXES[0], "right"), (BOXES[1], "left")]


def test_coco_polygons_and_run_lengths(tmp_path):
    save(PHOTO, tmp_path / "a.png")
    polygon = [[100, 200, 130, 200, 130, 260, 100, 260]]
    outlines = [polygon, masks.encode(np.ones((60, 30), bool), BOXES[1], 512, 512), polygon]
    coco = {
        "images": [{"id": 5, "file_name": "a.png"}],
        "categories": [{"id": index, "name": name} for index, name in enumerate(["ear", "Left_Ear", "beard"])],
        "annotations": [
            {"image_id": 5, "category_id": index, "segmentation": each} for index, each in enumerate(outlines)
        ],
    }
    (tmp_path / "ears.json").write_text(json.dumps(coco))
    assert found(labelled.read_coco(tmp_path / "ears.json", tmp_path)) == [(BOXES[0], None), (BOXES[1], "left")]
