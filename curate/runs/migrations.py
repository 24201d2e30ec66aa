"""Read the files of earlier versions of earcurate, by working out what they did not store from what they did.

This happens on reading, and no file is rewritten. Format 1 is that of 0.1.0, and format 2 that of 0.2.0.
`tests/format_1` and `tests/format_2` hold examples of their files. `curate.cleaning.catalogue.loading` makes the
catalogue that both lack.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from curate.curation.columns import HEAD
from curate.options import validate
from curate.runs.record import DecidedRecord, RecordedLayout, RunRecord
from curate.runs.settings import Rules
from curate.sources import archives

# A run keeps its rules. These came after format 1, so they are off in it.
_RULES_OF_FORMAT_1 = {"identity": False, "min_train_photos": 1, "min_test_photos": 1}
_FIRST_FORMAT_WITH_YAW = 3
_RULES_BEFORE_YAW = {"spread_views": False}
# The columns that an earlier format lacks, and what they read as there.
_LATER_COLUMNS = {
    **dict.fromkeys(["quality", "identity_score", "failed", "same_as", "faces", *HEAD, "yaw", "session"]),
    "identity_doubtful": False,
    "released_elsewhere": False,
}


def upgraded_record(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the content of a `run.json` as today's release reads it."""
    if stored["format_version"] < _FIRST_FORMAT_WITH_YAW:
        stored = stored | {"rules": stored["rules"] | _RULES_BEFORE_YAW}
    if stored["format_version"] == 1:
        return stored | {"rules": stored["rules"] | _RULES_OF_FORMAT_1}
    # 0.2.0 gave its version as 0.1.0. Only 0.2.0 recorded the models' folders.
    if stored["versions"].get("earcurate") == "0.1.0" and stored.get("model_folders") is not None:
        return stored | {"versions": stored["versions"] | {"earcurate": "0.2.0"}}
    return stored


def with_later_columns(table: pa.Table, today: pa.Schema, columns: Sequence[str] | None) -> pa.Table:
    """Return these columns of a table, or all of today's, whichever format it was written in."""
    wanted = today.names if columns is None else list(columns)
    for name in (_LATER_COLUMNS.keys() & wanted) - set(table.column_names):
        value = pa.scalar(_LATER_COLUMNS[name], today.field(name).type)
        table = table.append_column(name, pa.repeat(value, len(table)))
    return table.select(wanted)


def layout_of_format_1(record: RunRecord, photo: pd.Series) -> RecordedLayout:
    """Return how a run read its tree of folders, which any row of its photos' table shows."""
    if record.source != "folder" or record.as_released or not record.root:
        return RecordedLayout()
    above = photo.path.removesuffix(photo.file_img).split("/")[:-1]
    if above[-1:] == [photo.folder]:
        above = above[: -1 if pd.isna(photo.source_split) else -2]
    root_name = record.root.rpartition("/")[2]
    return RecordedLayout(wrappers=tuple(above), loose_subject=archives.stem(root_name) or root_name)


def keeps_conflicts(record: DecidedRecord) -> bool:
    """Return whether a run of format 1 has kept pictures under two subjects or splits, and so needs new verdicts."""
    funnel = record.funnel
    return bool(funnel["copies_elsewhere"]) and "conflict" not in funnel["dropped"] and not record.as_released


class CardOfFormat1(NamedTuple):
    """What the dataset card of a release of format 1 says. Such a release has no `release.json`."""

    source: str
    aligner: str | None  # its digest
    rules: Rules

    @classmethod
    def parse(cls, card: str) -> "CardOfFormat1":
        """Return the source, aligner and rules that the card's Markdown states."""
        source = re.search(r"--source (\w+)", card)
        aligner = re.search(r"aligner \(SHA-256\) \| `(\w+)`", card)
        table_rows = re.findall(r"(?m)^\| (\w+) \| (\S+) \|", card)
        stated_rules = {name: value for name, value in table_rows if name in Rules.model_fields}
        return cls(
            source=source[1] if source else "folder",
            aligner=aligner[1] if aligner else None,
            rules=validate(Rules, stated_rules | _RULES_OF_FORMAT_1),
        )
