"""The settings of an export."""

from pathlib import Path
from typing import Literal

from curate.options import Settings


class ExportSettings(Settings):
    """Write a run's kept ears, review decisions applied, as a release or a training set."""

    run: str
    """The run folder or its URL."""
    out: Path
    """A new or empty folder, or an unchanged earlier export, which is replaced."""
    format: Literal["csv", "imagefolder", "webdataset", "coco"] = "csv"
    """What to write."""
    aligned: bool = False
    """Turn crops upright (imagefolder, webdataset)."""
    classes: Literal["subject", "subject-side"] = "subject"
    """What a class is (imagefolder, webdataset)."""
    final: bool = False
    """Only the ears selected for the final release (imagefolder, webdataset, coco)."""
