"""The options of `curate export` that apply only to a release.

`since`, `version` and `replace` say how the release follows earlier ones. The others are the facts for its dataset card
and its citation. Each field is a command-line option and a key of a recipe (a TOML file of options), and its docstring
is its `--help` text.
"""

import datetime
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator, model_validator

from curate.options import Settings


class ReleaseSettings(Settings):
    since: Path | None = None
    """An earlier release: list the changes since it, and keep its subjects and ears in their splits and lists."""
    version: str | None = Field(None, pattern=r"^\w[\w.+-]*$")
    """The release's version (default: that of the same ears, else the next whole number)."""
    replace: bool = False
    """Allow other content to replace the release in --out, or an earlier release with this --version."""
    title: str = Field("Ear annotations", min_length=1)
    """The release's title, for its dataset card and its citation."""
    authors: tuple[str, ...] = ()
    """An author, as "Family, Given", or a group's name. Repeatable."""
    licence: str | None = None
    """The annotations' licence: an SPDX identifier such as CC-BY-NC-4.0, a URL, or your own words."""
    source: str | None = None
    """Where the photos come from, as you would cite it."""
    url: str | None = Field(None, pattern=r"^https?://\S+$")
    """Where the release will be found."""
    software_url: str | None = Field(None, pattern=r"^https?://\S+$")
    """Where the release's readers can get earcurate, which they need to cut the crops."""
    doi: str | None = Field(None, pattern=r"^10\.\d{4,9}(\.\d+)?/[A-Za-z0-9:/_;.()\[\]\\-]+$")
    """The release's DOI."""
    date: datetime.date | None = None
    """The release's date of publication, such as 2025-01-31."""

    @model_validator(mode="before")
    @classmethod
    def _accept_american_spelling(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Accept `license` for `licence`."""
        return {"licence" if name == "license" else name: value for name, value in values.items()}

    @field_validator("version", mode="before")
    @classmethod
    def _whole_number_as_text(cls, version: Any) -> Any:
        """Accept `version = 2` in a recipe. A version such as 1.10 needs quotes, or TOML would read it as 1.1."""
        return str(version) if isinstance(version, int) else version

    @field_validator("doi", mode="before")
    @classmethod
    def _without_doi_org(cls, doi: Any) -> Any:
        """Accept a DOI that is written as a link, by removing "https://doi.org/"."""
        return doi.rpartition("doi.org/")[2] if isinstance(doi, str) else doi
