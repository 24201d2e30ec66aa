"""Read and write `released.parquet`, a run's memory of what it has released.

With it, later releases keep each subject in the same split and each ear in the same lists.
"""

import datetime
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import BaseModel

from curate.curation.columns import BOX
from curate.errors import CurateError
from curate.files.names import positions
from curate.runs.run import Run, as_parquet
from curate.runs.settings import Rules

FILE = "released.parquet"
LINES = pa.schema(
    [
        *((name, pa.string()) for name in ("ear_id", "split", "folder", "file_img", "content_hash", "place")),
        *((name, pa.int32()) for name in BOX),
        ("identity_doubtful", pa.bool_()),
    ]
)
_HISTORY = b"history"


class Place(StrEnum):
    """Which lists of a release hold an ear. The members are in order, from the best place to the worst."""

    FINAL = "final"  # the final lists, and the automatic lists too
    AUTOMATIC = "automatic"  # the automatic lists only
    REMOVED = "left"  # none, since a rule has dropped it. Only its subject's split is still remembered


class ReleaseMarks(NamedTuple):
    """What the last release says of some ears. Each field has a flag for each ear."""

    is_released: np.ndarray
    was_final: np.ndarray
    was_doubtful: np.ndarray  # its `identity_doubtful` there
    passed_duplicates: np.ndarray  # it was released with the duplicates rule on
    passed_identity: np.ndarray  # it was released with the identity rule on

    @classmethod
    def never_released(cls, count: int) -> "ReleaseMarks":
        return cls(*(np.zeros(count, bool) for _ in cls._fields))

    def take(self, rows: np.ndarray) -> "ReleaseMarks":
        return ReleaseMarks(*(flags[rows] for flags in self))


class History(BaseModel):
    """What a run remembers of its releases as a whole. It is stored in the Parquet file's metadata."""

    rules: Rules = Rules.model_validate({})  # of the last release
    versions: dict[str, str] = {}  # the digest of each release's lists
    dates: dict[str, datetime.date] = {}  # the day on which each release was first written, by its digest
    last: str | None = None  # the digest of the release whose places the lines give
    forgotten: list[str] = []  # the digests of releases whose places the user has given up
    folds: dict[str, int] = {}  # of the protocol, by subject


@dataclass(frozen=True)
class Released:
    """Everything that a run has released.

    `lines` has a row for each ear that was ever released. An ear that a person has rejected or excluded keeps its
    `place` there. Each build moves the lines to today's names and boxes; `content_hash` says which photo is meant.
    """

    history: History
    lines: pd.DataFrame

    @classmethod
    def read(cls, run: Run) -> Self:
        if not run.exists(FILE):
            return cls(History(), LINES.empty_table().to_pandas())
        try:
            with run.parquet(FILE) as file:
                history = History.model_validate_json(file.schema_arrow.metadata[_HISTORY])
                lines = file.read().to_pandas(self_destruct=True, split_blocks=True)
        except CurateError as error:
            raise CurateError(
                f"{FILE} in {run} is damaged; delete it, and give the last release as --since to the next export"
            ) from error
        if "content_hash" not in lines:  # format 2
            lines["content_hash"] = pd.Series(None, lines.index, dtype="str")
        return cls(history, lines)

    def as_bytes(self) -> bytes:
        return as_parquet(self.lines, LINES.with_metadata({_HISTORY: self.history.model_dump_json()}))

    @property
    def splits(self) -> dict[str, str]:
        """The split of each subject that was ever released, except those whom their source has in several."""
        pairs = self.lines[["folder", "split"]].drop_duplicates()
        return pairs.drop_duplicates("folder", keep=False).set_index("folder").split.to_dict()

    @property
    def subjects(self) -> list[str]:
        """The subjects that still have an ear with a place in the lists."""
        return self.lines.folder[self.lines.place != Place.REMOVED].unique().tolist()

    def marks(self, ears: pd.DataFrame) -> ReleaseMarks:
        """Return what the last release says of each of these ears."""
        lines = positions(ears.ear_id, self.lines.ear_id)

        def of_ears(flags: pd.Series) -> np.ndarray:
            return np.append(flags.to_numpy(bool), False)[lines]  # line -1 gives the appended False

        is_released = of_ears(self.lines.place != Place.REMOVED)
        rules = self.history.rules
        return ReleaseMarks(
            is_released=is_released,
            was_final=of_ears(self.lines.place == Place.FINAL),
            was_doubtful=is_released & of_ears(self.lines.identity_doubtful),
            passed_duplicates=is_released & rules.duplicates,
            passed_identity=is_released & rules.identity,
        )

    def forgotten(self) -> Self:
        """Return a copy without any places or folds. The versions stay, so that none is used twice."""
        given_up: dict[str, object] = {"folds": {}, "last": None, "forgotten": list(self.history.versions.values())}
        return replace(self, history=self.history.model_copy(update=given_up), lines=self.lines[:0])
