"""What the ear classifier, the side classifier and the aligner add to the training loop."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from torch.nn import functional

from curate.curation import crops
from curate.curation.align import Aligner
from curate.curation.classify import EarClassifier, SideClassifier
from curate.curation.detect import Detector, Network, Photo
from curate.curation.geometry import cut, overlaps
from curate.errors import InputError
from curate.evaluation.alignment import alignment_errors
from curate.sources.labelled import LabelledEar, LabelledPhoto
from curate.training.crop_samples import Example
from curate.training.fit_data import SURE_SCORE
from curate.training.loop import Objective

FALSE_POSITIVE_SCORE = 0.12  # well under the build's least score, to have enough negatives


class CropObjective(Objective):
    def __init__(self, net: nn.Module, smoothing: float) -> None:
        super().__init__()
        self.net, self.smoothing = net, smoothing

    def forward(self, batch: dict[str, Tensor], progress: float) -> dict[str, Tensor]:
        target = batch["target"].float() * (1 - 2 * self.smoothing) + self.smoothing
        return {"entropy": functional.binary_cross_entropy_with_logits(self.net(batch["pixels"]).float(), target)}


def ears_of(photos: list[LabelledPhoto], kind: str) -> list[Example]:
    """Ears large enough to learn from, and for the side classifier, of a known side."""
    return [
        Example(photo.pixels, ear)
        for photo in photos
        for ear in photo.ears
        if ear.trust > 0 and min(ear.mask.shape) >= 10 and (ear.side or kind != "side")
    ]


def false_positives(photos: list[LabelledPhoto], detector: Detector) -> list[Example]:
    """What the detector finds away from every known ear, in each photo and in the photo upside down."""
    examples = []
    for photo in photos:
        height = photo.pixels.shape[0]
        known = np.array([ear.box for ear in photo.ears]).reshape(-1, 4)
        turned = np.ascontiguousarray(photo.pixels[::-1])
        views = (
            (photo.pixels, known),
            (turned, known[:, [0, 3, 2, 1]] * (1, -1, 1, -1) + (0, height, 0, height)),
        )
        for (pixels, boxes), found in zip(views, detector([Photo(view) for view, _ in views]), strict=True):
            for ear in found:
                # A confident find that people did not label is nearly always an ear that they missed.
                missed = pixels is photo.pixels and ear.score >= SURE_SCORE
                if not missed and overlaps(np.array(ear.box), boxes, over="smaller").max(initial=0) < 0.1:
                    examples.append(Example(pixels, LabelledEar(ear.box, np.ones_like(ear.mask)), is_ear=False))
    return examples


def calibrate(network: Network, size: tuple[int, int], examples: list[Example]) -> dict[str, float]:
    """Platt scaling on held-out examples, with ears and false positives weighed equally."""
    truth = [example.is_ear for example in examples]
    if len(set(truth)) < 2:
        raise InputError("calibration needs held-out ears and false positives; add photos or raise `validation`")
    logits = EarClassifier(network, size).logits(_with_margins(examples))
    line = LogisticRegression(class_weight="balanced").fit(logits[:, None], truth)
    return {"slope": float(line.coef_[0, 0]), "intercept": float(line.intercept_[0])}


def score(kind: str, network: Network, size: tuple[int, int], examples: list[Example]) -> dict[str, float]:
    if not examples:
        return {}
    bare = [cut(example.pixels, example.ear.box) for example in examples]
    if kind == "side":
        sides = SideClassifier(network, size)(bare)[0]
        return {
            "accuracy": float(
                np.mean([side == example.ear.side for side, example in zip(sides, examples, strict=True)])
            )
        }
    if kind == "aligner":
        iou, degrees = alignment_errors(Aligner(network, size), bare, [example.ear.mask for example in examples])
        return {"iou": float(iou.mean()), "median_degrees": float(np.median(degrees))}
    truth = np.array([example.is_ear for example in examples])
    chance = EarClassifier(network, size, **calibrate(network, size, examples))(_with_margins(examples))
    return {
        "auc": float(roc_auc_score(truth, chance)),
        "ears": int(truth.sum()),
        "ears_passed": float((chance[truth] >= 0.8).mean()),
        "false_positives": int((~truth).sum()),
        "false_positives_passed": float((chance[~truth] >= 0.8).mean()),
    }


def _with_margins(examples: list[Example]) -> list[np.ndarray]:
    return [crops.with_margin(example.pixels, example.ear.box) for example in examples]
