"""The settings of a review."""

from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from curate.options import Settings


class ReviewSettings(Settings):
    """Check a run's most doubtful ears in the FiftyOne App, or import decisions from a CSV."""

    run: str
    """The run folder or its URL."""
    limit: int = Field(1000, ge=1, le=20_000)
    """How many ears to queue. The other ears of their photos come with them."""
    subject: tuple[str, ...] = ()
    """Queue only this subject's ears. Repeatable."""
    audit: int | None = Field(None, ge=1, le=20_000)
    """Queue this many kept ears at random instead, to measure the share that is correct."""
    import_csv: Path | None = None
    """Record the decisions in this CSV instead of opening the App."""
    port: int = Field(5151, ge=0, le=65535)
    """The App's port on 127.0.0.1; 0 takes a free one."""
    browser: bool = True
    """Open the App in a browser."""
    database_uri: str | None = None
    """A MongoDB to use instead of starting one (default: $FIFTYONE_DATABASE_URI)."""

    @model_validator(mode="after")
    def _an_audit_is_of_the_whole_run(self) -> Self:
        if self.audit and (self.subject or self.import_csv):
            raise ValueError("--audit draws from all the kept ears; leave out --subject and --import-csv")
        return self
