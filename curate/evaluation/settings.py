"""The settings of `curate verify` and `curate overlap`."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from curate.nets.folder import SHIPPED, is_shipped
from curate.options import Settings


class VerifySettings(Settings):
    """Score a recogniser on benchmarks."""

    model: Path = Path(SHIPPED)
    """shipped, shipped-small, or a model folder from curate train."""
    dataset: tuple[str, ...] = Field(min_length=1)
    """NAME=PATH. awe, awex, ami, earvn, uerc and iitd are read in their own layouts; under any other name,
    PATH is a folder per subject, a manifest CSV, or a run, whose test split is scored. Repeatable."""
    out: Path | None = None
    """The folder for the results (default: MODEL/verification; for a shipped model, runs/MODEL-verification)."""
    classify_sides: bool = False
    """Take every side from the side classifier, as the symmetry paper does, even where the set has labels."""
    side: Path | None = None
    """A side classifier from curate fit."""
    align: bool | None = None
    """Align, or do not, whatever the model was trained with. A mismatch costs accuracy."""
    feature_layer: Literal["fc6", "fc7", "fc8"] | None = None
    """For VGG models: fc6 and fc7 are 4096 wide, fc8 is 2622."""
    final: bool = False
    """Of a run, score only the ears of the final release."""
    report: bool = True
    """Write report.html."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where to embed."""

    @property
    def out_folder(self) -> Path:
        beside_model = (
            Path(f"runs/{self.model}-verification") if is_shipped(self.model) else self.model / "verification"
        )
        return self.out or beside_model


class OverlapSettings(Settings):
    """Look for a run's subjects in benchmarks, by their ears, and list them for the exclusion list."""

    run: str
    """The run folder or its URL."""
    dataset: tuple[str, ...] = Field(min_length=1)
    """NAME=PATH, as in verify. Every split is searched. Repeatable."""
    out: Path = Path("runs/overlap")
    """A new folder for the findings."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where to embed."""
