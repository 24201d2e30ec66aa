"""The settings of a build."""

import os
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from curate.cleaning.settings import SearchSize
from curate.options import Settings
from curate.runs.settings import FRAMES_PER_SECOND, Rules
from curate.sources import MANIFEST_SUFFIXES
from curate.sources.column_option import ColumnOption

# VGGFace2's minimums would leave nobody in most other sets, where a few subjects have far more ears than the rest.
_FOR_SMALL_SETS = {"min_train_ears": 2, "min_test_ears": 2, "train_ears": 100, "test_ears": 10}
# Someone has already taken each image for an ear, and may have cut it loosely.
_FOR_CROPS = {"min_ear_score": 0.05, "min_mask": 0.0}
RULES_BY_SOURCE: dict[str, dict[str, Any]] = {
    "vggface2": {},
    "folder": _FOR_SMALL_SETS,
    "demo": _FOR_SMALL_SETS,
    "crops": _FOR_SMALL_SETS | _FOR_CROPS,
}


class Slurm(Settings):
    """How many Slurm jobs run the workers, and how they are submitted."""

    jobs: int = Field(ge=1)
    options: dict[str, Any]
    """Arguments of dask_jobqueue.SLURMCluster."""


class _Inputs(ColumnOption):
    source: Literal["vggface2", "folder", "crops", "demo"] = "vggface2"
    """The kind of input; `folder` is any tree with a folder per person; in `crops`, each image is one ear."""
    root: str | None = None
    """A folder, archive, manifest CSV or fsspec URL (default: $CURATE_DATA/SOURCE, else data/SOURCE)."""
    subject_pattern: str | None = Field(None, min_length=1)
    """A regular expression whose first group finds the subject in a photo's file name."""
    frames_per_second: float = Field(FRAMES_PER_SECOND, gt=0, le=1000)
    """How many frames of each second of a video are searched. The best few of each clip are stored."""
    attributes: Path | None = None
    """A CSV file with a line per subject, and gender or any other column."""
    out: str | None = None
    """The run folder or an fsspec URL (default: runs/SOURCE)."""
    workers: int | None = Field(None, ge=1)
    """Local worker processes (default: one per core, as far as memory allows)."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where the networks run. auto takes a GPU only for a job that repays its start."""
    scheduler: str | None = None
    """The address of a running Dask scheduler to use instead of local workers."""
    slurm: Slurm | None = None
    limit: int | None = Field(None, ge=1)
    """Take only the first photos."""
    filter_only: bool = False
    """Apply the rules to a finished run without looking at the photos for changes."""
    reset_rules: bool = False
    """Start from the default rules, search sizes and models instead of those that the run has stored."""
    forget_releases: bool = False
    """Draw the splits and the selection as if the run had never been released."""
    accept_missing: bool = False
    """Go on though the source has lost photos of the run or of a release, or has moved subjects between splits."""
    exclude: tuple[Path, ...] = ()
    """A file of subjects and photos to take out of the run for good."""
    annotations: tuple[Path, ...] = ()
    """A release CSV: cut its ears out of the photos instead of detecting. Repeatable."""
    released_run: str | None = None
    """Where the release was made from several runs: the one whose photos these are."""
    search_size: tuple[SearchSize, ...] = ()
    """A long side at which the search of a photo begins. Repeatable (default: the detector's own)."""
    runtime: Literal["onnx", "torch"] = "onnx"
    """What runs the networks on a CPU. torch is the code that a GPU runs, and is slower there."""
    detector: Path | None = None
    """A model folder from curate fit, or a detectron2 model's folder."""
    ear_classifier: Path | None = None
    """A model folder from curate fit."""
    side: Path | None = None
    """A model folder from curate fit."""
    aligner: Path | None = None
    """A model folder from curate fit."""


class BuildSettings(Rules, _Inputs):
    """Detect, measure and filter the ears in a face dataset. A run keeps its settings until options change them."""

    help_groups = {
        "photos and output": "source root subject_pattern frames_per_second attributes column limit out",
        "rules that drop ears": (
            "min_ear_score min_size min_mask min_ratio max_ratio min_quality min_yaw ownership duplicates identity "
            "exclude"
        ),
        "splits and the final release": (
            "test_share seed min_train_ears min_train_photos train_subjects train_ears min_test_ears "
            "min_test_photos test_subjects test_ears spread_views balance "
        ),
        "building a run again": "filter_only reset_rules forget_releases accept_missing",
        "rebuilding a release": "annotations released_run",
        "hardware": "device workers scheduler runtime",
        "models": "detector ear_classifier side aligner search_size",
    }

    @property
    def names_the_subjects(self) -> bool:
        """Whether a pattern or a manifest names the subjects, instead of the folders."""
        return bool(self.subject_pattern) or (self.root or "").lower().endswith(MANIFEST_SUFFIXES)

    @property
    def meant_source(self) -> str:
        """The source that the user means: "folder" if they gave none, but gave a pattern or a manifest.

        VGGFace2, the default, has neither a manifest nor its subjects in its file names.
        """
        return "folder" if self.names_the_subjects and "source" not in self.model_fields_set else self.source

    @property
    def root_url(self) -> str:
        return self.root or f"{os.environ.get('CURATE_DATA') or 'data'}/{self.source}"

    @property
    def out_url(self) -> str:
        return self.out or f"runs/{self.meant_source}"

    @property
    def rules(self) -> Rules:
        return Rules(**self.model_dump(include=set(Rules.model_fields)))

    @property
    def search_sizes(self) -> tuple[int, ...]:
        return tuple(sorted(set(self.search_size)))
