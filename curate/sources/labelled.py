"""Photos with ear masks: image and mask folders, both CelebAMask layouts, and COCO JSON."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

from curate.errors import InputError
from curate.files.orientation import UPRIGHT, stored_size, upright_mask
from curate.files.pixels import as_pixels, has_photo_suffix, is_litter
from curate.files.text import read_text

# CelebAMask-HQ's class numbers.
_SKIN_CLASS = 1
_NOSE_CLASS = 2
_LEFT_EAR_CLASS = 8
_RIGHT_EAR_CLASS = 9
_CELEBAMASK_CLASSES = {"skin": _SKIN_CLASS, "nose": _NOSE_CLASS, "l_ear": _LEFT_EAR_CLASS, "r_ear": _RIGHT_EAR_CLASS}
_CELEBAMASK_MASK_PIXELS = 512  # the width and height of its masks
_CELEBAMASK_PHOTOS_PER_FOLDER = 2000
_MIN_EAR_PIXELS = 12  # a smaller connected component is a labelling mistake


@dataclass
class LabelledEar:
    box: tuple[int, int, int, int]  # x, y, x2, y2
    mask: np.ndarray  # bool, over the box
    side: str | None = None
    trust: float = 1.0  # 1 for a person's label, less for a model's, negative for "may be an ear"


@dataclass
class LabelledFace:
    x: float  # of its centre
    y: float
    height: float  # from the hairline to the chin
    trust: float = 1.0  # as for an ear


@dataclass
class LabelledPhoto:
    path: Path
    pixels: np.ndarray
    ears: list[LabelledEar] = field(default_factory=list)
    hard_negatives: list[tuple[int, int, int, int]] = field(
        default_factory=list
    )  # hard negatives: false detections' boxes
    faces: list[LabelledFace] = field(default_factory=list)


def photo_paths(folder: Path) -> list[Path]:
    """Return the sorted paths of all the photos below a folder. A folder without any is an error."""
    paths = sorted(
        path
        for path in folder.rglob("*")
        if has_photo_suffix(path) and not is_litter(path.relative_to(folder).as_posix())
    )
    if not paths:
        raise InputError(f"no photos in {folder}")
    return paths


def ear_from_mask(mask: np.ndarray, side: str | None = None) -> LabelledEar:
    """Return the ear that a mask over the whole photo outlines."""
    x, y, width, height = cv2.boundingRect(mask.astype(np.uint8))
    return LabelledEar((x, y, x + width, y + height), mask[y : y + height, x : x + width].astype(bool), side)


def read_masks(images: Path, masks: Path) -> Iterator[LabelledPhoto]:
    """Yield photos with the masks of the same file stem. Each connected non-zero part of a mask is one ear."""
    for path, mask_path in _photo_and_mask_paths(images, masks):
        pixels = as_pixels(path)
        with Image.open(mask_path) as image:
            values = np.asarray(image)
        if values.ndim == 3:
            colour_channels = 3 if values.shape[2] > 2 else 1  # without alpha
            values = values[..., :colour_channels].max(2)
        if values.shape != pixels.shape[:2]:
            raise InputError(f"{mask_path} and {path} differ in size")
        lossy = mask_path.suffix.lower() not in (".png", ".bmp", ".tif", ".tiff")
        parts = _connected_components(values > (values.max() // 2 if lossy else 0))
        yield LabelledPhoto(path, pixels, [ear_from_mask(part) for part in parts])


def read_celebamask(root: Path) -> Iterator[LabelledPhoto]:
    """Yield CelebAMask-HQ's photos, from its official layout or from `images/` and merged palette masks in `masks/`."""
    if not (root / "CelebA-HQ-img").is_dir():
        for path, mask_path in _photo_and_mask_paths(root / "images", root / "masks"):
            with Image.open(mask_path) as image:
                yield _celebamask_photo(path, np.asarray(image))
        return
    for path in photo_paths(root / "CelebA-HQ-img"):
        number = int(path.stem)
        mask_folder = root / "CelebAMask-HQ-mask-anno" / str(number // _CELEBAMASK_PHOTOS_PER_FOLDER)
        classes = np.zeros((_CELEBAMASK_MASK_PIXELS, _CELEBAMASK_MASK_PIXELS), np.uint8)
        for name, value in _CELEBAMASK_CLASSES.items():
            part = mask_folder / f"{number:05d}_{name}.png"
            if part.exists():
                classes[as_pixels(part)[..., 0] > 0] = value
        yield _celebamask_photo(path, classes)


def read_coco(annotations: Path, images: Path) -> Iterator[LabelledPhoto]:
    """Yield the photos of a COCO JSON file with their ears.

    The ears are the instances of the only category, or of the categories with the word "ear" in their name. An
    image with an `exif_orientation`, as `curate export` writes it, has its masks on the pixels as they are stored.
    """
    try:
        data = json.loads(read_text(annotations, str(annotations)))
        words = {
            category["id"]: category["name"].lower().replace("_", " ").replace("-", " ").split()
            for category in data["categories"]
        }
        ears = {key for key, name in words.items() if len(words) == 1 or {"ear", "ears"} & set(name)}
        by_image = defaultdict(list)
        for annotation in data["annotations"]:
            if annotation["category_id"] in ears:
                by_image[annotation["image_id"]].append(annotation)
        entries = [
            (images / image["file_name"], image.get("exif_orientation", UPRIGHT), by_image[image["id"]])
            for image in data["images"]
        ]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"cannot read {annotations} as COCO JSON: {error!r}") from error
    if not ears:
        raise InputError(f"{annotations} has no category named ear")
    for path, orientation, instances in entries:
        photo = LabelledPhoto(path, as_pixels(path))
        for instance in instances:
            if not instance.get("segmentation"):
                raise InputError(f"an ear in {path.name} has no segmentation in {annotations}")
            named = [instance.get("side"), *words[instance["category_id"]]]
            side = next((word for word in named if word in ("left", "right")), None)
            width, height = stored_size(photo.pixels.shape[1], photo.pixels.shape[0], orientation)
            mask = upright_mask(_coco_mask(instance["segmentation"], height, width), orientation)
            if mask.any():
                photo.ears.append(ear_from_mask(mask, side))
                photo.ears[-1].trust = -1.0 if instance.get("iscrowd") else 1.0
        yield photo


