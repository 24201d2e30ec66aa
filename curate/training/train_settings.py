"""The recipe of a recogniser."""

from dataclasses import fields
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from curate.nets.folder import ModelFolder, is_model
from curate.nets.recognisers.architecture import DEPTHS, VGGS, Architecture
from curate.sources.column_option import ColumnOption


class TrainSettings(ColumnOption):
    """Train an ear recogniser. By default the shipped one is fine-tuned, with the defaults shown here.

    With --teacher, another --backbone or another --init, the command takes another recipe, and names it. Whatever
    --config or an option sets overrides that recipe.
    """

    alternatives = ({"epochs", "steps"}, {"balance", "most_per_class"})

    help_groups = {
        "ears and classes": (
            "final column names without min_photos classes balance most_per_class full_width validation_subjects "
            "validation_per_class"
        ),
        "the network": (
            "backbone size init freeze freeze_statistics pooling depth cell_width embedding one_way feature_layer "
            "dropout drop_path"
        ),
        "its input": "aligned aligner side padding augmentation",
        "the loss": "loss scale margin margin_warmup teacher",
        "the schedule": (
            "epochs steps batch_size learning_rate warmup final_rate head_rate layer_decay optimizer weight_decay "
            "validations seed"
        ),
        "hardware": "device loaders",
        "the model folder": "out half compiled onnx",
        "accepted for older recipes": "recuts blends",
    }

    inputs: tuple[str, ...] = Field(min_length=1)
    """Runs, whose train split is used; folders with a folder per subject; manifests; or NAME=DIR as in verify."""
    out: Path = Path("runs/model")
    """The model folder to write. Training resumes from a checkpoint there."""
    defaults: Literal["recipe", "plain"] = "recipe"
    """Where unset settings come from: the recipe that suits the others, or the plain defaults in docs/train.md."""
    final: bool = False
    """Of a run, use only the ears of the final release."""
    names: tuple[str, ...] = ()
    """INPUT=FILE: the names of an input's subjects, so that one person in several inputs is one class. Repeatable."""
    without: tuple[str, ...] = ()
    """NAME=DIR: leave out everyone who may be in that set, found by their ears. The model records it. Repeatable."""
    min_photos: int = Field(1, ge=1)
    """Leave a subject with ears in fewer photos out of the classes."""
    teacher: str | None = None
    """Learn this recogniser's embeddings instead of classes. The ears then need no labels."""
    backbone: str = "iresnet100"
    """iresnet18, iresnet34, iresnet50, iresnet100, vgg16, vggear, or any timm name."""
    size: str = Field("224x128", pattern=r"^([3-9]\d|[1-9]\d\d)x([3-9]\d|[1-9]\d\d)$")
    """The input's HEIGHTxWIDTH."""
    init: str = "auto"
    """shipped, a model folder, scratch, imagenet, a file of weights or its Hub name. auto: imagenet if possible."""
    freeze: int = Field(0, ge=0, le=64)
    """How many of the backbone's first blocks to freeze."""
    freeze_statistics: bool = False
    """Keep the means and variances that the batch norms of a convolutional backbone start with."""
    pooling: Literal["average", "grid"] = "average"
    """For timm backbones: pool the whole map, or a 4×2 grid, which keeps where a feature is."""
    depth: int | None = Field(None, ge=1)
    """For timm backbones: keep only this many blocks of a ViT, or stages of a convolutional network."""
    cell_width: int | None = Field(None, ge=1)
    """For timm backbones: narrow each pooled cell to this many values, for a smaller head."""
    embedding: int = Field(512, ge=2, le=4096)
    """For timm backbones: the number of values in an embedding."""
    one_way: bool = False
    """For timm backbones: learn all ears as right ears, and learn to tell which way a crop faces."""
    feature_layer: Literal["fc6", "fc7", "fc8"] = "fc7"
    """For VGG models: the layer that gives the features."""
    dropout: float = Field(0.0, ge=0, lt=1)
    """The dropout rate before the embedding layer; in a VGG, between its dense layers."""
    drop_path: float = Field(0.0, ge=0, lt=1)
    """For ViTs: the rate at which the last blocks are skipped in training. The first blocks' rate is lower."""
    classes: Literal["subject", "subject-side"] = "subject-side"
    """Whether a class is a subject, or one side of a subject."""
    aligned: bool = True
    """Turn ears upright. Verification then does the same."""
    aligner: Path | None = None
    """An aligner from curate fit."""
    side: Path | None = None
    """A side classifier from curate fit, for ears without a side."""
    padding: Literal["edge", "stretch"] = "edge"
    """Keep a crop's shape and repeat its edge, or stretch it."""
    augmentation: Literal["paper", "strong", "mirror"] = "paper"
    """paper: as in VGGFace-Ear. strong: other cuts, viewpoints, light, covers and resolutions. mirror: only that."""
    loss: Literal["arcface", "softmax"] = "arcface"
    """The loss."""
    scale: float = Field(64, gt=0)
    """The scale s of ArcFace's logits."""
    margin: float = Field(0.5, ge=0, le=1.5)
    """ArcFace's angular margin m, in radians."""
    margin_warmup: float = Field(0, ge=0, le=1)
    """The share of training over which the margin grows from 0."""
    balance: int | None = Field(None, ge=1)
    """Draw all classes equally; an epoch is then this many samples of each."""
    most_per_class: int | None = Field(None, ge=1)
    """Draw a large class only as often as a class with this many ears."""
    full_width: int | None = Field(None, ge=1)
    """Ears narrower than this many pixels show less, and are drawn less often: at half the width, a quarter."""
    validation_subjects: float = Field(0.05, ge=0, lt=1)
    """The share of subjects held out to validate on."""
    validation_per_class: int = Field(0, ge=0)
    """Ears of each class held out to measure classification accuracy on."""
    epochs: float = Field(20, gt=0)
    """Passes over the data, unless --steps is given."""
    steps: int | None = Field(None, ge=1)
    """The number of optimiser steps."""
    batch_size: int = Field(128, ge=2)
    """Samples in a step, over all processes."""
    learning_rate: float = Field(0.1, gt=0)
    """The learning rate at the peak of the cosine schedule."""
    warmup: float = Field(0.03, ge=0, le=1)
    """The share of training over which the learning rate grows from 0."""
    final_rate: float = Field(0.01, ge=0, le=1)
    """The learning rate at the last step, as a share of the peak."""
    head_rate: float = Field(1, gt=0)
    """The learning rate of a timm backbone's new head and of the classes, relative to the backbone's."""
    layer_decay: float = Field(1, gt=0, le=1)
    """For timm backbones: the learning rate of each layer, as a share of that of the layer after it."""
    optimizer: Literal["adamw", "adam", "sgd"] = "sgd"
    """The optimiser."""
    weight_decay: float = Field(5e-4, ge=0)
    """The weight decay, which applies to kernels and matrices only."""
    validations: int = Field(4, ge=1)
    """How often to validate."""
    seed: int = Field(0, ge=0)
    """Seeds the weights and the samples. The held-out subjects do not depend on it."""
    loaders: int | None = Field(None, ge=0)
    """Processes that prepare samples; 0 prepares them in the trainer (default: up to 6 beside a GPU, else 0)."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where to train."""
    half: bool = False
    """Store the weights in 16 bits, at half the size."""
    compiled: bool = False
    """Also write a graph that shares the weights, through which the model then runs in ONNX Runtime on a CPU."""
    onnx: bool = False
    """Also write model.onnx."""
    recuts: int = Field(0, ge=0, exclude=True)
    """Has no effect. The strong augmentation cuts every sample anew."""
    blends: int = Field(0, ge=0, exclude=True)
    """Has no effect. With a teacher, the strong augmentation makes half of the samples blends."""

    @model_validator(mode="after")
    def _head_suits_the_backbone(self) -> Self:
        is_not_timm = "backbone" in self.model_fields_set and self.backbone in (*DEPTHS, *VGGS)
        for name in ("depth", "cell_width", "embedding", "one_way", "layer_decay") if is_not_timm else ():
            if getattr(self, name) != type(self).model_fields[name].default:
                raise ValueError(f"--{name.replace('_', '-')} is for timm backbones, not {self.backbone}")
        return self

    @property
    def shape(self) -> tuple[int, int]:
        """The input's height and width."""
        height, width = self.size.split("x")
        return int(height), int(width)

    @property
    def architecture(self) -> Architecture:
        shared_names = {field.name for field in fields(Architecture)} - {"size"}
        return Architecture(size=self.shape, **self.model_dump(include=shared_names))

    @property
    def earlier_models(self) -> list[ModelFolder]:
        """The recognisers that this one is initialised from or distilled from."""
        given = [self.init if is_model(self.init) else None, self.teacher]
        return [ModelFolder.open(model, "recogniser") for model in given if model]
