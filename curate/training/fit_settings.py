"""The recipe of a curation model."""

import os
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from curate.options import Settings

Kind = Literal["detector", "ear-classifier", "side", "aligner", "quality", "yaw"]
KINDS_FROM_RUNS = ("quality", "yaw")


class TrainingSet(Settings):
    """One set of photos. Paths are relative to `data`."""

    format: Literal["masks", "celebamask", "coco", "unlabelled", "backgrounds", "run"]
    images: Path
    """The folder of photos; for `celebamask`, the folder that holds either layout; for `run`, the run."""
    labels: Path | None = None
    """The folder of masks, or the COCO JSON file."""
    share: float = Field(1.0, gt=0)
    """How often this set is drawn from, relative to the others."""
    validation: float = Field(0.1, ge=0, lt=1)
    """The share of photos that is held out to validate and calibrate on."""
    reserve: float = Field(0.0, ge=0, lt=1)
    """The share of photos that is kept out of training and validation, for evaluation."""
    reserve_subjects: float = Field(0.0, ge=0, lt=1)
    """The share of subject folders that is kept out of training and validation."""
    reserve_last_subjects: int = Field(0, ge=0)
    """How many of the last subject folders, in name order, are kept out of training and validation."""
    subjects: tuple[str, ...] = ()
    """For a run: the only subjects to learn from (default: all of its train split)."""
    yaws: dict[str, float] = {}
    """For the yaw model: the degrees of the photos whose name holds each of these words."""
    per_subject: int | None = Field(None, ge=1)
    """The most photos to take from one folder."""
    side_from: Literal["labels", "name", "position"] = "labels"
    """Where sides come from: the labels, `left` or `right` in a photo's name, or where a face crop has the ear."""
    face: tuple[float, float, float] | None = None
    """For face crops of one framing: the x and y of the face's centre, and its height, as shares of the photo."""
    search_sizes: tuple[int, ...] = ()
    """Long sides at which the detector begins to search these photos (default: its own)."""

    @property
    def is_labelled(self) -> bool:
        return self.format in ("masks", "celebamask", "coco")

    @model_validator(mode="after")
    def _has_labels(self) -> Self:
        if self.format in ("masks", "coco") and self.labels is None:
            raise ValueError(f"a set of format {self.format} needs `labels`")
        return self

    @model_validator(mode="after")
    def _no_key_is_ignored(self) -> Self:
        if self.format == "run" and (self.reserve or self.reserve_subjects or self.per_subject):
            raise ValueError(
                "of the keys that keep photos out, a set of format run has only `reserve_last_subjects` and `subjects`"
            )
        if self.format != "run" and self.subjects:
            raise ValueError("only a set of format run has `subjects`")
        return self


class FitSettings(Settings):
    """Train one of the curation models."""

    kind: Kind
    """The model to train."""
    out: Path
    """The model folder to write. Training resumes from a checkpoint there."""
    data: Path = Field(default_factory=lambda: Path(os.environ.get("CURATE_DATA", "data")))
    """The folder that the recipe's paths are relative to (default: $CURATE_DATA, else data)."""
    sets: tuple[TrainingSet, ...] = Field(min_length=1)
    backend: Literal["compact", "detectron2"] = "compact"
    """The detector's implementation."""
    backbone: str = "mobilenet"
    """mobilenet, resnet18, or iresnet100 for a classifier; for detectron2, a config of its model zoo or a file."""
    pretrained: bool = True
    """Start from ImageNet weights, which are downloaded."""
    init: str | None = None
    """Start from this model folder instead of from ImageNet weights."""
    teacher: str | None = None
    """The detector that labels unlabelled sets and supplies false positives (default: the shipped one)."""
    size: tuple[int, ...] = Field((96, 64), min_length=2, max_length=2)
    """Height and width of a training sample; give the option twice."""
    test_size: tuple[int, ...] | None = Field(None, min_length=2, max_length=2)
    """Height and width at inference, if they differ from --size."""
    ear_heights: tuple[float, ...] = Field((18, 96), min_length=2, max_length=2)
    """The least and greatest height of an ear in a detector's training window."""
    background: float = Field(0.25, ge=0, le=1)
    """The share of a detector's windows that is placed without regard to ears."""
    augmentation: Literal["strong", "paper"] = "strong"
    """For crop models: this project's augmentation or the symmetry paper's."""
    overrides: tuple[str, ...] = ()
    """detectron2 config keys, each as KEY=VALUE."""
    steps: int = Field(1000, ge=1)
    """The number of optimiser steps."""
    batch_size: int = Field(16, ge=2)
    """Samples in a step, over all processes."""
    learning_rate: float = Field(1.5e-3, gt=0)
    """The learning rate at the peak of the cosine schedule."""
    optimizer: Literal["adamw", "adam", "sgd"] = "adamw"
    """The optimiser."""
    weight_decay: float = Field(0.05, ge=0)
    """The weight decay, which applies to kernels and matrices only."""
    averaging: float = Field(0.995, ge=0, lt=1)
    """Decay of the moving average of the weights; 0 turns it off."""
    seed: int = Field(0, ge=0)
    """Seeds the weights and the samples."""
    loaders: int | None = Field(None, ge=0)
    """Processes that prepare samples; 0 prepares them in the trainer (default: up to 6 beside a GPU, else 0)."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where to train."""

    @model_validator(mode="after")
    def _sets_suit_the_kind(self) -> Self:
        if any((entry.format == "run") != (self.kind in KINDS_FROM_RUNS) for entry in self.sets):
            raise ValueError("the models of quality and yaw learn from sets of the format run, and no other model does")
        if all(entry.format == "backgrounds" for entry in self.sets):
            raise ValueError("a model needs a set with ears, besides the backgrounds")
        return self