def _coco_mask(segmentation: Any, height: int, width: int) -> np.ndarray:
    """Return the binary mask of a COCO segmentation, which is polygons or a run-length encoding."""
    if isinstance(segmentation, list):
        segmentation = coco_mask.merge(coco_mask.frPyObjects(segmentation, height, width))
    elif isinstance(segmentation["counts"], list):
        segmentation = coco_mask.frPyObjects(segmentation, height, width)
    return coco_mask.decode(segmentation)


def _photo_and_mask_paths(images: Path, masks: Path) -> Iterator[tuple[Path, Path]]:
    """Yield each photo's path with the path of the mask that has the same stem."""

    def stem(path: Path, folder: Path) -> str:
        return path.relative_to(folder).with_suffix("").as_posix().casefold()

    by_stem = {stem(path, masks): path for path in photo_paths(masks)}
    for path in photo_paths(images):
        if stem(path, images) not in by_stem:
            raise InputError(f"{path} has no mask of the same name in {masks}")
        yield path, by_stem[stem(path, images)]


def _connected_components(mask: np.ndarray) -> list[np.ndarray]:
    """Return a mask for each connected component that is large enough to be an ear."""
    count, labels, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    return [labels == label for label in range(1, count) if stats[label, cv2.CC_STAT_AREA] >= _MIN_EAR_PIXELS]


def _celebamask_photo(path: Path, classes: np.ndarray) -> LabelledPhoto:
    """Return a photo with the ears and the face in its map of CelebAMask-HQ classes.

    The side comes from an ear's position beside the nose, because about 8% of the set's side labels are swapped.
    """
    pixels = as_pixels(path)
    if pixels.shape[:2] != classes.shape:
        pixels = cv2.resize(pixels, (classes.shape[1], classes.shape[0]), interpolation=cv2.INTER_AREA)
    nose = np.nonzero(classes == _NOSE_CLASS)[1]
    middle = nose.mean() if len(nose) else classes.shape[1] / 2
    sides = defaultdict(list)
    for part in _connected_components(np.isin(classes, (_LEFT_EAR_CLASS, _RIGHT_EAR_CLASS))):
        sides["left" if np.nonzero(part)[1].mean() > middle else "right"].append(part)
    ears = [ear_from_mask(np.any(parts, 0), side) for side, parts in sides.items()]
    x, y, width, height = cv2.boundingRect((classes == _SKIN_CLASS).astype(np.uint8))
    faces = [LabelledFace(x + width / 2, y + height / 2, height)] if height else []
    return LabelledPhoto(path, pixels, ears, faces=faces)
