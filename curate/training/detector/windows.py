"""Training windows for the detector: a random part of a random photo, in front of a random backdrop."""

from dataclasses import dataclass

import cv2
import numpy as np

from curate.sources.labelled import LabelledPhoto
from curate.training import photo_augment
from curate.training.detector.targets import Layer, targets
from curate.training.photo_augment import log_uniform

_CANDIDATE_PHOTOS = 8  # drawn at once; the first that has what the window needs is used

# The windows that are aimed at an ear.
_CLOSE_UP_SHARE = 0.14  # the photo is cropped to the ear and a margin
_TOO_CLOSE_SHARE = 0.04  # the ear is larger than the window, so that its parts are negatives
_CUT_OFF_SHARE = 0.06  # the photo's edge goes through the ear
_MIN_CLOSE_UP_PIXELS = 24  # the height and width that an ear needs, to be enlarged that far
_CLOSE_UP_MARGIN_RANGE = (0.08, 0.9)  # in ear heights
_CLOSE_UP_HEIGHT_RANGE = (0.4, 0.92)  # of the ear, in window heights
_TOO_CLOSE_HEIGHT_RANGE = (1.25, 2)
_MAX_CUT_OFF_EAR_SHARE = 0.35
_MIN_ASSUMED_EAR_HEIGHT = 0.08  # as a share of the photo's long side
_COMMONEST_HEIGHT_PLACE = 2 / 3  # between the least ear height and the greatest, on a logarithmic scale

# The other windows. Those that are aimed at neither a hard negative nor a face lie anywhere.
_HARD_NEGATIVE_SHARE = 0.35
_FACE_SHARE = 0.45
_FACE_HEIGHT_RANGE = (0.16, 1.05)  # in window heights
_PHOTO_LENGTH_RANGE_PIXELS = (96, 900)

# All windows.
_STRETCH_RANGE = (0.8, 1.25)
_TILTED_SHARE = 0.16  # rotated uniformly, by up to the next angle
_MAX_TILT_DEGREES = 58
_LEANING_SHARE = 0.2  # rotated with the next standard deviation
_LEANING_SPREAD_DEGREES = 15
_UPRIGHT_SPREAD_DEGREES = 4  # of the rest
_TRIMMED_SHARE = 0.3  # so that the photo's edges do not reveal where the face is
_PHOTO_BACKDROP_SHARE = 0.35
_COLOUR_BACKDROP_SHARE = 0.2  # the other backdrops are black, as in a search
_COLOUR_JITTER = 0.3
_BLURRED_SHARE = 0.2
_MIN_RESOLUTION_SHARE = 0.35  # that blurring leaves
_RECOMPRESSED_SHARE = 0.15
_JPEG_QUALITY_RANGE = (25, 90)


@dataclass(frozen=True)
class _Aim:
    """What a window shows: a point of a photo (`anchor`), its scale, and the box of the photo that is `used`."""

    photo: LabelledPhoto
    anchor: np.ndarray
    scale: float
    used: np.ndarray
    inset: float = 0.15  # how near the window's edge the anchor may come, as a share of the window


