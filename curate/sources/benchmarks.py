"""Sets of ear crops in their own layouts: AWE, AWEx, AMI, EarVN, UERC, IITD-II, folders and manifests."""

import hashlib
import json
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from curate.errors import InputError
from curate.files.text import read_text
from curate.sources.labelled import photo_paths
from curate.sources.layouts import split_named
from curate.sources.photos import Source
from curate.sources.pixels import has_photo_suffix, is_litter
from curate.sources.release import SIDES
from curate.sources.spreadsheet import read_sheet

COLUMNS = ["path", "subject", "side", "gender", "ethnicity", "role", "split"]
AWE_SUBJECTS, AWEX_SUBJECTS = 100, 220
_SPLITS = {word: split_named(word) or "val" for word in ("train", "training", "val", "validation", "dev", "test")}
_MOST_WRAPPERS = 3
_MOST_FOLDERS_BESIDE = 12  # a level with more is one of subjects, not of wrappers
Rows = Iterator[dict[str, Any]]
log = logging.getLogger(__name__)


class Counts(NamedTuple):
    images: int
    subjects: int

    def __str__(self) -> str:
        return f"{self.images:,} images of {self.subjects:,} subjects"


PUBLISHED = {
    "awe": [Counts(1000, AWE_SUBJECTS)],
    "awex": [Counts(2200, AWEX_SUBJECTS)],
    "ami": [Counts(700, 100)],
    "earvn": [Counts(28_412, 164)],
    "iitd": [Counts(793, 221)],
    "uerc": [Counts(9500, 3540), Counts(1800, 180)],
    "uerc2023": [Counts(248_655, 1310)],
}


def read_set(kind: str, root: Path, training: bool = False, labelled: bool = True) -> tuple[str, pd.DataFrame]:
    """The set's family and a row per crop. A name that is not a known layout reads a folder per subject."""
    if not root.exists():
        raise InputError(f"{root} does not exist")
    kind = {"iitd-ii": "iitd", "iitd2": "iitd", "earvn1.0": "earvn"}.get(kind.lower(), kind.lower())
    if root.is_file():
        rows = _manifest(root, labelled)
    elif public := _uerc_public(root, named=kind == "uerc"):
        kind, rows = "uerc2023", _uerc_2023(public, training)
    elif kind == "uerc" or (kind not in _READERS and _below(root, "test dataset")):
        kind, rows = "uerc", _uerc_2019(root, training)
    else:
        rows = _READERS.get(kind, _folder)(root)
    table = pd.DataFrame(list(rows), columns=COLUMNS).astype("str")
    if table.empty:
        raise InputError(f"no {kind} images in {root}; docs/verify.md shows the layouts")
    if not root.is_file() and not (training and kind.startswith("uerc")):
        _compare_with_published(kind, root, table)
    table = _sides_from_subjects(table)
    if not labelled and table.subject.nunique() < 2:
        table["subject"] = table.path
    family = kind.removesuffix("-train").removesuffix("-test")
    return family if family in (*_READERS, "uerc", "uerc2023", "wput") else "folder", table


def _sides_from_subjects(table: pd.DataFrame) -> pd.DataFrame:
    """An export with a class per subject and side has `ann_left` and `ann_right`, which are one person."""
    parts = table.subject.str.extract(r"(?is)^(?P<subject>.+)_(?P<side>left|right)$")
    if parts.subject.isna().any():
        return table
    return table.assign(subject=parts.subject, side=table.side.fillna(parts.side.str.lower()))


def _compare_with_published(kind: str, root: Path, table: pd.DataFrame) -> None:
    found = Counts(len(table), table.subject.nunique())
    if kind in PUBLISHED and found not in PUBLISHED[kind]:
        published = " or ".join(map(str, PUBLISHED[kind]))
        log.warning(f"{root} has {found}, but {kind} was published with {published}; results will not compare")


def _below(root: Path, name: str) -> Path | None:
    """The one folder of this name, in any letter case, inside whatever wrappers a download came in."""
    level = [root]
    for _ in range(_MOST_WRAPPERS + 1):
        level = [path for folder in level for path in sorted(folder.iterdir()) if _is_folder(path)]
        found = [path for path in level if re.sub(r"[\s_-]+", " ", path.name.lower()) == name]
        if found or len(level) > _MOST_FOLDERS_BESIDE:
            return found[0] if len(found) == 1 else None
    return None


def _is_folder(path: Path) -> bool:
    return not is_litter(path.name) and path.is_dir() and os.access(path, os.R_OK | os.X_OK)


def _folder(root: Path) -> Rows:
    for file in Source("folder", str(root)):
        if has_photo_suffix(file.path):
            yield {"path": str(root / file.path), "subject": file.place.folder, "split": file.place.split}


def _annotated(root: Path) -> Rows:
    """A folder per subject, with AWE's `annotations.json` where there is one. Listed but absent files stay listed."""
    present = {Path(row["path"]): row for row in _folder(root)}
    by_lower_case = {str(path).lower(): path for path in present}
    for notes in sorted(root.rglob("annotations.json")):
        try:
            data = json.loads(read_text(notes, str(notes)))
            person = {name: str(data[name]) for name in ("gender", "ethnicity") if data.get(name) is not None}
            for entry in data["data"].values():
                path = notes.parent / entry["file"]
                path = by_lower_case.get(str(path).lower(), path)
                side = SIDES.get(str(entry.get("d")).lower())
                present[path] = {"path": str(path), "subject": notes.parent.name, "side": side} | person
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{notes} is not an AWE annotation file: {error!r}") from error
    yield from (present[path] for path in sorted(present))


