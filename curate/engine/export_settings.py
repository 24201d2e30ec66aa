"""The settings of an export."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from curate.releases.settings import ReleaseSettings


class ExportSettings(ReleaseSettings):
    """Write the kept ears of one or more runs, review decisions applied, as a release or a training set."""

    help_groups = {
        "what to write": "out format final aligned classes",
        "versions of a release": "since version replace",
        "the card and the citation": "title authors licence source url software_url doi date",
    }

    run: tuple[str, ...] = Field(min_length=1)
    """Run folders or their URLs. With several, NAME=PATH gives each its name in the export."""
    out: Path
    """A new or empty folder, or an unchanged earlier export."""
    format: Literal["csv", "imagefolder", "webdataset", "coco", "sheets"] = "csv"
    """What to write; csv is a release."""
    aligned: bool = False
    """Turn crops upright (imagefolder, webdataset, sheets)."""
    classes: Literal["subject", "subject-side"] = "subject"
    """What a class is (imagefolder, webdataset)."""
    final: bool = False
    """Only the ears selected for the final release (all formats but csv)."""

    @model_validator(mode="after")
    def _options_suit_the_format(self) -> Self:
        if self.format in ("csv", "coco") and (self.aligned or self.classes != "subject"):
            raise ValueError("--aligned and --classes are for the formats imagefolder and webdataset")
        if self.format != "csv" and self.since:
            raise ValueError("--since is for the format csv")
        return self
