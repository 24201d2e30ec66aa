"""Open a release that is on a disk, and define its `release.json`.

A later export (`--since`) and `curate verify` both need to read a release back. `ReleaseFolder` gives them its ears and
folds. `ReleaseInfo` is the content of `release.json`: the version, a digest that identifies the lists, and how each run
read its photos.

The lists are `automatic/SPLIT.csv`, with every ear that passed the rules, and `final/SPLIT.csv`, with the selected
ears. An ear's *place* is `final` if it is in both, and otherwise `automatic`.
"""

import hashlib
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pandas as pd
from pydantic import BaseModel, ValidationError

from curate.errors import InputError
from curate.exports.contents import RunPart
from curate.files.names import positions
from curate.files.spreadsheet import read_sheet
from curate.files.text import read_text
from curate.releases import changes, protocol
from curate.releases.reading_lists import read_list
from curate.releases.writing_lists import read_as_written
from curate.runs.migrations import CardOfFormat1
from curate.runs.released import Place
from curate.runs.schema import FORMAT_VERSION
from curate.runs.settings import Rules
from curate.sources.manifest import is_manifest

INFO = "release.json"
CARD = "README.md"
CHECKSUMS = "SHA256SUMS"


class ReleasedRun(BaseModel):
    """One run of a release: how to read a copy of its photos, and which aligner and rules it used."""

    name: str = ""  # empty unless the release has several runs
    source: str
    subject_pattern: str | None = None
    from_manifest: bool = False
    aligner: str | None  # the digest of its weights
    rules: Rules

    @classmethod
    def of(cls, part: RunPart) -> Self:
        """Return the description of the run behind one part of a release."""
        record = part.record
        return cls(
            name=part.name,
            source=record.source,
            subject_pattern=record.subject_pattern,
            from_manifest=is_manifest(record.root or ""),
            aligner=record.weights["aligner"],
            rules=record.rules,
        )

    @property
    def root(self) -> str:
        """The placeholder for the reader's own photos in the dataset card's commands, such as PHOTOS."""
        suffix = f"-{self.name}" if self.name else ""
        return f"MANIFEST{suffix}.csv" if self.from_manifest else f"PHOTOS{suffix}"

    def rebuild_command(self, lists: Iterable[str]) -> str:
        """Return the shell command that cuts this run's crops from the reader's photos, for these `lists`."""
        words = ["curate", "build", "--source", self.source, "--root", self.root]
        if self.subject_pattern:
            words += ["--subject-pattern", self.subject_pattern]
        if self.name:
            words += ["--released-run", self.name]
        for path in lists:
            words += ["--annotations", path]
        return shlex.join([*words, "--out", f"RUN-{self.name}" if self.name else "RUN"])


class ReleaseInfo(BaseModel):
    """The content of `release.json`."""

    format_version: int = FORMAT_VERSION
    version: str
    digest: str  # of its lists of ears
    runs: list[ReleasedRun]


def is_release(folder: Path) -> bool:
    return (folder / Place.AUTOMATIC).is_dir() and any((folder / name).is_file() for name in (INFO, CHECKSUMS))


def checksum(path: Path) -> str:
    """Return the SHA-256 of a file, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def lists_in(folder: Path, place: Place) -> list[Path]:
    """Return the paths of a release's automatic lists or of its final lists, one for each split that it has."""
    paths = (folder / place / f"{split}.csv" for split in ("train", "val", "test"))
    return [path for path in paths if path.is_file()]


def digest_of_lists(folder: Path) -> str:
    """Return one SHA-256 of the names and content of all of a release's lists of ears."""
    paths = [*lists_in(folder, Place.AUTOMATIC), *lists_in(folder, Place.FINAL)]
    named = [(path.relative_to(folder).as_posix(), checksum(path)) for path in paths]
    return hashlib.sha256(repr(named).encode()).hexdigest()


@dataclass(frozen=True)
class ReleaseFolder:
    """A release on a disk, with the content of its `release.json`."""

    path: Path
    info: ReleaseInfo

    @classmethod
    def open(cls, given: Path) -> Self:
        """Open the release in the folder `given`, or raise `InputError` if it holds none or a damaged one."""
        path = given.expanduser().resolve()
        if not is_release(path):
            raise InputError(f"{given} is not a release; give the folder that has automatic/ and {CHECKSUMS}")
        if not (path / INFO).is_file():
            return cls(path, _info_from_card(path))
        try:
            info = ReleaseInfo.model_validate_json(read_text(path / INFO, str(path / INFO)))
        except ValidationError as error:
            raise InputError(f"{path / INFO} is damaged, or was written by a newer earcurate") from error
        return cls(path, info)

    def ears(self) -> pd.DataFrame:
        """Return every ear of the release, with its `place`.

        Lists that still match their digest are read by a fast reader. Any others are checked value by value.
        """
        paths = lists_in(self.path, Place.AUTOMATIC)
        if not paths:
            raise InputError(f"{self.path} lacks its lists of ears")
        is_as_written = self.info.format_version > 1 and digest_of_lists(self.path) == self.info.digest
        read = read_as_written if is_as_written else read_list
        ears = pd.concat(map(read, paths), ignore_index=True)
        ears["place"] = Place.AUTOMATIC.value
        for path in lists_in(self.path, Place.FINAL):
            ears.loc[positions(ears.ear_id, read(path).ear_id) >= 0, "place"] = Place.FINAL.value
        return ears

    def gone_ear_ids(self) -> pd.Series:
        """Return the ids that the release's list of changes gives as `gone`."""
        path = self.path / changes.FILE
        if not path.is_file():
            return pd.Series([], dtype="str")
        sheet = read_sheet(path, str(path), [("ear_id", "detail")])
        return sheet.text("ear_id")[sheet.text("detail", required=False) == changes.GONE]

    def folds(self) -> dict[str, int]:
        """Return each subject's fold in the protocol. The result is empty if the release has no protocol."""
        path = self.path / protocol.FOLDER / protocol.FOLDS
        if not path.is_file():
            return {}
        sheet = read_sheet(path, str(path), [("subject", "fold")])
        return dict(zip(sheet.text("subject"), sheet.integers("fold").tolist(), strict=True))


def _info_from_card(path: Path) -> ReleaseInfo:
    """Return the `ReleaseInfo` of a release of format 1, which has a dataset card but no `release.json`."""
    card = CardOfFormat1.parse(read_text(path / CARD, str(path / CARD)))
    run = ReleasedRun(source=card.source, aligner=card.aligner, rules=card.rules)
    return ReleaseInfo(format_version=1, version="1", digest=digest_of_lists(path), runs=[run])
