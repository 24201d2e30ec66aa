"""Open the set of ears that a user names: a run, a folder or a manifest."""

import hashlib
import logging
import os
import re
from pathlib import Path
from typing import Literal, get_args

import pandas as pd

from curate.cleaning.opening import open_run
from curate.curation.columns import ALIGNMENT
from curate.ear_sets import reading
from curate.ear_sets.ear_set import EarSet
from curate.ear_sets.people import identities, people
from curate.errors import InputError
from curate.files.spreadsheet import ColumnNames
from curate.files.text import counted
from curate.inference.quality import shipped_digest
from curate.runs.record import RunRecord
from curate.runs.run import EARS, IMAGES, INFO
from curate.sources.photos import Source

log = logging.getLogger(__name__)

Split = Literal["train", "val", "test", "all"]
_EAR_COLUMNS = [
    *("ear_id", "shard", "photo", "split", "folder", "same_as", "file_img"),
    *("side", "x", "y", "height", "width", "quality", "yaw", "session", *ALIGNMENT),
]
_NAMED = re.compile(r"([^\W_][\w .+()-]*)=(.+)", re.DOTALL)
_PUBLIC_FACE_SETS = ("lfw", "cfp", "celeba")


def open_set(
    spec: str, split: Split, final: bool = False, labelled: bool = True, columns: ColumnNames | None = None
) -> EarSet:
    """Return one split of the set that `spec` names, as PATH or NAME=PATH. A set without splits is taken whole.

    Unless the ears must be `labelled`, an ear without a subject is its own subject.
    """
    if split not in get_args(Split):
        raise InputError(f"the split is one of {', '.join(get_args(Split))}, not {split!r}")
    given, where = name_and_place(spec)
    name = given or "folder"
    if "://" in where or (Path(where).expanduser() / INFO).is_file():
        return _of_run(name, where, split, final)
    root = Path(where).expanduser().resolve()
    if (root / "automatic").is_dir() and (root / "SHA256SUMS").is_file():
        raise InputError(f"{where} is a release, which holds no pixels; rebuild it with the command in its README.md")
    family, table = reading.read_set(name, root, training=split == "train", labelled=labelled, columns=columns)
    if root.is_file() and not any(map(os.path.exists, table.file)):
        raise InputError(
            f"none of the images in {where} exists, such as {table.path.iloc[0]}; its paths lead from its own folder, "
            "so move it there or write whole paths"
        )
    if family == "uerc" and split == "all":
        parts = [reading.read_set("uerc-all", root, training, labelled)[1] for training in (True, False)]
        table = pd.concat(parts).drop_duplicates("path", ignore_index=True)
    elif family == "uerc" and split == "val":
        raise InputError(f"{where} is UERC, which has no val split")
    origin = family if family != "folder" else _origin(root.as_posix())
    test_subjects = _only_in_test(table.subject, table.split)
    table = with_people(_of_split(table, split, where).assign(picture=table.photo), origin)
    ears = EarSet(name, origin, table, None, _aligner(table), test_subjects, public_sets(name, root.name), root)
    if family == "folder" and root.is_dir() and "aligner" not in table:
        ears.unused_tables = Source("folder", str(root)).unused_tables()
    return ears


def name_and_place(spec: str) -> tuple[str | None, str]:
    """Split NAME=PATH into its name and its path. The name is None for a plain path."""
    named = None if Path(spec).exists() else _NAMED.fullmatch(spec)
    return (named[1], named[2]) if named else (None, spec)


def origin_of(record: RunRecord) -> str:
    """Return the id of the dataset that a run's photos come from."""
    return origin_of_photos(record.source, record.root)


def origin_of_photos(source: str, root: str | None) -> str:
    """Return the id of a dataset of photos: vggface2, or else a hash of where the photos are."""
    return "vggface2" if source == "vggface2" else _origin(root or source)


def _aligner(table: pd.DataFrame) -> str | None:
    """Return the digest of the aligner behind an export's crops, if they all have the same one."""
    digests = table.aligner.dropna().unique() if "aligner" in table else []
    return digests[0] if len(digests) == 1 else None


def _only_in_test(subjects: pd.Series, splits: pd.Series) -> list[str]:
    """Return the subjects that are in the test split and not in the train split.

    A source may put a subject's photos into both splits on purpose.
    """
    return sorted(set(subjects[splits == "test"].unique()) - set(subjects[splits == "train"].unique()))


def _of_split(table: pd.DataFrame, split: Split, where: str) -> pd.DataFrame:
    """Return the rows of one split.

    Files outside any split count as train. Where there is no test split, val stands in for it.
    """
    if split == "all" or table.split.isna().all():
        return table
    splits = table.split.fillna("train")
    if split == "test" and set(splits) & {"val", "test"} == {"val"}:
        split = "val"
    chosen = table[splits == split]
    if chosen.empty:
        raise InputError(f"{where} has splits, but no {split} split; to use another, give that split's own folder")
    log.info(f"{where}: taking the {split} split, {len(chosen):,} of {counted(len(table), 'ear')}")
    return chosen


def public_sets(*names: str) -> list[str]:
    """Return the public face sets, such as lfw, that these names mention.

    Their subjects may be numbers and their crops cut anew, so only a set's name shows that it is one of them.
    """
    words = re.findall("[a-z]+", " ".join(names).lower())
    return [name for name in _PUBLIC_FACE_SETS if name in words]


def with_people(table: pd.DataFrame, origin: str) -> pd.DataFrame:
    """Return the table with the columns `identity` and `person`."""
    table = table.assign(identity=identities(table.subject, origin))
    return table.assign(person=people(table, names={}))


def _of_run(name: str, where: str, split: Split, final: bool) -> EarSet:
    """Return a run's kept ears of one split; with `final`, only those of its final release."""
    run = open_run(where)
    record = run.decided()
    if final and record.selection["problem"]:
        raise InputError(f"{run} has no final release: {record.selection['problem']}")
    flag = "selected" if final else "kept"
    ears = run.frame(EARS, [*_EAR_COLUMNS, flag])
    ears["subject"] = ears.same_as.fillna(ears.folder)
    test_subjects = _only_in_test(ears.subject, ears.split)
    ears = ears[ears[flag] & ((ears.split == split) | (split == "all"))].sort_values("ear_id", ignore_index=True)
    if ears.empty:
        raise InputError(f"{run} has no {flag} ear in its {split} split; see build's --test-share or verify's --split")
    photos = run.frame(IMAGES, ["gender", "content_hash"]).take(ears.photo).set_axis(ears.index)
    origin = origin_of(record)
    table = ears.assign(
        path=ears.folder + "/" + ears.file_img + "#" + ears.ear_id,
        picture=photos.content_hash,
        gender=photos.gender,
        content_hash=photos.content_hash,
        ethnicity=ears.folder.map(run.attributes().get("ethnicity", {})),
        role=None,
        box=None,
    )
    public_names = public_sets(name, (record.root or "").rpartition("/")[2])
    return EarSet(
        name,
        origin,
        with_people(table, origin),
        run,
        record.weights["aligner"],
        test_subjects,
        public_names,
        has_stored_quality=record.embedder == shipped_digest(),
    )


def _origin(root: str) -> str:
    return hashlib.sha256(root.encode(errors="surrogateescape")).hexdigest()[:16]
