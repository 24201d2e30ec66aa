"""Fit the two small models that read an ear's embedding: those of quality and of yaw.

The quality model predicts from a crop alone how well an ear matches its subject's other ears. It must learn from people
whom the recogniser was not taught. The ears of the others match far better than a new person's do, and the model would
learn to rate those people highly.

The yaw model learns from photos whose file names give the head's pose.
"""

import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn import functional

from curate.cleaning.duplicates.groups import picture_numbers
from curate.cleaning.opening import open_run
from curate.curation import vectors
from curate.curation.seeded import seeded_hashes
from curate.errors import InputError
from curate.inference.classifiers import MIN_PLAUSIBLE_EAR_SCORE
from curate.inference.quality import (
    PROFILE_YAW_DEGREES,
    QualityFeatures,
    load_quality_feature_extractor,
)
from curate.runs import shards
from curate.runs.ear_crops import ear_pixels
from curate.runs.run import EARS, IMAGES, Run
from curate.training.fit_settings import TrainingSet
from curate.training.loop import Objective

_MIN_PICTURES = 6  # in which a subject must have a kept ear, to be trained on
# An ear's target is this quantile of its genuine scores: its cosines to its subject's kept ears.
# Their mean would give a clear profile view a low target, only because such views are rare.
_GENUINE_QUANTILE = 0.85
_MAX_MATES = 500
_COSINE_AT_0 = 0.25  # the cosine that gives the target 0; one impostor in twenty reaches it
_COSINE_AT_1 = 0.65  # the cosine that gives the target 1; one kept ear in fifty reaches it
_WRONG_PERSON_REASONS = ("owner", "conflict", "review", "excluded")
# By kind, on the squares of the weights of the embedding, which could tell the few people apart.
_EMBEDDING_PENALTIES = {"quality": 0.25, "yaw": 0.005}
_SMOOTH_L1_BETA = 0.3  # for larger errors the loss is linear, since some labels are wrong
_CROPS_PER_BATCH = 256


class LogisticHead(nn.Module):
    """A logistic regression from an ear's features to a number from 0 to 1.

    At inference, `Embedder` computes the same function from the saved weights.
    """

    mean: Tensor
    spread: Tensor

    def __init__(self, features: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(features.mean(0)))
        self.register_buffer("spread", torch.tensor(features.std(0)).clamp(min=1e-3))
        self.out = nn.Linear(features.shape[1], 1)

    def forward(self, features: Tensor) -> Tensor:
        return self.out((features - self.mean) / self.spread)[:, 0].sigmoid()


class HeadObjective(Objective):
    needs_full_precision = True

    def __init__(self, net: LogisticHead, kind: str) -> None:
        super().__init__()
        self.net, self._penalty = net, _EMBEDDING_PENALTIES[kind]

    def forward(self, batch: dict[str, Tensor], progress: float) -> dict[str, Tensor]:
        return {
            "error": functional.smooth_l1_loss(self.net(batch["features"]), batch["target"], beta=_SMOOTH_L1_BETA),
            "penalty": self._penalty * self.net.out.weight[0, -vectors.WIDTH :].square().sum(),
        }


