"""Sets of ear crops in their own layouts: AWE, AWEx, AMI, EarVN, UERC, IITD-II, folders and manifests."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from curate.errors import InputError
from curate.sources.labelled import photo_paths
from curate.sources.photos import Source
from curate.sources.pixels import has_photo_suffix
from curate.sources.release import SIDES
from curate.sources.spreadsheet import read_sheet

COLUMNS = ["path", "subject", "side", "gender", "ethnicity", "role"]
AWE_SUBJECTS, AWEX_SUBJECTS = 100, 220
Rows = Iterator[dict[str, Any]]


def read_set(kind: str, root: Path, training: bool = False) -> tuple[str, pd.DataFrame]:
    """The set's family and a row per crop. A name that is not a known layout reads a folder per subject."""
    if not root.exists():
        raise InputError(f"{root} does not exist")
    kind = {"iitd-ii": "iitd", "iitd2": "iitd", "earvn1.0": "earvn"}.get(kind.lower(), kind.lower())
    if root.is_file():
        rows = _manifest(root)
    elif public := _uerc_public(root, named=kind == "uerc"):
        kind, rows = "uerc2023", _uerc_2023(public, training)
    elif kind == "uerc":
        rows = _annotated(_child(root, "train dataset" if training else "test dataset"))
    else:
        rows = _READERS.get(kind, _folder)(root)
    table = pd.DataFrame(list(rows), columns=COLUMNS).astype("str")
    if table.empty:
        raise InputError(f"no {kind} images in {root}; docs/verify.md shows the layouts")
    family = kind.removesuffix("-train").removesuffix("-test")
    return family if family in (*_READERS, "uerc", "uerc2023", "wput") else "folder", table


def _child(root: Path, name: str) -> Path:
    return next((path for path in sorted(root.iterdir()) if path.is_dir() and path.name.lower() == name), root)


def _folder(root: Path) -> Rows:
    for file in Source("folder", str(root)):
        if has_photo_suffix(file.path):
            yield {"path": str(root / file.path), "subject": file.place.folder}


def _annotated(root: Path) -> Rows:
    """A folder per subject, with AWE's `annotations.json` where there is one. Listed but absent files stay listed."""
    present = {Path(row["path"]): row for row in _folder(root)}
    by_lower_case = {str(path).lower(): path for path in present}
    for notes in sorted(root.rglob("annotations.json")):
        try:
            data = json.loads(notes.read_bytes())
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
    for path, match in _named(root, r"(\d+)_\d+", "001_1.bmp"):
        yield {"path": str(path), "subject": match[1], "side": "right"}


def _earvn(root: Path) -> Rows:
    for row in _folder(_child(root, "images")):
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


def _uerc_public(root: Path, named: bool) -> Path | None:
    for folder in (root / "data" / "public", root / "public", root):
        labelled = any((above / "public_annotations.csv").is_file() for above in (folder.parent, folder.parent.parent))
        if folder.is_dir() and folder.name == "public" and (named or labelled or folder.parent.name == "data"):
            return folder
    return None


def _uerc_2023(public: Path, training: bool) -> Rows:
    people: dict[int, dict[str, str]] = {}
    for notes in (above / "public_annotations.csv" for above in (public.parent.parent, public.parent, public)):
        if notes.is_file():
            sheet = read_sheet(notes, str(notes), [("cid", "gender", "ethnicity")])
            labels = pd.DataFrame({name: sheet.text(name, False).replace("", None) for name in ("gender", "ethnicity")})
            people = dict(zip(sheet.integers("cid"), labels.to_dict("records"), strict=True))
    for row in _folder(public):
        if not (training and _is_awe(row["subject"])):
            yield row | people.get(int(row["subject"]) if row["subject"].isdigit() else -1, {})


def _manifest(path: Path) -> Rows:
    sheet = read_sheet(path, str(path), [("path", "subject")])
    table = pd.DataFrame({"path": sheet.text("path").str.replace("\\", "/"), "subject": sheet.text("subject")})
    sheet.refuse("path", table.path.duplicated(), "is listed twice")
    table["path"] = [str(path.parent / name) for name in table.path]
    table["side"] = sheet.choice("side", SIDES)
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