@dataclass
class Windows:
    """Draws square windows. Most are aimed at an ear, and the rest at a face, a hard negative or a random point."""

    sets: list[list[LabelledPhoto]]
    shares: np.ndarray
    size: int
    ear_heights: tuple[float, float]
    background: float

    def __call__(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        aim = self._at_ear(rng) if rng.random() >= self.background else self._elsewhere(rng)
        pixels, layer = self._render(rng, aim)
        layers = [layer]
        if not layer.visible.all():
            pixels, behind = self._on_backdrop(rng, pixels, layer.visible)
            layers += behind
        pixels = photo_augment.jitter_colour(rng, pixels, _COLOUR_JITTER)
        if rng.random() < _BLURRED_SHARE:
            pixels = photo_augment.blur(rng, pixels, _MIN_RESOLUTION_SHARE)
        if rng.random() < _RECOMPRESSED_SHARE:
            pixels = photo_augment.recompress(rng, pixels, _JPEG_QUALITY_RANGE)
        return {"pixels": pixels} | targets(layers, layer.matrix @ [*aim.anchor, 1], self.size)

    def _candidate_photos(self, rng: np.random.Generator) -> list[LabelledPhoto]:
        photos = self.sets[rng.choice(len(self.sets), p=self.shares)]
        return [photos[index] for index in rng.integers(len(photos), size=_CANDIDATE_PHOTOS)]

    def _at_ear(self, rng: np.random.Generator) -> _Aim:
        """Aim at a random ear, or at a random point if no candidate photo has a suitable ear."""
        draw = rng.random()
        is_enlarged = draw < _CLOSE_UP_SHARE + _TOO_CLOSE_SHARE
        min_pixels = _MIN_CLOSE_UP_PIXELS if is_enlarged else 0
        for photo in self._candidate_photos(rng):
            if boxes := [ear.box for ear in photo.ears if ear.trust > 0 and min(ear.mask.shape) >= min_pixels]:
                break
        else:
            return self._anywhere(rng, photo)
        box = np.array(boxes[rng.integers(len(boxes))], float)
        centre, height = (box[:2] + box[2:]) / 2, box[3] - box[1]
        if is_enlarged:
            margins = rng.uniform(0, 1, 4) * log_uniform(rng, *_CLOSE_UP_MARGIN_RANGE) * height * (-1, -1, 1, 1)
            is_close_up = draw < _CLOSE_UP_SHARE
            height_share = rng.uniform(*(_CLOSE_UP_HEIGHT_RANGE if is_close_up else _TOO_CLOSE_HEIGHT_RANGE))
            scale = height_share * self.size / height
            return _Aim(photo, centre, scale, box + margins, inset=0.42 if is_close_up else 0.1)
        aim = self._at_box(rng, photo, box)
        if draw > 1 - _CUT_OFF_SHARE:
            edge = rng.integers(4)
            aim.used[edge] = box[edge] + rng.uniform(0, _MAX_CUT_OFF_EAR_SHARE) * (box[(edge + 2) % 4] - box[edge])
        return aim

    def _elsewhere(self, rng: np.random.Generator) -> _Aim:
        """Aim at a hard negative, a face or a random point."""
        draw = rng.random()
        for photo in self._candidate_photos(rng):
            if draw < _HARD_NEGATIVE_SHARE and photo.hard_negatives:
                return self._at_box(
                    rng, photo, np.array(photo.hard_negatives[rng.integers(len(photo.hard_negatives))], float)
                )
            if draw > 1 - _FACE_SHARE and photo.faces:
                face = photo.faces[rng.integers(len(photo.faces))]
                scale = log_uniform(rng, *_FACE_HEIGHT_RANGE) * self.size / face.height
                centre = np.array([face.x, face.y])
                return _Aim(photo, centre, scale, _trimmed(rng, photo, centre, 0.55 * face.height), inset=0.25)
        return self._anywhere(rng, photo)

    def _at_box(self, rng: np.random.Generator, photo: LabelledPhoto, box: np.ndarray) -> _Aim:
        """Aim at a box, and scale it to a random height within `ear_heights`."""
        # An ear that hair mostly hides says little about the size of the head.
        height = max(box[3] - box[1], _MIN_ASSUMED_EAR_HEIGHT * max(photo.pixels.shape))
        least, greatest = self.ear_heights
        scale = least * (greatest / least) ** rng.triangular(0, _COMMONEST_HEIGHT_PLACE, 1) / height
        centre = (box[:2] + box[2:]) / 2
        return _Aim(photo, centre, scale, _trimmed(rng, photo, centre, height))

    @staticmethod
    def _anywhere(rng: np.random.Generator, photo: LabelledPhoto) -> _Aim:
        extent = np.array(photo.pixels.shape[1::-1])
        scale = log_uniform(rng, *_PHOTO_LENGTH_RANGE_PIXELS) / extent.max()
        anchor = rng.uniform(0.1, 0.9, 2) * extent
        return _Aim(photo, anchor, scale, _trimmed(rng, photo, anchor, 0.1 * extent.max()), inset=0.3)

    def _render(self, rng: np.random.Generator, aim: _Aim) -> tuple[np.ndarray, Layer]:
        """Return the window's pixels and the photo's layer, after a random stretch, mirroring and rotation."""
        stretch = log_uniform(rng, *_STRETCH_RANGE) * rng.choice([-1, 1])
        linear = photo_augment.linear_map(aim.scale * stretch, aim.scale, _degrees(rng))
        place = rng.uniform(aim.inset, 1 - aim.inset, 2) * self.size
        matrix = np.column_stack([linear, place - linear @ aim.anchor])
        x, y, x2, y2 = aim.used.clip(0, aim.photo.pixels.shape[1::-1] * 2)
        corners = np.array([(x, y, 1), (x2, y, 1), (x2, y2, 1), (x, y2, 1)]) @ matrix.T
        visible = cv2.fillConvexPoly(np.zeros((self.size, self.size), np.uint8), corners.round().astype(np.int32), 1)
        pixels = photo_augment.warp(aim.photo.pixels, matrix, (self.size, self.size), cv2.BORDER_REPLICATE)
        return pixels, Layer(aim.photo, matrix, visible.astype(bool))

    def _on_backdrop(
        self, rng: np.random.Generator, pixels: np.ndarray, covered: np.ndarray
    ) -> tuple[np.ndarray, list[Layer]]:
        """Fill the part of the window that is not `covered`. Return the pixels, and the layer of any photo added."""
        draw = rng.random()
        if draw >= _PHOTO_BACKDROP_SHARE:
            is_coloured = draw > 1 - _COLOUR_BACKDROP_SHARE
            colour = rng.uniform(0, 255) + rng.normal(0, 20, 3) if is_coloured else np.zeros(3)
            return np.where(covered[..., None], pixels, colour.clip(0, 255).astype(np.uint8)), []
        backdrop, layer = self._render(rng, self._elsewhere(rng))
        alpha = cv2.GaussianBlur(covered.astype(np.float32), (0, 0), rng.uniform(0.3, 2))
        blended = cv2.blendLinear(pixels, backdrop * layer.visible[..., None], alpha, 1 - alpha)
        return blended, [Layer(layer.photo, layer.matrix, layer.visible & ~covered)]


def _trimmed(rng: np.random.Generator, photo: LabelledPhoto, centre: np.ndarray, radius: float) -> np.ndarray:
    """Return the box of the whole photo, or sometimes a smaller box that still holds `radius` around `centre`."""
    whole = np.array([0, 0, *photo.pixels.shape[1::-1]], float)
    smallest = np.concatenate([centre - radius, centre + radius])
    return whole + (smallest - whole) * rng.random(4) if rng.random() < _TRIMMED_SHARE else whole


def _degrees(rng: np.random.Generator) -> float:
    """Return a random angle of rotation."""
    draw = rng.random()
    if draw < _TILTED_SHARE:
        return rng.uniform(-_MAX_TILT_DEGREES, _MAX_TILT_DEGREES)
    return rng.normal(0, _LEANING_SPREAD_DEGREES if draw > 1 - _LEANING_SHARE else _UPRIGHT_SPREAD_DEGREES)