@dataclass
class Examples:
    """The training examples, with one entry for each ear in each array. A call draws one that is not held out."""

    features: np.ndarray
    targets: np.ndarray
    sampling_weights: np.ndarray
    is_held_out: np.ndarray

    def __post_init__(self) -> None:
        self._cumulative = np.cumsum(np.where(self.is_held_out, 0, self.sampling_weights))

    def __call__(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        index = np.searchsorted(self._cumulative, rng.random() * self._cumulative[-1], "right")
        return {"features": self.features[index], "target": self.targets[index]}

    @torch.no_grad()
    def held_out_metrics(self, objective: HeadObjective) -> dict[str, float]:
        if not self.is_held_out.any():
            return {}
        estimates = objective.net(torch.tensor(self.features[self.is_held_out]).to(objective.net.mean)).cpu().numpy()
        return {"correlation": float(np.corrcoef(estimates, self.targets[self.is_held_out])[0, 1])}


class _RunExamples(NamedTuple):
    """The part of `Examples` that comes from one run."""

    features: np.ndarray
    targets: np.ndarray
    sampling_weights: np.ndarray
    is_held_out: np.ndarray


def read_examples(kind: str, sets: tuple[TrainingSet, ...], data: Path) -> Examples:
    """Return the examples of all the runs that a recipe names, for the model of quality or that of yaw."""
    read_run = _quality_examples if kind == "quality" else _yaw_examples
    parts = [read_run(open_run(data / entry.images), entry) for entry in sets]
    return Examples(*map(np.concatenate, zip(*parts, strict=True)))


def _train_ears(run: Run, entry: TrainingSet) -> pd.DataFrame:
    """Return the ears of the subjects that a recipe's set allows, without those of other people, ordered by shard."""
    photos = run.frame(IMAGES, ["folder", "copy_group"])
    reserved = sorted(photos.folder.unique())[::-1][: entry.reserve_last_subjects]
    ears = run.frame(EARS).drop(columns="mask")
    ears["kept"] |= ears.reason == "identity"  # that rule rests on the present quality model, and drops poor ears too
    ears["picture"] = picture_numbers(photos)[ears.photo]
    ears = ears[(ears.split == "train") & ~ears.reason.isin(_WRONG_PERSON_REASONS) & ~ears.folder.isin(reserved)]
    return (ears[ears.folder.isin(entry.subjects)] if entry.subjects else ears).sort_values("shard", kind="stable")


def _features(run: Run, ears: pd.DataFrame) -> QualityFeatures:
    extractor = load_quality_feature_extractor()
    aligned = (ear_pixels(ear, png, aligned=True) for ear, png in shards.crops(run, ears))
    batches = iter(lambda: list(itertools.islice(aligned, _CROPS_PER_BATCH)), [])
    return QualityFeatures(*map(np.concatenate, zip(*map(extractor, batches), strict=True)))


def _yaw_examples(run: Run, entry: TrainingSet) -> _RunExamples:
    """Return the real ears of the photos whose pose is named. Each of the set's poses is drawn equally often."""
    ears = _train_ears(run, entry)
    is_posed = [ears.file_img.str.contains(word, case=False, regex=False) for word in entry.yaws]
    ears["yaw"] = np.select(is_posed, list(entry.yaws.values()), np.nan) if entry.yaws else np.nan
    ears = ears[ears.yaw.notna() & (ears.ear_nonear >= MIN_PLAUSIBLE_EAR_SCORE)]
    if ears.empty:
        raise InputError(f"{run} has no train ear in a photo whose name holds a word of `yaws`")
    targets = (ears.yaw / PROFILE_YAW_DEGREES).to_numpy(np.float32)
    sampling_weights = entry.share / ears.groupby("yaw").yaw.transform("size").to_numpy()
    is_held_out = seeded_hashes(ears.folder, 0) < entry.validation
    return _RunExamples(_features(run, ears).features, targets, sampling_weights, is_held_out)


def _quality_examples(run: Run, entry: TrainingSet) -> _RunExamples:
    ears = _train_ears(run, entry)
    kept_pictures_of_subject = ears.picture.where(ears.kept).groupby(ears.folder).transform("nunique")
    ears = ears[kept_pictures_of_subject >= _MIN_PICTURES].reset_index(drop=True)
    if ears.empty:
        raise InputError(f"{run} has no train subject with kept ears in {_MIN_PICTURES} photos")
    embeddings, features = _features(run, ears)
    targets = np.zeros(len(ears), np.float32)
    for rows in ears.groupby("folder").indices.values():
        targets[rows] = _quality_targets(ears.iloc[rows], embeddings[rows])
    sampling_weights = entry.share / np.sqrt(ears.groupby("folder").folder.transform("size").to_numpy())
    return _RunExamples(features, targets, sampling_weights, seeded_hashes(ears.folder, 0) < entry.validation)


def _quality_targets(ears: pd.DataFrame, embeddings: np.ndarray) -> np.ndarray:
    """Return the target quality of each of one subject's ears. Ears of the same picture are not compared."""
    pictures, mates = ears.picture.to_numpy(), np.flatnonzero(ears.kept)[:_MAX_MATES]
    cosines = np.where(pictures[:, None] == pictures[mates], np.nan, embeddings @ embeddings[mates].T)
    return (np.nanquantile(cosines, _GENUINE_QUANTILE, axis=1) - _COSINE_AT_0) / (_COSINE_AT_1 - _COSINE_AT_0)
