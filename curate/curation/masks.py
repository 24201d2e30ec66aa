"""COCO run-length encoding of a mask that lives inside a box, without a photo-sized array."""

from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from curate.curation.geometry import Box


def encode(mask: np.ndarray, box: Box, height: int, width: int) -> dict[str, Any]:
    """`mask` covers `box` in a photo of this height and width."""
    framed = np.zeros((mask.shape[1], mask.shape[0] + 2), bool)
    framed[:, 1:-1] = mask.T
    columns, rows = np.nonzero(framed[:, 1:] != framed[:, :-1])
    edges, repeats = np.unique((columns + box[0]) * height + rows + box[1], return_counts=True)
    edges = edges[(repeats == 1) & (edges < height * width)]  # a run may pass from one column to the next
    counts = np.diff(edges, prepend=0, append=height * width).tolist()
    encoded = coco_mask.frPyObjects({"size": [height, width], "counts": counts}, height, width)
    return {"size": [height, width], "counts": encoded["counts"].decode()}


def decode(encoded: dict[str, Any], box: Box) -> np.ndarray:
    """The part of a stored mask that lies in `box`."""
    whole = coco_mask.decode({"size": list(encoded["size"]), "counts": encoded["counts"]})
    return whole[box[1] : box[3], box[0] : box[2]].astype(bool)
