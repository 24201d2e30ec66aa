"""The settings of `curate verify`, `curate identify` and `curate overlap`."""

import os
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, model_validator

from curate.nets.folder import SHIPPED, is_shipped
from curate.options import Settings
from curate.sources.column_option import ColumnOption

TIMM = "timm:"
UNKNOWN = "unknown"  # stands in the results for what is not known about a model


class ModelOptions(Settings):
    """How a recogniser is run."""

    align: bool | None = None
    """Align, or do not, whatever the model was trained with. A mismatch costs accuracy."""
    feature_layer: Literal["fc6", "fc7", "fc8"] | None = None
    """The layer that gives a VGG model's embedding: fc6 and fc7 are 4096 wide, fc8 is 2622."""
    size: str | None = Field(None, pattern=r"^[1-9]\d{1,2}x[1-9]\d{1,2}$")
    """HEIGHTxWIDTH of the input of a timm network, or of a graph that takes any size."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """The device that computes the embeddings."""

    @property
    def shape(self) -> tuple[int, int] | None:
        """The height and width that `size` gives."""
        height, _, width = (self.size or "").partition("x")
        return (int(height), int(width)) if self.size else None


class VerifySettings(ModelOptions, ColumnOption):
    """Score one or more recognisers on benchmarks, and compare them."""

    help_groups = {
        "datasets": "dataset split pairs column root final classify_sides side",
        "models": "align feature_layer size device",
        "results": "out protocol quality scores report",
    }

    model: tuple[Any, ...] = Field((SHIPPED,), min_length=1)
    """shipped, shipped-small, a model folder from curate train, timm:NAME, FILE.onnx, or embeddings as FILE.parquet.
    NAME=MODEL names it in the results."""
    dataset: tuple[str, ...] = Field(min_length=1)
    """NAME=PATH. awe, awex, ami, earvn, uerc and iitd are read in their own layouts; under any other name,
    PATH is a folder per subject, a manifest CSV, or a run or release, whose test split is scored. Repeatable."""
    split: Literal["test", "unseen"] = "test"
    """Of a set with splits, score the test split, or every subject whom none of the models was trained on."""
    pairs: tuple[str, ...] = ()
    """Also score this list of pairs: a pairs.txt as LFW's, or two paths a line. For several datasets, NAME=FILE."""
    root: tuple[str, ...] = ()
    """Your copy of a release's photos (default: $CURATE_DATA/SOURCE, else data/SOURCE); for several, NAME=PHOTOS."""
    out: Path | None = None
    """The folder for the results (default: MODEL/verification, runs/shipped-verification or runs/verification)."""
    classify_sides: bool = False
    """Take every side from the side classifier, as the symmetry paper does, even where the set has labels."""
    side: Path | None = None
    """A side classifier from curate fit, to use instead of the shipped one."""
    protocol: Literal["same_side", "opposite_side", "all"] = "same_side"
    """The pairs of the LaTeX table and of the curves that overlay models."""
    quality: bool | None = None
    """Rate each ear, for the metrics by quality (default: unless all the models are files of embeddings)."""
    scores: bool = False
    """Also write every score, as a matrix."""
    final: bool = False
    """Of a run or release, score only the ears of the final release."""
    report: bool = True
    """Write report.html, and for a single model the plots."""

    @model_validator(mode="before")
    @classmethod
    def _models_as_a_list(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Turn `model` into a list.

        From Python, a model may also be a function or an `EarModel`, and several may be a dict by name.
        """
        given = values.get("model", SHIPPED)
        if isinstance(given, dict):
            models = list(given.items())
        elif isinstance(given, list | tuple):
            models = list(given)
        else:
            models = [given]
        return values | {"model": [os.fspath(each) if isinstance(each, os.PathLike) else each for each in models]}

    @property
    def out_folder(self) -> Path:
        """The folder for the results: `out`, or else the default for these models."""
        only = self.model[0] if len(self.model) == 1 and isinstance(self.model[0], str) else None
        if only and is_shipped(only):
            return self.out or Path(f"runs/{only}-verification")
        is_a_folder = only and Path(only).expanduser().is_dir()
        return self.out or (Path(str(only)).expanduser() if is_a_folder else Path("runs")) / "verification"


class IdentifySettings(ModelOptions, ColumnOption):
    """Say which subject of a gallery each photo shows, or that it shows none of them. For research only."""

    help_groups = {"photos": "gallery column crops", "the model": "model align feature_layer size device"}

    photos: tuple[Path, ...] = Field(min_length=1)
    """Photos or crops of ears, or folders of them."""
    gallery: str
    """The known subjects: a folder per subject or a manifest, of photos or crops; or a run."""
    model: Any = SHIPPED
    """shipped, shipped-small, a model folder from curate train, timm:NAME or FILE.onnx."""
    false_alarms: float = Field(0.01, gt=0, lt=1)
    """The share of strangers' photos that may be given a subject's name."""
    crops: bool = False
    """Take every image as one ear, without looking for ears in it."""
    out: Path | None = None
    """A CSV file to write, with a row for each photo."""


class OverlapSettings(ColumnOption):
    """Look for a run's subjects in benchmarks, by their ears, and list them for the exclusion list."""

    run: str
    """The run folder or its URL."""
    dataset: tuple[str, ...] = Field(min_length=1)
    """NAME=PATH, as in verify. Every split is searched. Repeatable."""
    out: Path = Path("runs/overlap")
    """A new folder for the findings."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """The device that computes the embeddings. auto takes the CPU's cores, since the network is small."""
