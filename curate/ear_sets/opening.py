"""From what a user names, a run or a folder, to its set of ears."""

import hashlib
import logging
import re
from pathlib import Path

import pandas as pd

from curate.curation.columns import ALIGNMENT
from curate.ear_sets import reading
from curate.ear_sets.ear_set import EarSet
from curate.ear_sets.people import identities, people
from curate.errors import InputError
from curate.runs.run import EARS, IMAGES, INFO
from curate.runs.verdicts import open_run

log = logging.getLogger(__name__)

_NAMED = re.compile(r"([A-Za-z0-9][\w.-]*)=(.+)", re.DOTALL)
_PUBLIC_FACE_SETS = ("lfw", "cfp", "celeba")


def open_set(spec: str, training: bool, final: bool = False, labelled: bool = True) -> EarSet:
    """`spec` is PATH or NAME=PATH. Training takes its train split and verification its test split, if it has any.

    Unless the ears must be `labelled`, each one that has no subject is its own.
    """
    named = None if Path(spec).exists() else _NAMED.fullmatch(spec)
    name, where = (named[1], named[2]) if named else ("folder", spec)
    if "://" in where or (Path(where).expanduser() / INFO).is_file():
        return _of_run(name, where, "train" if training else "test", final)
    root = Path(where).expanduser().resolve()
    family, table = reading.read_set(name, root, training, labelled)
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
