"""What a user's table says of each subject: gender, or any other column."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from curate.errors import InputError
from curate.files.names import loose_name
from curate.files.spreadsheet import ColumnNames, Sheet, read_sheet

_SUBJECT_COLUMNS = ("subject", "folder", "subject_id", "class_id", "face_id", "person", "identity", "id", "name")
_GENDER_COLUMNS = ("gender", "sex", "face_gender")
_GENDERS = {"female": "f", "woman": "f", "w": "f", "male": "m", "man": "m"}
_UNKNOWN = ("", "na", "n/a", "null", "nan", "?")


def read(source: Path | bytes, name: str, columns: ColumnNames | None = None) -> pd.DataFrame:
    """Return a table of attributes as text, indexed by subject, with null for unknown values.

    People's names are left out.
    """
    sheet = read_sheet(source, name, [(column,) for column in _SUBJECT_COLUMNS], min_columns=2, columns=columns)
    subject = next(column for column in _SUBJECT_COLUMNS if column in sheet)
    table = from_sheet(
        sheet, sheet.text(subject), [column for column in sheet.cells if column not in (subject, "name")]
    )
    if table.empty:
        raise InputError(f"{name} says nothing of any subject")
    return table


def from_sheet(sheet: Sheet, subjects: pd.Series, columns: Iterable[str], any_case: bool = False) -> pd.DataFrame:
    """Return these columns by subject, in lower case if `any_case`. A subject may have several lines, if they agree."""
    found = {}
    gender = next((column for column in _GENDER_COLUMNS if column in sheet), None)
    for column in (column for column in columns if column in sheet):
        values = sheet.text(column, required=False)
        values = values.mask(values.str.lower().isin(_UNKNOWN))
        values = values.str.lower() if any_case else values
        if column == gender:
            values = values.str.lower().replace(_GENDERS)
        by_subject = values.groupby(subjects).first()
        sheet.refuse(column, values.notna() & (values != subjects.map(by_subject)), "differs from its subject's above")
        if by_subject.notna().any():
            found["gender" if column == gender else column] = by_subject
    return pd.DataFrame(found, dtype="str")


def for_subjects(table: pd.DataFrame, subjects: pd.Index) -> pd.DataFrame:
    """Return the table with one row for each of `subjects`. A subject that it lacks gets nulls."""
    found = matches(subjects, table.index)
    return table.reindex([found.get(subject) for subject in subjects]).set_axis(subjects)


def matches(names: pd.Index, among: pd.Index) -> dict[str, str]:
    """Return the match in `among` of each name that has one.

    Names are compared by `loose_name`. If several names have the same loose name, they must match exactly.
    """
    own, others = _by_loose_name(names), _by_loose_name(among)
    loose = {own[key]: others[key] for key in own.keys() & others.keys()}
    return loose | {name: name for name in names.intersection(among)}


def _by_loose_name(names: pd.Index) -> dict[str, str]:
    """Return the names by their loose name, leaving out those that share a loose name."""
    counts = Counter(map(loose_name, names))
    return {loose_name(name): name for name in names if counts[loose_name(name)] == 1}
