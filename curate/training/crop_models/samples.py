"""Training samples for the three crop models."""

from dataclasses import dataclass

import cv2
import numpy as np

from curate.curation.crops import MARGIN
from curate.sources.labelled import LabelledEar
from curate.training import photo_augment
from curate.training.fit_settings import Kind

_TILTED_SHARE = 0.3  # of a classifier's samples, which are rotated by a large angle
# The side classifier must be right at every angle that the ear classifier may still accept.
_MAX_TILT_DEGREES = {"ear-classifier": 66, "side": 100}
_ROTATION_SPREAD_DEGREES = {"ear-classifier": 8, "side": 15, "aligner": 15}  # of the other samples
_MIN_NEGATIVE_DEGREES = 92  # an ear that is rotated further is a negative, since its side would be misread
_ROTATED_NEGATIVE_SHARE = 0.12  # of the ears, which are made into negatives by such a rotation
_PARTIAL_NEGATIVE_SHARE = 0.05  # of the ears, which are made into negatives by showing only a part
_AT_PHOTO_EDGE_SHARE = 0.2  # of the ear classifier's samples, whose photo ends near the box
_EDGE_PROBABILITY = 0.6  # that such a photo ends near a given side of the box
_MAX_EDGE_GAP_CROP_HEIGHTS = 0.06
_LOOSE_CROP_SHARE = 0.3  # of the samples of the side classifier and the aligner
_COLOUR_JITTER = 0.4
_BLURRED_SHARE = 0.35
_MIN_RESOLUTION_SHARE = 0.25  # that blurring leaves
_RECOMPRESSED_SHARE = 0.2
_JPEG_QUALITY_RANGE = (20, 90)

# The symmetry paper's augmentation.
_PAPER_MAX_DEGREES = 15
_PAPER_ASPECT_RANGE = (0.8, 1.3)
_PAPER_MIN_AREA_SHARE = 0.5
_PAPER_MAX_SHIFT_PIXELS = 5
_PAPER_COLOUR_JITTER = 0.5
_PAPER_JPEG_QUALITY_RANGE = (10, 91)


@dataclass
class Example:
    """An ear, or a false positive, with the photo that it is in."""

    pixels: np.ndarray  # the whole photo
    ear: LabelledEar
    is_ear: bool = True


