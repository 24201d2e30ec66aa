"""Photos made for an assessment: subsets, mirror images, turned heads, and strangers at the edge; and their build."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd

from curate.curation.geometry import Box, resize
from curate.engine.building import build
from curate.engine.settings import BuildSettings
from curate.files.pixels import as_pixels
from curate.runs.run import Run


def built(root: Path, out: Path, source: str = "folder", **options: Any) -> Run:
    build(BuildSettings.model_validate({"source": source, "root": root, "out": out, "reset_rules": True} | options))
    return Run(out)


def stage(paths: Iterable[Path], folder: Path, change: Callable[[np.ndarray], np.ndarray] | None = None) -> Path:
    """Put photos under `folder`, each in a folder named as its own is."""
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
    height, width = pixels.shape[:2]
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, 1)
    return cv2.warpAffine(pixels, matrix, (width, height), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def with_stranger(
    rng: np.random.Generator, subject: np.ndarray, own: Box, stranger: np.ndarray, other: Box
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The scene, the subject's ear box in it, and the stranger's.

    The stranger is 0.7 to 1.1 times the subject's size, at the left or right edge, with their ear 4% to 14% of the
    width from it. They stand over the subject's background, or in a strip that widens the photo.
    """
    scale = rng.uniform(0.7, 1.1)
    stranger = resize(stranger, *(round(side * scale) for side in stranger.shape[:2]))
    box = np.array(other) * scale
    height, width = subject.shape[:2]
    strip = round(0.28 * width)
    added = strip * int(rng.random() < 0.5)
    at_left = rng.random() < 0.5
    scene = cv2.copyMakeBorder(subject, 0, 0, added * at_left, added * (not at_left), cv2.BORDER_REPLICATE)
    wide = scene.shape[1]
    inset = rng.uniform(0.04, 0.14) * wide
    place = np.array([inset if at_left else wide - inset, (own[1] + own[3]) / 2 + rng.uniform(-0.12, 0.12) * height])
    shift = (place - (box[:2] + box[2:]) / 2).round()
    moved = cv2.warpAffine(
        stranger, np.column_stack([np.eye(2), shift]), (wide, height), borderMode=cv2.BORDER_REPLICATE
    )
    columns = slice(0, strip) if at_left else slice(wide - strip, wide)
    scene[:, columns] = moved[:, columns]
    return scene, np.array(own) + np.array([added * at_left, 0] * 2), box + np.tile(shift, 2)


def framed(rng: np.random.Generator, side: int, frame: tuple[int, int], portrait: np.ndarray) -> np.ndarray:
    """A square portrait at this size, anywhere in a grey frame."""
    scene = np.full((*frame, 3), 128, np.uint8)
    top, left = (rng.integers(length - side) for length in frame)
    scene[top : top + side, left : left + side] = resize(portrait, side, side)
    return scene


def boxed(root: Path, ears: pd.DataFrame) -> list[np.ndarray]:
    """Each ear's photo, with its box drawn in. Needs `path` and the box."""
    photos = []
    for ear in ears.itertuples():
        pixels = as_pixels(root / ear.path).copy()
        photos.append(cv2.rectangle(pixels, (ear.x, ear.y), (ear.x2, ear.y2), (0, 255, 0), 1 + len(pixels) // 200))
    return photos


def sheet(tiles: list[np.ndarray], columns: int = 20, cell: tuple[int, int] = (110, 72)) -> np.ndarray:
    """Numbered pictures in a grid. `cell` is the height and width for each, with its number."""
    height, width = cell
    page = np.full((max(1, -(-len(tiles) // columns)) * height, columns * width, 3), 40, np.uint8)
    for number, tile in enumerate(tiles):
        scale = min((height - 14) / tile.shape[0], (width - 2) / tile.shape[1])
        tile = resize(tile, *(max(1, int(side * scale)) for side in tile.shape[:2]))
        top, left = number // columns * height, number % columns * width
        page[top : top + tile.shape[0], left : left + tile.shape[1]] = tile
        cv2.putText(page, str(number), (left, top + height - 3), cv2.FONT_HERSHEY_SIMPLEX, 0.35, (255, 255, 0))
    return page
