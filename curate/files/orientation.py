"""Convert boxes and masks between an upright photo and the pixels as its file stores them.

A camera that is held sideways stores the pixels sideways, and notes in an EXIF tag how to turn them. earcurate applies
that tag. Some readers of annotations, such as torchvision's, do not.
"""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from curate.files.pixels import FORMATS, exif_orientation

UPRIGHT = 1


class _Steps(NamedTuple):
    """What turns stored pixels upright, in this order."""

    transposes: bool = False
    mirrors_left_to_right: bool = False
    mirrors_top_to_bottom: bool = False


_STEPS = {  # by EXIF orientation
    2: _Steps(mirrors_left_to_right=True),
    3: _Steps(mirrors_left_to_right=True, mirrors_top_to_bottom=True),
    4: _Steps(mirrors_top_to_bottom=True),
    5: _Steps(transposes=True),
    6: _Steps(transposes=True, mirrors_left_to_right=True),
    7: _Steps(transposes=True, mirrors_left_to_right=True, mirrors_top_to_bottom=True),
    8: _Steps(transposes=True, mirrors_top_to_bottom=True),
}


def unapplied_orientation(data: bytes) -> int:
    """Return the EXIF orientation that is left to apply after Pillow has opened this file."""
    try:
        with Image.open(io.BytesIO(data), formats=FORMATS) as image:
            orientation = UPRIGHT if image.format == "TIFF" else exif_orientation(image)  # it turns a TIFF itself
    except OSError:
        return UPRIGHT
    return orientation if orientation in _STEPS else UPRIGHT


def stored_size(width: int, height: int, orientation: int) -> tuple[int, int]:
    """Return the width and height of the stored pixels, given those of the upright photo."""
    return (height, width) if _STEPS.get(orientation, _Steps()).transposes else (width, height)


def stored_box(box: tuple[int, int, int, int], width: int, height: int, orientation: int) -> tuple[int, int, int, int]:
    """Return a box of an upright photo of this size as `x, y, x2, y2` in the stored pixels."""
    steps, (x, y, x2, y2) = _STEPS.get(orientation, _Steps()), box
    if steps.mirrors_left_to_right:
        x, x2 = width - x2, width - x
    if steps.mirrors_top_to_bottom:
        y, y2 = height - y2, height - y
    return (y, x, y2, x2) if steps.transposes else (x, y, x2, y2)


def stored_mask(mask: np.ndarray, orientation: int) -> np.ndarray:
    """Return a mask of the upright photo as it lies on the stored pixels."""
    steps = _STEPS.get(orientation, _Steps())
    return _mirrored(mask, steps).T if steps.transposes else _mirrored(mask, steps)


def upright_mask(mask: np.ndarray, orientation: int) -> np.ndarray:
    """Return a mask of the stored pixels as it lies on the upright photo."""
    steps = _STEPS.get(orientation, _Steps())
    return _mirrored(mask.T if steps.transposes else mask, steps)


def _mirrored(mask: np.ndarray, steps: _Steps) -> np.ndarray:
    mask = mask[:, ::-1] if steps.mirrors_left_to_right else mask
    return mask[::-1] if steps.mirrors_top_to_bottom else mask
