"""A stored ear's pixels: bare, upright, or as a tile of a report."""

import base64

import cv2
import numpy as np

from curate.curation import crops
from curate.curation.align import Alignment, upright
from curate.curation.columns import ALIGNMENT
from curate.curation.geometry import resize
from curate.runs.schema import StoredEar

_TILE_SIDE, _TILE_QUALITY = 96, 85


def ear_pixels(ear: StoredEar, png: bytes, aligned: bool) -> np.ndarray:
    crop = crops.bare(crops.from_png(png), ear.height, ear.width)
    return upright(crop, alignment_of(ear)) if aligned else crop


def as_tile(crop: np.ndarray) -> str:
    """A crop at the size of a report's sheets, as a data URL."""
    scale = _TILE_SIDE / max(crop.shape[:2])
    small = resize(crop, *(max(1, round(side * scale)) for side in crop.shape[:2]))
    jpeg = cv2.imencode(".jpg", small[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, _TILE_QUALITY])[1]
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.tobytes()).decode()


def alignment_of(ear: StoredEar) -> Alignment:
    """A stored ear's alignment, in the coordinates of its bare crop."""
    return Alignment.from_stored([getattr(ear, name) for name in ALIGNMENT], corner=(ear.x, ear.y))