def _awex(root: Path) -> Rows:
    """The added subjects only, if the folder holds AWE's too."""
    rows = list(_annotated(root))
    whole = len({row["subject"] for row in rows}) > AWEX_SUBJECTS
    yield from (row for row in rows if not (whole and _is_awe(row["subject"])))


def _is_awe(subject: str) -> bool:
    return subject.isdigit() and int(subject) <= AWE_SUBJECTS


def _named(root: Path, pattern: str, example: str) -> Iterator[tuple[Path, re.Match[str]]]:
    for path in photo_paths(root):
        match = re.fullmatch(pattern, path.stem.lower())
        if match is None:
            raise InputError(f"{path} is not named like {example}; take it out, or use a manifest")
        yield path, match


def _ami(root: Path) -> Rows:
    for path, match in _named(root, r"(\d+)_([a-z]+)_ear", "000_back_ear.jpg"):
        yield {"path": str(path), "subject": match[1], "side": "left" if match[2] == "back" else "right"}


def _iitd(root: Path) -> Rows:
    """The download holds two other sets beside IITD-II, under the same numbers."""
    photos = list(_named(root, r"(\d+)_\d+", "001_1.bmp"))
    if _names_repeat(path for path, _ in photos):
        photos = [(path, match) for path, match in photos if path.parent.name == "221"]
        if not photos or _names_repeat(path for path, _ in photos):
            raise InputError(f"{root} holds several sets under the same names; give IITD-II's, processed/221")
    for path, match in photos:
        yield {"path": str(path), "subject": match[1], "side": "right"}


def _names_repeat(paths: Iterable[Path]) -> bool:
    return pd.Index([path.stem.lower() for path in paths]).has_duplicates


def _earvn(root: Path) -> Rows:
    for row in _folder(_below(root, "images") or root):
        number = row["subject"].partition(".")[0]  # the rest is the person's name
        if not number.isdigit():
            raise InputError(f"{row['path']} is not in a folder named like 001.Name")
        yield row | {"subject": number, "gender": "m" if int(number) <= 98 else "f"}


def _earvn_part(train: bool) -> Callable[[Path], Rows]:
    """The VGGFace-Ear paper's 60/40 split of each subject's images; which image goes where is our own draw."""

    def read(root: Path) -> Rows:
        table = pd.DataFrame(list(_earvn(root)), columns=["path", "subject", "gender"])
        draw = table.path.map(lambda path: hashlib.sha256(Path(path).name.encode()).hexdigest())
        share = draw.groupby(table.subject).rank(pct=True)
        yield from table[(share <= 0.6) == train].to_dict("records")

    return read


def _uerc_2019(root: Path, training: bool) -> Rows:
    """UERC 2017 has the same layout. `root` may also be one part itself."""
    wanted, other = ("train dataset", "test dataset") if training else ("test dataset", "train dataset")
    part = _below(root, wanted)
    if part is None and _below(root, other):
        raise InputError(f"{root} has UERC's {other}, but not its {wanted}")
    return _annotated(part or root)


def _uerc_public(root: Path, named: bool) -> Path | None:
    """UERC 2023's folder of images, if this is that set."""
    public = root if root.name == "public" else _below(root, "public")
    if public and (named or public.parent.name == "data" or _uerc_labels_file(public)):
        return public
    return None


def _uerc_labels_file(public: Path) -> Path | None:
    places = (folder / "public_annotations.csv" for folder in (public, public.parent, public.parent.parent))
    return next((path for path in places if path.is_file()), None)


def _uerc_2023(public: Path, training: bool) -> Rows:
    labels = _uerc_labels(_uerc_labels_file(public))
    for row in _folder(public):
        if not (training and _is_awe(row["subject"])):
            yield row | labels.get(row["subject"].lstrip("0"), {})


def _uerc_labels(path: Path | None) -> dict[str, dict[str, Any]]:
    """Gender and ethnicity by subject. They only divide results into groups, so the set can do without them."""
    if path is None:
        return {}
    try:
        sheet = read_sheet(path, str(path), [("cid",)])
        subjects = sheet.integers("cid").astype("str")
    except InputError as error:
        log.warning(f"going on without gender and ethnicity: {error}")
        return {}
    labels = {name: sheet.text(name, False).replace("", None) for name in ("gender", "ethnicity") if name in sheet}
    return dict(zip(subjects, pd.DataFrame(labels, subjects.index).to_dict("index").values(), strict=True))


def _manifest(path: Path, labelled: bool) -> Rows:
    sheet = read_sheet(path, str(path), [("path", "subject") if labelled else ("path",)])
    table = pd.DataFrame({"path": sheet.text("path").str.replace("\\", "/")})
    subjects = sheet.text("subject", required=labelled) if "subject" in sheet else table.path
    table["subject"] = subjects.where(subjects != "", table.path)
    sheet.refuse("path", table.path.duplicated(), "is listed twice")
    table["path"] = [str(path.parent / name) for name in table.path]
    table["side"] = sheet.choice("side", SIDES)
    table["split"] = sheet.choice("split", _SPLITS)
    table["role"] = sheet.choice("role", {"gallery": "gallery", "probe": "probe"})
    if (table.role != "").any():
        sheet.refuse("role", table.role == "", "is empty, though other lines have one")
    for name in ("gender", "ethnicity"):
        if name in sheet:
            table[name] = sheet.text(name, required=False).str.lower()
    yield from table.replace("", None).to_dict("records")


_READERS: dict[str, Callable[[Path], Rows]] = {
    "awe": _annotated,
    "awex": _awex,
    "ami": _ami,
    "iitd": _iitd,
    "earvn": _earvn,
    "earvn-train": _earvn_part(True),
    "earvn-test": _earvn_part(False),
}
