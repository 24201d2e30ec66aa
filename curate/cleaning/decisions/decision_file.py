"""Read and write `decisions.csv`, the run's log of reviewers' decisions.

No line is ever removed, and a line with a later `time` overrides an earlier one. People may open, sort and save the
file in a spreadsheet, so every line gets a distinct time, and the order of the rows does not matter.
"""

from contextlib import AbstractContextManager

import numpy as np
import pandas as pd

from curate.curation.columns import BOX, SIDES
from curate.files import spreadsheet
from curate.files.spreadsheet import FOR_EXCEL, Sheet, read_sheet
from curate.runs.lock import locked
from curate.runs.run import Run

FILE = "decisions.csv"
COLUMNS = ["time", "ear_id", "folder", "file_img", *BOX, "decision", "side", "perceptual_hash"]
DECISIONS = {"keep": "keep", "reject": "reject", "undo": "undo", "kept": "keep", "rejected": "reject"}
_MICROSECOND = pd.Timedelta(microseconds=1)
_TIME_FORMAT = "%Y-%m-%dT%H:%M:%S.%fZ"


def read(run: Run) -> pd.DataFrame:
    """Return every line, oldest first. `decision` and `side` are empty where a line leaves them as they were."""
    data = run.read(FILE) if run.exists(FILE) else ",".join(COLUMNS).encode()
    return from_sheet(read_sheet(data, f"{run}/{FILE}", [COLUMNS]))


def from_sheet(sheet: Sheet) -> pd.DataFrame:
    """Return a sheet's lines, checked and oldest first. Columns that a person has added are kept.

    Each line gets a time of its own, so that no later sorting can change their order.
    """
    extra = [name for name in sheet.cells if name not in COLUMNS and (sheet.text(name, required=False) != "").any()]
    lines = pd.DataFrame(
        {name: sheet.integers(name) if name in BOX else sheet.text(name, required=False) for name in COLUMNS + extra}
    )
    sheet.refuse("perceptual_hash", ~lines.perceptual_hash.str.fullmatch("[0-9a-f]{64}"), "is not 64 hex digits")
    lines = lines.assign(decision=sheet.choice("decision", DECISIONS), side=sheet.choice("side", SIDES))
    times = pd.to_datetime(lines.time, format="ISO8601", utc=True, errors="coerce").dt.as_unit("us")
    _check_order_is_known(sheet, lines.assign(time=times))
    # A line that someone added without a time, or with one in another form, is the newest.
    times = times.fillna(times.max() + _MICROSECOND if times.notna().any() else pd.Timestamp(0, tz="UTC"))
    return in_order(lines.assign(time=times))


def in_order(lines: pd.DataFrame) -> pd.DataFrame:
    """Return the lines oldest first, each with a time of its own."""
    lines = lines.sort_values("time", kind="stable", ignore_index=True)
    return lines.assign(time=_strictly_increasing(lines.time))


def _check_order_is_known(sheet: Sheet, lines: pd.DataFrame) -> None:
    """Raise `InputError` if two lines on one ear disagree, and it is not known which is the later.

    Lines without distinct times count in the order of their rows. That order is trusted while the file's times still
    ascend. If they do not, someone has sorted the file.
    """
    answers = lines.replace({"decision": {"": None}, "side": {"": None}})
    # An undo also disagrees with a line that sets only the side.
    answers = answers.assign(undo=answers.decision == "undo")

    def disagree(*keys: str) -> pd.Series:
        """Return which lines have the same `keys` as a line with another answer."""
        distinct = answers.groupby(list(keys), dropna=False)[["decision", "side", "undo"]].transform("nunique")
        return (distinct > 1).any(axis=1)

    has_unreadable_time = lines.time.isna() & (sheet.text("time", required=False) != "")
    if has_unreadable_time.any():
        problem = "is not a time like 2025-01-31T17:05:00Z, and the ear has other decisions"
        sheet.refuse("time", has_unreadable_time & disagree("ear_id"), problem)
    if not lines.time.dropna().is_monotonic_increasing:
        problem = "is the same as the time of another decision on this ear; give the last one a later time"
        sheet.refuse("time", disagree("ear_id", "time"), problem)


def _strictly_increasing(times: pd.Series) -> pd.Series:
    """Return these ascending times, moved later by the fewest microseconds that make them all differ."""
    # This is t[i] = max(t[i], t[i - 1] + 1 microsecond), without a loop.
    ticks = pd.to_timedelta(np.arange(len(times)), unit="us")
    return (times - ticks).cummax() + ticks


def lock(run: Run) -> AbstractContextManager[None]:
    """Return the lock to hold while the file is read and rewritten."""
    return locked(run, ".decisions.lock", wait=60)


def with_lines_added(earlier: pd.DataFrame, lines: pd.DataFrame) -> pd.DataFrame:
    """Return `earlier` with `lines` added as the newest. `lines` has every column but `time`."""
    all_lines = pd.concat([earlier, lines.assign(time=pd.Timestamp.now("UTC"))[COLUMNS]], ignore_index=True)
    return all_lines.assign(time=_strictly_increasing(all_lines.time))


def append(run: Run, lines: pd.DataFrame) -> None:
    """Add these lines to the run's file as the newest. They are on disk when this returns."""
    with lock(run):
        run.write(FILE, as_csv(with_lines_added(read(run), lines)))


def merge(run: Run, lines: pd.DataFrame) -> None:
    """Add another run's lines at their own times, so that a newer decision in this run stands."""
    with lock(run):
        all_lines = pd.concat([read(run), lines]).drop_duplicates(COLUMNS).sort_values("time", kind="stable")
        run.write(FILE, as_csv(all_lines))


def as_csv(lines: pd.DataFrame) -> bytes:
    return spreadsheet.as_csv(lines.assign(time=lines.time.dt.strftime(_TIME_FORMAT)), encoding=FOR_EXCEL)
