"""List a set of crops that lie in files, with the reader that its name or its layout calls for."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from curate.ear_sets import exported
from curate.ear_sets.benchmarks.ami import read_ami
from curate.ear_sets.benchmarks.awe import AWE_SUBJECTS, AWEX_ALL_SUBJECTS, AWEX_SUBJECTS, read_awe, read_awex
from curate.ear_sets.benchmarks.earvn import earvn_part, read_earvn
from curate.ear_sets.benchmarks.iitd import read_iitd
from curate.ear_sets.benchmarks.uerc import find_uerc_2023, read_uerc_2019, read_uerc_2023
from curate.ear_sets.folders import Listed, folder_below, read_folders
from curate.ear_sets.listed_crops import read_manifest
from curate.errors import InputError
from curate.files.location import printable
from curate.files.spreadsheet import ColumnNames
from curate.files.text import counted

COLUMNS = ["path", "subject", "side", "gender", "ethnicity", "role", "split", "session", "box"]
log = logging.getLogger(__name__)


class Counts(NamedTuple):
    images: int
    subjects: int

    def __str__(self) -> str:
        return f"{counted(self.images, 'image')} of {counted(self.subjects, 'subject')}"


PUBLISHED = {
    "awe": [Counts(1000, AWE_SUBJECTS)],
    "awex": [Counts(2200, AWEX_SUBJECTS), Counts(3104, AWEX_ALL_SUBJECTS)],
    "ami": [Counts(700, 100)],
    "earvn": [Counts(28_412, 164)],
    "iitd": [Counts(793, 221)],
    "uerc": [Counts(1800, 180)],
    "uerc-all": [Counts(9500, 3540)],
    "uerc2023": [Counts(248_655, 1310)],
}


def read_set(
    kind: str, root: Path, training: bool = False, labelled: bool = True, columns: ColumnNames | None = None
) -> tuple[str, pd.DataFrame]:
    """Return the set's family, such as awe or folder, and a table with a row for each crop.

    A `kind` that is not a known layout is read as a folder per subject.
    """
    if not root.exists():
        raise InputError(f"{root} does not exist")
    kind = {"iitd-ii": "iitd", "iitd2": "iitd", "earvn1.0": "earvn"}.get(kind.lower(), kind.lower())
    if root.is_file():
        rows = read_manifest(root, labelled, columns or ColumnNames())
    elif public := find_uerc_2023(root, named=kind == "uerc"):
        kind, rows = "uerc2023", read_uerc_2023(public, training)
    elif kind == "uerc-all":
        rows = read_uerc_2019(root, training, with_distractors=True)
    elif kind == "uerc" or (kind not in _READERS and folder_below(root, "test dataset")):
        rows = read_uerc_2019(root, training, with_distractors=kind != "uerc")  # a user's own set may be laid out alike
        kind = "uerc" if kind == "uerc" else "uerc-all"
    else:
        rows = _READERS.get(kind, read_folders)(root)
    table = _as_table(rows)
    if table.empty:
        raise InputError(f"no {kind} images in {root}; docs/verify.md shows the layouts")
    if not root.is_file() and not (training and kind.startswith("uerc")):
        _compare_with_published(kind, root, table)
    table = exported.with_metadata(_sides_from_subjects(table))
    if not labelled and table.subject.nunique() < 2:
        table["subject"] = table.path
    family = kind.removesuffix("-train").removesuffix("-test").removesuffix("-all")
    return family if family in (*_READERS, "uerc", "uerc2023", "wput") else "folder", table


def _as_table(rows: Listed) -> pd.DataFrame:
    """Return the rows as a table.

    A name that is not UTF-8 is written with escapes in `path`. The column `file` has the name that opens it.
    If an image has several boxes, each one's `path` ends with its box.
    """
    listed = list(rows)
    shown = [row | {name: printable(row[name]) for name in ("path", "subject")} for row in listed]
    table = pd.DataFrame(shown, columns=COLUMNS).astype("str")
    return table.assign(
        file=pd.Series([row["path"] for row in listed], dtype=object),
        photo=table.path,
        path=table.path.mask(table.path.duplicated(keep=False), table.path + "#" + table.box),
    )


def _sides_from_subjects(table: pd.DataFrame) -> pd.DataFrame:
    """Split labels such as `ann_left` into a subject and a side, if every label has that form.

    An export with a class per subject and side has `ann_left` and `ann_right`, which are one person.
    """
    parts = table.subject.str.extract(r"(?is)^(?P<subject>.+)_(?P<side>left|right)$")
    if parts.subject.isna().any():
        return table
    return table.assign(subject=parts.subject, side=table.side.fillna(parts.side.str.lower()))


def _compare_with_published(kind: str, root: Path, table: pd.DataFrame) -> None:
    """Warn if a benchmark has other counts of images and subjects than it was published with."""
    found = Counts(len(table), table.subject.nunique())
    if kind in PUBLISHED and found not in PUBLISHED[kind]:
        published = " or ".join(map(str, PUBLISHED[kind]))
        log.warning(f"{root} has {found}, but {kind} was published with {published}; results will not compare")


_READERS: dict[str, Callable[[Path], Listed]] = {
    "awe": read_awe,
    "awex": read_awex,
    "ami": read_ami,
    "iitd": read_iitd,
    "earvn": read_earvn,
    "earvn-train": earvn_part(True),
    "earvn-test": earvn_part(False),
}