@dataclass
class CropSamples:
    """Draws the augmented training samples of a crop model.

    It picks a group by its share and an example in that group. It then crops as a detector or a benchmark might.
    """

    kind: Kind
    groups: list[list[Example]]
    shares: np.ndarray
    size: tuple[int, int]
    paper: bool  # the symmetry paper's augmentation instead of ours

    def __call__(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        group = self.groups[rng.choice(len(self.groups), p=self.shares)]
        example = group[rng.integers(len(group))]
        mirror = not self.paper and rng.random() < 0.5
        can_become_negative = self.kind == "ear-classifier" and example.is_ear and not self.paper
        draw = rng.random() if can_become_negative else 1
        is_rotated_negative = draw < _ROTATED_NEGATIVE_SHARE
        is_partial_negative = not is_rotated_negative and draw < _ROTATED_NEGATIVE_SHARE + _PARTIAL_NEGATIVE_SHARE
        if is_rotated_negative:
            degrees = rng.uniform(_MIN_NEGATIVE_DEGREES, 360 - _MIN_NEGATIVE_DEGREES)
        else:
            degrees = self._degrees(rng)
        linear = photo_augment.linear_map(-1 if mirror else 1, 1, degrees)
        box = photo_augment.moved_box(example.ear, np.column_stack([linear, (0, 0)]))
        if is_partial_negative:
            box = _part_of(rng, box)
        corner, extent = self._region(rng, box[:2], box[2:] - box[:2])
        scale = self.size[::-1] / extent
        matrix = np.column_stack([linear * scale[:, None], -corner * scale])
        pixels = photo_augment.warp(example.pixels, matrix, self.size, cv2.BORDER_REPLICATE)
        if self.kind == "ear-classifier" and not self.paper and rng.random() < _AT_PHOTO_EDGE_SHARE:
            pixels = _with_photo_edges_near(rng, pixels, (box - np.tile(corner, 2)) * np.tile(scale, 2))
        pixels = self._appearance(rng, pixels)
        if self.kind == "aligner":
            return {"pixels": pixels, "target": photo_augment.warp_mask(example.ear, matrix, self.size)}
        is_ear = example.is_ear and not (is_rotated_negative or is_partial_negative)
        target = (example.ear.side == "left") != mirror if self.kind == "side" else is_ear
        return {"pixels": pixels, "target": np.array(target)}

    def _degrees(self, rng: np.random.Generator) -> float:
        """Return a random angle of rotation."""
        if self.paper:
            return rng.uniform(-_PAPER_MAX_DEGREES, _PAPER_MAX_DEGREES) if self.kind == "side" else 0.0
        # Negatives are tilted too. Otherwise the classifier would accept anything that is tilted.
        if self.kind in _MAX_TILT_DEGREES and rng.random() < _TILTED_SHARE:
            return rng.uniform(-1, 1) * _MAX_TILT_DEGREES[self.kind]
        return rng.normal(0, _ROTATION_SPREAD_DEGREES[self.kind])

    def _region(
        self, rng: np.random.Generator, corner: np.ndarray, extent: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the corner and the extent of a random crop, given those of the ear's box."""
        if self.paper and self.kind == "side":
            ratio = photo_augment.log_uniform(rng, *_PAPER_ASPECT_RANGE)
            share = np.sqrt(rng.uniform(_PAPER_MIN_AREA_SHARE, 1) * np.array([ratio, 1 / ratio])).clip(max=1)
            shift = rng.uniform(-_PAPER_MAX_SHIFT_PIXELS, _PAPER_MAX_SHIFT_PIXELS, 2) / self.size[::-1]
            return corner + (rng.random(2) * (1 - share) + shift) * extent, extent * share
        if self.paper:
            return corner, extent
        if self.kind == "ear-classifier":
            pads = MARGIN * extent.max() + rng.normal(0, 0.05, (2, 2)) * extent
        elif rng.random() < _LOOSE_CROP_SHARE:  # as in the AMI data set
            pads = rng.uniform(0, 0.45, (2, 2)) * extent.max() * rng.uniform(0.3, 1)
        else:
            pads = rng.normal(0.02, 0.08 if self.kind == "side" else 0.04, (2, 2)).clip(-0.2) * extent
        return corner - pads[0], extent + pads.sum(0)

    def _appearance(self, rng: np.random.Generator, pixels: np.ndarray) -> np.ndarray:
        """Return the crop with random colour, blur and JPEG compression."""
        if self.paper and self.kind == "side":
            return pixels
        if self.paper:
            pixels = photo_augment.jitter_colour(rng, pixels, _PAPER_COLOUR_JITTER)
            return photo_augment.recompress(rng, pixels, _PAPER_JPEG_QUALITY_RANGE)
        pixels = photo_augment.jitter_colour(rng, pixels, _COLOUR_JITTER)
        if rng.random() < _BLURRED_SHARE:
            pixels = photo_augment.blur(rng, pixels, _MIN_RESOLUTION_SHARE)
        if rng.random() < _RECOMPRESSED_SHARE:
            pixels = photo_augment.recompress(rng, pixels, _JPEG_QUALITY_RANGE)
        return pixels


def _part_of(rng: np.random.Generator, box: np.ndarray) -> np.ndarray:
    """Return a random box inside an ear's box, which shows only a part such as the lobe."""
    extent = box[2:] - box[:2]
    part = extent * (rng.uniform(0.4, 0.8), rng.uniform(0.25, 0.4))
    corner = box[:2] + rng.random(2) * (extent - part)
    return np.concatenate([corner, corner + part])


def _with_photo_edges_near(rng: np.random.Generator, pixels: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Return the crop as if its photo ended at the box, or a little beyond it, on some sides.

    The last pixels are repeated from there on, as they are in a stored crop.
    """
    height, width = pixels.shape[:2]
    has_edge = rng.random(4) < _EDGE_PROBABILITY
    gaps = np.where(has_edge, rng.uniform(0, _MAX_EDGE_GAP_CROP_HEIGHTS, 4), 1)
    beyond = gaps * height * (-1, -1, 1, 1)
    x, y, x2, y2 = (box + beyond).round().clip(0, (width - 2, height - 2, width, height)).astype(int).tolist()
    x2, y2 = max(x2, x + 2), max(y2, y + 2)
    return cv2.copyMakeBorder(pixels[y:y2, x:x2], y, height - y2, x, width - x2, cv2.BORDER_REPLICATE)
