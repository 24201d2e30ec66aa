"""One view of labelled ear crops, from a run or from files, for training and verification."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from curate.curation.align import Alignment
from curate.curation.measure import alignment_of
from curate.engine.deciding import open_run
from curate.engine.ear_crops import ear_pixels
from curate.errors import InputError
from curate.sources import benchmarks
from curate.sources.pixels import UnreadableError, read_pixels
from curate.store import shards
from curate.store.run import EARS, IMAGES, INFO, Run
from curate.store.schema import ALIGNMENT

_NAMED = re.compile(r"([A-Za-z0-9][\w.-]*)=(.+)", re.DOTALL)
_BATCH, _BATCH_PIXELS = 64, 16_000_000


@dataclass
class EarSet:
    """`table` has `benchmarks.COLUMNS`, and `identity`: a name for the subject that is the same in any set."""

    name: str
    origin: str  # the dataset that these ears come from
    table: pd.DataFrame
    run: Run | None = None
    aligner: str | None = None  # the digest of the aligner behind a run's stored alignments
    failures: dict[int, str] = field(default_factory=dict)  # by row, filled in while reading

    def batches(self) -> Iterator[tuple[list[int], list[np.ndarray], list[Alignment | None]]]:
        """Rows, their bare crops and any stored alignments. A file that cannot be read goes to `failures`."""
        rows, crops, alignments, pixels = [], [], [], 0
        for row, crop, alignment in self._crops():
            rows.append(row)
            crops.append(crop)
            alignments.append(alignment)
            pixels += crop.shape[0] * crop.shape[1]
            if len(rows) == _BATCH or pixels > _BATCH_PIXELS:
                yield rows, crops, alignments
                rows, crops, alignments, pixels = [], [], [], 0
        if rows:
            yield rows, crops, alignments

    def subset(self, rows: list[int]) -> "EarSet":
        return EarSet(self.name, self.origin, self.table.loc[rows], self.run, self.aligner)

    def _crops(self) -> Iterator[tuple[int, np.ndarray, Alignment | None]]:
        if self.run:
            for ear, png in shards.crops(self.run, self.table):
                yield ear.Index, ear_pixels(ear, png, aligned=False), alignment_of(ear)
            return
        for row, path in self.table.path.items():
            try:
                yield row, read_pixels(path), None
            except UnreadableError as error:
                self.failures[row] = error.status
            except OSError as error:
                self.failures[row] = "missing" if isinstance(error, FileNotFoundError) else "unreadable"


def open_set(spec: str, training: bool, final: bool = False) -> EarSet:
    """`spec` is PATH or NAME=PATH. Of a run, training takes the train split and verification the test split."""
    named = None if Path(spec).exists() else _NAMED.fullmatch(spec)
    name, where = (named[1], named[2]) if named else ("folder", spec)
    if "://" in where or (Path(where).expanduser() / INFO).is_file():
        return _of_run(name, where, "train" if training else "test", final)
    root = Path(where).expanduser().resolve()
    family, table = benchmarks.read_set(name, root, training)
    origin = family if family != "folder" else _origin(root.as_posix())
    return EarSet(name, origin, table.assign(identity=_identities(table.subject, origin)))


def _of_run(name: str, where: str, split: str, final: bool) -> EarSet:
    run = open_run(where)
    info = run.info()
    if final and info["selection"]["problem"]:
        raise InputError(f"{run} has no final release: {info['selection']['problem']}")
    flag = "selected" if final else "kept"
    columns = [
        "ear_id",
        "shard",
        "photo",
        "split",
        "folder",
        "file_img",
        "side",
        "x",
        "y",
        "height",
        "width",
        *ALIGNMENT,
    ]
    ears = run.frame(EARS, [*columns, flag])
    ears = ears[ears[flag] & (ears.split == split)].sort_values("ear_id", ignore_index=True)
    if ears.empty:
        raise InputError(f"{run} has no {flag} ear in its {split} split; see --test-share of curate build")
    photos = run.frame(IMAGES, ["gender", "content_hash"]).take(ears.photo).set_axis(ears.index)
    origin = "vggface2" if info["source"] == "vggface2" else _origin(info["root"] or info["source"])
    table = ears.assign(
        path=ears.folder + "/" + ears.file_img + "#" + ears.ear_id,
        subject=ears.folder,
        identity=_identities(ears.folder, origin),
        gender=photos.gender,
        content_hash=photos.content_hash,
        ethnicity=None,
        role=None,
    )
    return EarSet(name, origin, table, run, info["weights"]["aligner"])


def _origin(root: str) -> str:
    return hashlib.sha256(root.encode(errors="surrogateescape")).hexdigest()[:16]


def _identities(subjects: pd.Series, origin: str) -> pd.Series:
    """VGGFace2 ids and people's full names mean the same anywhere. Other labels do only within their dataset."""

    def identity(subject: str) -> str:
        if match := re.fullmatch(r"(n\d{6})(_left|_right)?", subject.lower()):
            return f"vggface2/{match[1]}"
        if subject.isdigit() and origin in ("awe", "awex", "uerc2023") and int(subject) <= benchmarks.AWE_SUBJECTS:
            return f"awe/{int(subject)}"
        words = re.split(r"[\s_]+", subject.casefold())
        is_name = len(words) > 1 and all(word.isalpha() and len(word) > 1 for word in words)
        return f"name/{' '.join(words)}" if is_name else f"{origin}/{subject}"

    return subjects.map({subject: identity(subject) for subject in subjects.unique()})
