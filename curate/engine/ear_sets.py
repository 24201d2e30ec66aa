"""One view of labelled ear crops, from a run or from files, for training and verification."""

import hashlib
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from curate.curation import crops
from curate.curation.align import Alignment
from curate.curation.measure import alignment_of
from curate.engine.deciding import open_run
from curate.engine.people import identities, people
from curate.errors import InputError
from curate.sources import benchmarks
from curate.sources.pixels import UnreadableError, read_pixels
from curate.store import shards
from curate.store.run import EARS, IMAGES, INFO, Run
from curate.store.schema import ALIGNMENT

log = logging.getLogger(__name__)

_NAMED = re.compile(r"([A-Za-z0-9][\w.-]*)=(.+)", re.DOTALL)
_PUBLIC_FACE_SETS = ("lfw", "cfp", "celeba")
_BATCH, _BATCH_PIXELS = 64, 16_000_000


@dataclass
class EarBatch:
    """The lists have an entry for each ear."""

    rows: list[int] = field(default_factory=list)  # in the set's table
    crops: list[np.ndarray] = field(default_factory=list)  # bare
    alignments: list[Alignment | None] = field(default_factory=list)  # as a run stores them
    stored: list[np.ndarray | None] = field(default_factory=list)  # a run's crops with their margins

    @property
    def is_full(self) -> bool:
        return len(self.rows) == _BATCH or sum(crop.shape[0] * crop.shape[1] for crop in self.crops) > _BATCH_PIXELS

    def with_margins(self) -> list[np.ndarray]:
        """An ear from a file has no surroundings, so its margin repeats its edge."""
        return [
            crops.with_margin(crop, (0, 0, crop.shape[1], crop.shape[0])) if stored is None else stored
            for crop, stored in zip(self.crops, self.stored, strict=True)
        ]


@dataclass
class EarSet:
    """`table` has `benchmarks.COLUMNS`, and these.

    - `identity`: a label for the subject that is the same in any set.
    - `person`: the same, but by name where that is known.
    - `picture`: the same for ears from one photo.
    """

    name: str
    origin: str  # the dataset that these ears come from
    table: pd.DataFrame
    run: Run | None = None
    aligner: str | None = None  # the digest of the aligner behind a run's stored alignments
    test_subjects: list[str] = field(default_factory=list)  # of a run
    public_names: list[str] = field(default_factory=list)  # the public face sets that it is named after
    failures: dict[int, str] = field(default_factory=dict)  # by row, filled in while reading

    @property
    def origins(self) -> list[str]:
        return [self.origin, *self.public_names]

    def batches(self) -> Iterator[EarBatch]:
        """A file that cannot be read goes to `failures`."""
        batch = EarBatch()
        for row, crop, alignment, stored in self._crops():
            batch.rows.append(row)
            batch.crops.append(crop)
            batch.alignments.append(alignment)
            batch.stored.append(stored)
            if batch.is_full:
                yield batch
                batch = EarBatch()
        if batch.rows:
            yield batch

    def subset(self, rows: list[int]) -> "EarSet":
        return replace(self, table=self.table.loc[rows], failures={})

    def _crops(self) -> Iterator[tuple[int, np.ndarray, Alignment | None, np.ndarray | None]]:
        if self.run:
            for ear, png in shards.crops(self.run, self.table):
                stored = crops.from_png(png)
                yield ear.Index, crops.bare(stored, ear.height, ear.width), alignment_of(ear), stored
            return
        for row, path in self.table.path.items():
            try:
                yield row, read_pixels(path), None, None
            except UnreadableError as error:
                self.failures[row] = error.status
            except OSError as error:
                self.failures[row] = "missing" if isinstance(error, FileNotFoundError) else "unreadable"


def open_set(spec: str, training: bool, final: bool = False, labelled: bool = True) -> EarSet:
    """`spec` is PATH or NAME=PATH. Training takes its train split and verification its test split, if it has any.

    Unless the ears must be `labelled`, each one that has no subject is its own.
    """
    named = None if Path(spec).exists() else _NAMED.fullmatch(spec)
    name, where = (named[1], named[2]) if named else ("folder", spec)
    if "://" in where or (Path(where).expanduser() / INFO).is_file():
        return _of_run(name, where, "train" if training else "test", final)
    root = Path(where).expanduser().resolve()
    family, table = benchmarks.read_set(name, root, training, labelled)
    origin = family if family != "folder" else _origin(root.as_posix())
    test_subjects = sorted(set(table.subject[table.split == "test"]))
    table = _with_people(_of_split(table, training, where).assign(picture=table.path), origin)
    return EarSet(name, origin, table, test_subjects=test_subjects, public_names=_public_names(name, root.name))


def _of_split(table: pd.DataFrame, training: bool, where: str) -> pd.DataFrame:
    """Where files have splits, training takes all but val and test. Verification takes test, or else val."""
    if table.split.isna().all():
        return table
    if training:
        split, chosen = "train", table[~table.split.isin(["val", "test"])]
    else:
        split = "val" if set(table.split) & {"val", "test"} == {"val"} else "test"
        chosen = table[table.split == split]
    if chosen.empty:
        raise InputError(f"{where} has splits, but no {split} split; to use another, give that split's own folder")
    log.info(f"{where}: taking the {split} split, {len(chosen):,} of {len(table):,} ears")
    return chosen


def _public_names(*names: str) -> list[str]:
    """Their subjects are numbers, or their crops cut anew, so their names are what shows them to be the same sets."""
    words = re.findall("[a-z]+", " ".join(names).lower())
    return [name for name in _PUBLIC_FACE_SETS if name in words]


def _with_people(table: pd.DataFrame, origin: str) -> pd.DataFrame:
    table = table.assign(identity=identities(table.subject, origin))
    return table.assign(person=people(table, names={}))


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
    test_subjects = sorted(set(ears.folder[ears.split == "test"]))
    ears = ears[ears[flag] & (ears.split == split)].sort_values("ear_id", ignore_index=True)
    if ears.empty:
        raise InputError(f"{run} has no {flag} ear in its {split} split; see --test-share of curate build")
    photos = run.frame(IMAGES, ["gender", "content_hash"]).take(ears.photo).set_axis(ears.index)
    origin = "vggface2" if info["source"] == "vggface2" else _origin(info["root"] or info["source"])
    table = ears.assign(
        path=ears.folder + "/" + ears.file_img + "#" + ears.ear_id,
        subject=ears.folder,
        picture=photos.content_hash,
        gender=photos.gender,
        content_hash=photos.content_hash,
        ethnicity=None,
        role=None,
    )
    public_names = _public_names(name, (info["root"] or "").rpartition("/")[2])
    return EarSet(
        name, origin, _with_people(table, origin), run, info["weights"]["aligner"], test_subjects, public_names
    )


def _origin(root: str) -> str:
    return hashlib.sha256(root.encode(errors="surrogateescape")).hexdigest()[:16]
