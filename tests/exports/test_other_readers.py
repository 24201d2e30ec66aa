"""Other people's loaders read every row of a release and of an export as it was meant, whatever the names are."""

import ast
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from torchvision.datasets import CocoDetection, ImageFolder

from curate.ear_sets.resolving import open_set
from curate.files.pixels import read_pixels
from curate.sources.labelled import read_coco
from tests.kit import curate, ears_of, outside, save, variant

SUBJECTS = {"train": ["val_kilmer", "NA", "=1+1", 'Zoë "Z", Lee', "__x"], "test": ["007", "7"]}
# How Pillow stores upright pixels for each EXIF orientation. They are spread over the photos.
STORED_AS = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE", 6: "ROTATE_90"}
STORED_AS |= {7: "TRANSVERSE", 8: "ROTATE_270"}
COMPARED = ["ear_id", "split", "folder", "file_img", "side", "x", "y2", "reviewed"]


@pytest.fixture(scope="module")
def home(tmp_path_factory, worker):
    home = tmp_path_factory.mktemp("readers")
    folders = [home / "photos" / split / name for split, names in SUBJECTS.items() for name in names]
    for number in range(2 * len(folders)):
        orientation, image, exif = number % 8 + 1, Image.fromarray(variant(number)[10:]), Image.Exif()
        stored = image.transpose(Image.Transpose[STORED_AS[orientation]]) if orientation > 1 else image
        exif[0x0112] = orientation
        save(np.asarray(stored), folders[number // 2] / f"{number}.jpg", exif=exif, quality=92)
    options = ("--no-identity", "--test-ears", 3, "--search-size", 192, *worker)
    curate("build", "--source", "folder", "--root", home / "photos", "--out", home / "run", *options)
    curate("export", home / "run", "--source", "See https://example.org/a_b_(c).", "--out", home / "release")
    return home


@pytest.fixture(scope="module")
def kept(home):
    ears = ears_of(home / "run").query("kept")
    assert ears.groupby("folder").file_img.nunique().tolist() == [2] * 7
    return ears


def rows(ears, columns=COMPARED):
    return sorted(ears[columns].itertuples(False, None))


@pytest.mark.parametrize("lists", [None, "final"])
def test_hugging_face_loads_each_ear_of_a_release_once(home, kept, tmp_path, lists):
    import datasets

    loaded = datasets.load_dataset(str(home / "release"), lists, cache_dir=str(tmp_path))
    found = [
        tuple((ear | {"split": split, "folder": ear["folder"].removeprefix("'")})[name] for name in COMPARED)
        for split, ears in loaded.items()
        for ear in ears
    ]
    assert sorted(found) == rows(kept[kept.selected] if lists else kept)


@pytest.mark.parametrize("split", SUBJECTS)
def test_mlcroissant_loads_each_ear_of_a_release(home, kept, split):
    label, described = f"automatic_{split}", home / "release/croissant.json"
    printed = outside("mlcroissant", "load", "--jsonld", described, "--record_set", label, "--num_records", -1)
    records = [ast.literal_eval(line) for line in printed.splitlines() if line.startswith("{")]
    values = [[record[f"{label}/{name}"] for name in COMPARED] for record in records]
    found = [tuple(value.decode() if isinstance(value, bytes) else value for value in row) for row in values]
    assert sorted(found) == rows(kept[kept.split == split])


def test_the_metadata_is_whole_and_the_cards_links_lead_where_they_did(home):
    described = json.loads((home / "release/croissant.json").read_text())
    assert described.keys() >= {"name", "description", "license", "url", "creator", "datePublished"}
    card = (home / "release/README.md").read_text()
    assert "See <https://example.org/a_b_(c)>." in card
    assert "too few to compare recognisers on" in card


def test_both_loaders_read_an_image_folder(home, kept, tmp_path):
    import datasets

    curate("export", home / "run", "--format", "imagefolder", "--out", tmp_path / "out")
    loaded = datasets.load_dataset("imagefolder", data_dir=str(tmp_path / "out"), cache_dir=str(tmp_path / "cache"))
    found = [
        (ear["ear_id"], split, ear["subject"].removeprefix("'"), ear["side"], ear["image"].height)
        for split, ears in loaded.items()
        for ear in ears
    ]
    assert sorted(found) == rows(kept, ["ear_id", "split", "folder", "side", "height"])
    assert set(open_set(str(tmp_path / "out"), "train").table.subject) == set(SUBJECTS["train"])

    for split in SUBJECTS:
        folder, ears = ImageFolder(tmp_path / "out" / split), kept[kept.split == split].set_index("ear_id")
        labels = set()
        for (crop, label), (path, _) in zip(folder, folder.samples, strict=True):
            ear = ears.loc[path.rpartition("/")[2].removesuffix(".png")]
            photo = read_pixels(home / "photos" / split / ear.folder / ear.file_img)
            assert np.array_equal(crop, photo[ear.y : ear.y2, ear.x : ear.x2])
            labels.add((ear.folder, label))
        assert (len(folder), len(labels), len(folder.classes)) == (len(ears), *[len(SUBJECTS[split])] * 2)


def test_coco_boxes_and_masks_lie_on_the_ear_in_every_orientation(home, kept, tmp_path):
    curate("export", shutil.copytree(home / "run", tmp_path / "run"), "--format", "coco", "--out", tmp_path / "out")
    dataset = CocoDetection(home / "photos", tmp_path / "out/train.json")
    ears, seen = kept[kept.split == "train"].set_index("ear_id"), []
    for image, annotations in dataset:
        for annotation in annotations:
            ear, (x, y, width, height) = ears.loc[annotation["ear_id"]], annotation["bbox"]
            upright = read_pixels(home / "photos/train" / ear.folder / ear.file_img)[ear.y : ear.y2, ear.x : ear.x2]
            assert np.array_equal(np.sort(image.crop((x, y, x + width, y + height)), None), np.sort(upright, None))
            mask = dataset.coco.annToMask(annotation)
            assert mask.shape == image.size[::-1]
            assert mask[y : y + height, x : x + width].sum() == round(ear.mask_per * ear.height * ear.width)
            seen.append(ear.name)
    assert sorted(seen) == sorted(ears.index)

    for photo in read_coco(tmp_path / "out/train.json", home / "photos"):
        own = ears[ears.file_img == photo.path.name].set_index("side")
        assert [abs(ear.box[0] - own.x[ear.side]) <= 3 for ear in photo.ears] == [True] * len(own)
