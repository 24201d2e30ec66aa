"""Read and write a run's `attributes.csv`, which holds what the user has said about each subject."""

import logging
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from curate.errors import InputError
from curate.files.location import Location
from curate.files.spreadsheet import ColumnNames, as_csv, guard
from curate.files.text import counted
from curate.sources import subject_attributes

log = logging.getLogger(__name__)

FILE = "attributes.csv"


def read_given(path: Path | None, folders: pd.Series | None, columns: ColumnNames) -> pd.DataFrame:
    """Return the table in the user's `--attributes` file, or an empty table if there is none.

    The file must describe at least one of the subjects in `folders`.
    """
    if path is None or folders is None:
        return pd.DataFrame()
    table, subjects = subject_attributes.read(path.expanduser(), str(path), columns), _subjects(folders)
    is_known = subject_attributes.for_subjects(table, subjects).notna().any(axis=1)
    if len(subjects) and not is_known.any():
        raise InputError(
            f"{path} has subjects such as {table.index[0]}, but none of the photos', such as {subjects[0]}"
        )
    log.info(f"{path} gives {', '.join(table.columns)} for {is_known.sum():,} of {counted(len(subjects), 'subject')}")
    return table


def add(run: Location, table: pd.DataFrame) -> None:
    """Store the table's attributes in the run. They replace older values for the same subject and column."""
    if not table.empty:
        run.write(FILE, _as_bytes(_with_given(run, table)))


def with_new_names(run: Location, new_names: Mapping[str, str]) -> bytes:
    """Return the content of the run's file after these subjects have been renamed.

    What the file says already under a name that no other subject had stays as it is.
    """
    stored = _stored(run)
    as_written = subject_attributes.matches(pd.Index(list(new_names)), stored.index)
    moved = stored.loc[list(as_written.values())].set_axis([new_names[name] for name in as_written])
    return _as_bytes(_merged(stored.drop(list(as_written.values())), moved))


def of_subjects(run: Location, folders: pd.Series, given: pd.DataFrame | None = None) -> pd.DataFrame:
    """Return the stored attributes and those that are newly `given`, with a row for each subject in `folders`."""
    return subject_attributes.for_subjects(_with_given(run, given), _subjects(folders))


def with_genders(run: Location, photos: pd.DataFrame, given: pd.DataFrame | None = None) -> pd.DataFrame:
    """Return the attributes of each subject in `photos`, as `of_subjects` does, but always with a column `gender`.

    Where the user has given no gender, it comes from `photos`, which has the source's own labels.
    """
    described = of_subjects(run, photos.folder, given)
    own = photos.drop_duplicates("folder").set_index("folder").gender.reindex(described.index).astype("str")
    return described.assign(gender=described.gender.fillna(own) if "gender" in described else own)


def check_known(run: Location, given: pd.DataFrame, attribute: str) -> None:
    """Raise `InputError` if the attribute of `--balance` is neither `given` nor stored in the run.

    `gender` is always accepted, because only reading the source shows whether it gives genders.
    """
    known = sorted({"gender", *given.columns, *_stored(run).columns})
    if attribute and attribute not in known:
        raise InputError(f"--balance {attribute}: the subjects have only {', '.join(known)}; give --attributes")


def _with_given(run: Location, given: pd.DataFrame | None) -> pd.DataFrame:
    return _stored(run) if given is None or given.empty else _merged(given, _stored(run))


def _merged(newer: pd.DataFrame, older: pd.DataFrame) -> pd.DataFrame:
    return newer.rename(index=subject_attributes.matches(newer.index, older.index)).combine_first(older)


def _as_bytes(table: pd.DataFrame) -> bytes:
    lines = table.sort_index().rename_axis("subject").reset_index()
    return as_csv(lines.set_axis(guard(lines.columns.to_series()), axis=1))


def _subjects(folders: pd.Series) -> pd.Index:
    return pd.Index(folders.unique(), dtype="str", name="folder").sort_values()


def _stored(run: Location) -> pd.DataFrame:
    if not run.exists(FILE):
        return pd.DataFrame(index=pd.Index([], dtype="str"))
    return subject_attributes.read(run.read(FILE), f"{run}/{FILE}")
