"""Reviewers' decisions: a plain CSV in the run that only ever grows. A later line overrides an earlier one."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd

from curate.errors import InputError
from curate.sources.release import SIDES
from curate.sources.spreadsheet import Sheet, guard, read_sheet
from curate.store.lock import locked
from curate.store.run import EARS, IMAGES, Run
from curate.store.schema import BOX

FILE = "decisions.csv"
COLUMNS = ["time", "ear_id", "folder", "file_img", *BOX, "decision", "side", "perceptual_hash"]
_DECISIONS = {"keep": "keep", "reject": "reject", "undo": "undo", "kept": "keep", "rejected": "reject"}


def read(run: Run) -> pd.DataFrame:
    """Every line, oldest first. `decision` and `side` are empty where a line leaves them as they were."""
    data = run.read(FILE) if run.exists(FILE) else ",".join(COLUMNS).encode()
    sheet = read_sheet(data, f"{run}/{FILE}", [COLUMNS])
    table = pd.DataFrame({name: sheet.integers(name) if name in BOX else sheet.text(name, False) for name in COLUMNS})
    sheet.refuse("perceptual_hash", ~table.perceptual_hash.str.fullmatch("[0-9a-f]{64}"), "is not 64 hex digits")
    table = table.assign(decision=sheet.choice("decision", _DECISIONS), side=sheet.choice("side", SIDES))
    return table.reset_index(drop=True)


def record(run: Run, lines: pd.DataFrame) -> None:
    """Add lines, which have every column but `time`. They are on disk when this returns."""
    with locked(run, ".decisions.lock", wait=60):
        lines = lines.assign(time=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"))
        run.write(FILE, as_csv(pd.concat([read(run), lines[COLUMNS]])))


def as_csv(lines: pd.DataFrame) -> bytes:
    guarded = lines.assign(folder=guard(lines.folder), file_img=guard(lines.file_img))
    return guarded.to_csv(index=False, lineterminator="\n").encode("utf-8-sig")


def import_csv(run: Run, path: Path) -> int:
    """Record the decisions in a person's CSV, all or none, and return their number."""
    keys: list[Sequence[str]] = [["ear_id"], ["folder", "file_img", "num_object"]]
    sheet = read_sheet(path, str(path), [[*key, column] for key in keys for column in ("decision", "side")])
    changes = pd.DataFrame({"decision": sheet.choice("decision", _DECISIONS), "side": sheet.choice("side", SIDES)})
    ears = run.frame(EARS, ["ear_id", "folder", "file_img", "num_object", *BOX, "side", "photo"])
    lines = _named_ears(sheet, ears).set_axis(changes.index)
    # An edited release has a side on every line; only those that differ are corrections.
    changes["side"] = changes.side.where((changes.side != lines.side) | (len(sheet.cells.columns) <= 5), "")
    lines = lines.assign(decision=changes.decision, side=changes.side)[(changes != "").any(axis=1)]
    for column in ("decision", "side"):
        said = lines[lines[column] != ""]
        clashes = said.groupby("ear_id")[column].transform("nunique") > 1
        if clashes.any():
            raise InputError(f"{path}, line {clashes.idxmax()}: another line gives this ear a different {column}")
    hashes = run.rows(IMAGES, lines.photo, ["perceptual_hash"]).perceptual_hash
    record(run, lines.assign(perceptual_hash=lines.photo.map(hashes)))
    return len(lines)


def _named_ears(sheet: Sheet, ears: pd.DataFrame) -> pd.DataFrame:
    if "ear_id" in sheet:
        named, problem = (
            pd.DataFrame({"ear_id": sheet.text("ear_id").str.lower()}),
            "is not an ear of this run",
        )
    else:
        named = pd.DataFrame({"folder": sheet.text("folder"), "file_img": sheet.text("file_img")})
        named["num_object"] = sheet.integers("num_object")
        problem = "with this file_img and num_object is not one ear of this run (a spreadsheet may drop leading zeros)"
    key = list(named.columns)
    candidates = ears[ears[key[0]].isin(named[key[0]])].drop_duplicates(key, keep=False)
    found = named.merge(candidates, how="left", on=key)
    sheet.refuse(key[0], found.photo.isna(), problem)
    return found
