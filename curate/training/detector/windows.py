"""Training windows for the detector."""

from dataclasses import dataclass

import numpy as np

from curate.sources.labelled import LabelledEar, LabelledPhoto
from curate.training import photo_augment

SLOTS = 4


@dataclass
class Windows:
    """Draws square windows, most around an ear and the rest around a lure or anywhere in a photo."""

    sets: list[list[LabelledPhoto]]
    shares: np.ndarray
    size: int
    ear_heights: tuple[float, float]
    background: float

    def __call__(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        photos = self.sets[rng.choice(len(self.sets), p=self.shares)]
        on_ear = rng.random() >= self.background
        anywhere = not on_ear and rng.random() < 0.35
        for _ in range(8):
            photo = photos[rng.integers(len(photos))]
            boxes = [ear.box for ear in photo.ears if ear.trust > 0] if on_ear else photo.lures
            if boxes or anywhere:
                break
        extent = np.array(photo.pixels.shape[1::-1])
        if boxes and not anywhere:
            box = np.array(boxes[rng.integers(len(boxes))])
            # An ear that hair mostly hides says little about the size of the head.
            height = max(box[3] - box[1], 0.08 * extent.max())
            low, high = np.log(self.ear_heights)
            scale = np.exp(rng.triangular(low, (low + 2 * high) / 3, high)) / height
            anchor, place = (box[:2] + box[2:]) / 2, rng.uniform(0.15, 0.85, 2) * self.size
        else:
            scale = photo_augment.log_uniform(rng, 160, 900) / extent.max()
            share = rng.random(2)
            anchor, place = share * extent, share * self.size
        aspect = photo_augment.log_uniform(rng, 0.8, 1.25)
        degrees = rng.normal(0, 15 if rng.random() < 0.3 else 4)
        linear = photo_augment.linear_map(scale * aspect * rng.choice([-1, 1]), scale, degrees)
        matrix = np.column_stack([linear, place - linear @ anchor])
        pixels = photo_augment.jitter_colour(rng, photo_augment.warp(photo.pixels, matrix, (self.size, self.size)), 0.3)
        if rng.random() < 0.2:
            pixels = photo_augment.blur(rng, pixels, 0.35)
        if rng.random() < 0.15:
            pixels = photo_augment.recompress(rng, pixels, (25, 90))
        return {"pixels": pixels} | self._targets(photo.ears, matrix, place)

    def _targets(self, ears: list[LabelledEar], matrix: np.ndarray, place: np.ndarray) -> dict[str, np.ndarray]:
        seen = []
        for ear in ears:
            whole = photo_augment.moved_box(ear, matrix)
            box = whole.clip(0, self.size)
            if (box[2:] - box[:2]).min() > 1:
                clear = np.prod(box[2:] - box[:2]) > 0.7 * np.prod(whole[2:] - whole[:2]) and box[3] - box[1] > 10
                seen.append((ear.trust if clear else -1.0, box, ear))
        seen.sort(key=lambda item: (item[0] < 0, np.abs(item[1][:2] + item[1][2:] - 2 * place).sum()))
        boxes = np.tile(np.array([*(place - (12, 22)), *(place + np.array((12, 22)))], np.float32), (SLOTS, 1))
        weights = np.zeros(SLOTS, np.float32)
        masks = np.zeros((SLOTS, self.size, self.size), bool)
        for slot, (trust, box, ear) in enumerate(seen[:SLOTS]):
            boxes[slot], weights[slot] = box, trust
            masks[slot] = photo_augment.warp_mask(ear, matrix, (self.size, self.size))
        if len(seen) == 1:
            boxes[1] = boxes[0]  # the box head's samples are drawn around the first two slots
        return {"boxes": boxes, "weights": weights, "masks": masks}
