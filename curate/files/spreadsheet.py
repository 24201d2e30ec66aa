"""The one reader of CSV files that people bring, however a spreadsheet saved them; and a safe writer."""

import csv
import io
import itertools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from curate.errors import InputError
from curate.files.text import read_text

FOR_EXCEL = "utf-8-sig"  # without the byte order mark, Excel misreads accents
# Names that the CSV readers of other programs may take for a number, a boolean or a missing value.
NOT_READ_AS_TEXT = r"(?i)true|false|none|null|<?na>?|n/a|#n/?a|[-+]?(nan|inf|infinity|(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)"
_SEPARATORS = ",;\t|"
_HEADER_SEARCH_LINES = 50  # a title or notes may come before the header
_HEADER_SEARCH_CHARACTERS = 2**18
_MAX_HEADER_CHARACTERS = 8192
_MAX_COLUMNS_SHOWN = 20
_ROWS_PER_CHUNK = 50_000
_SCIENTIFIC = re.compile(r"(?P<sign>-?)(?P<first>[0-9])(?:[.,](?P<rest>[0-9]+))?[Ee]\+(?P<power>[0-9]{1,2})")
_FORMULA = r"^([=+\-@\t\r'])"


def guard(text: pd.Series) -> pd.Series:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return text.astype("str").str.replace(_FORMULA, r"'\1", regex=True)


def unguard(text: pd.Series) -> pd.Series:
    """Remove the apostrophes that `guard` has added."""
    return text.str.replace("^'" + _FORMULA[1:], r"\1", regex=True)


def as_csv(table: pd.DataFrame, guarded: Collection[str] = (), encoding: str = "utf-8") -> bytes:
    """Return the table as a CSV file, with `guard` applied to each text column that is not in `guarded`."""
    texts = {
        name: cells.astype("str").str.replace("\r", "\n")  # Python would leave a carriage return unquoted
        for name, cells in table.select_dtypes(["str", "object"]).items()
    }
    texts |= {name: guard(cells) for name, cells in texts.items() if name not in guarded}
    return table.assign(**texts).to_csv(index=False, lineterminator="\n").encode(encoding)


def whole_number(text: str) -> str:
    """Return a whole number that a spreadsheet wrote in scientific notation as plain digits: 334 for 3.34E+02.

    Other text is returned as it is. So is 1.23E+03, which has lost a digit.
    """
    match = _SCIENTIFIC.fullmatch(text)
    if match is None:
        return text
    digits, length = match["first"] + (match["rest"] or ""), int(match["power"]) + 1
    is_whole_and_complete = len(digits) >= length and not digits[length:].strip("0")
    return match["sign"] + digits[:length] if is_whole_and_complete else text


@dataclass(frozen=True)
class Sheet:
    """A CSV file's cells as text, indexed by line number. Column names are lower case; a repeated name gets a 2."""

    name: str
    cells: pd.DataFrame
    header_line: int  # 0 if there is none

    def __contains__(self, column: str) -> bool:
        return column in self.cells

    def text(self, column: str, required: bool = True) -> pd.Series:
        """Return a column as trimmed text. If it is `required`, an empty cell is an error."""
        cells = unguard(self.cells[column].str.strip())
        if (scientific := cells.str.contains("e+", case=False, regex=False)).any():
            cells[scientific] = cells[scientific].map(whole_number)
        if required:
            self.refuse(column, cells == "", "is empty")
        return cells

    def choice(self, column: str, meanings: dict[str, str]) -> pd.Series:
        """Return a column with each word replaced by its meaning. Empty cells and a missing column give empty text."""
        if column not in self:
            return pd.Series("", self.cells.index, dtype="str")
        words = self.text(column, required=False).str.lower()
        self.refuse(column, ~words.isin([*meanings, ""]), f"is not {' or '.join(dict.fromkeys(meanings.values()))}")
        return words.map(meanings | {"": ""}).astype("str")

    def integers(self, column: str) -> pd.Series:
        """Return a column as integers. 1.000 and 1,000 could be one or a thousand, so they are refused."""
        cells = self.text(column).str.replace(r"[.,](0{1,2}|0{4,})$", "", regex=True)
        rounded = cells.str.contains("e+", case=False, regex=False)
        self.refuse(column, rounded, "has lost digits or is not whole; save the column as plain numbers")
        self.refuse(column, ~cells.str.fullmatch(r"[+-]?[0-9]{1,9}"), "is not a whole number without separators")
        return cells.str.lstrip("+").astype("int64")

    def numbers(self, column: str, required: bool = True) -> pd.Series:
        """Return a column as floats, with NaN for empty cells. A decimal comma is accepted."""
        cells = self.text(column, required).str.replace(",", ".").str.replace("−", "-")
        plain = cells.str.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,2})?")
        self.refuse(column, ~plain & (cells != ""), "is not a plain number")
        return cells.replace("", None).astype("float64")

    def refuse(self, column: str, bad: pd.Series | np.ndarray, problem: str) -> None:
        """Raise an InputError that names the first line where `bad` is true, if there is one."""
        if bad.any():
            line = self.cells.index[np.argmax(bad)]
            raise InputError(f"{self.name}, line {line}: {column} {self.cells[column][line]!r} {problem}")


class ColumnNames:
    """The names that a user's tables have for our columns, as `--column NAME=THEIRS` gives them."""

    def __init__(self, given: Sequence[str] = ()) -> None:
        self._given = tuple(given)
        self._unseen = set(given)

    def rename(self, names: list[str]) -> list[str]:
        """Return a header with our names in place of theirs. Another column that has such a name gives it up."""
        theirs_by_ours = {option.partition("=")[0]: _their_name(option) for option in self._found_in(names)}
        ours_by_theirs = {theirs: ours for ours, theirs in theirs_by_ours.items()}
        return [ours_by_theirs.get(name, f"other_{name}" if name in theirs_by_ours else name) for name in names]

    def note_header(self, names: list[str]) -> None:
        """Remember which of their names a table has, for `check_all_were_found`."""
        self._unseen -= set(self._found_in(names))

    def check_all_were_found(self, among: Collection[str] | None = None) -> None:
        """Refuse an option that fits none of the tables that were read. `among` limits that to some of the options."""
        for option in sorted(self._unseen):
            if among is None or option in among:
                raise InputError(f"--column {option}: no table that is read has the column {option.partition('=')[2]}")

    def _found_in(self, names: list[str]) -> list[str]:
        return [option for option in self._given if _their_name(option) in names]


def _their_name(option: str) -> str:
    return _column_name(option.partition("=")[2])


def read_sheet(
    source: Path | bytes,
    name: str,
    headers: Sequence[Collection[str]],
    headless: Sequence[str] = (),
    min_columns: int = 1,
    columns: ColumnNames | None = None,
) -> Sheet:
    """Read a CSV file whose header is the first line that has all the names of one of `headers`.

    If no line has them, `headless` gives the names of the columns. `name` stands for the file in error messages.
    `columns` is for a table to which the option `--column` applies.
    """
    text, renaming = read_text(source, name), columns or ColumnNames()
    top = list(itertools.islice(io.StringIO(text[:_HEADER_SEARCH_CHARACTERS], newline=None), _HEADER_SEARCH_LINES))
    for (number, line), separator in itertools.product(enumerate(top, 1), _SEPARATORS):
        written = _column_names(line, separator)
        names = renaming.rename(written)
        if len(names) >= min_columns and any(set(header) <= set(names) for header in headers):
            renaming.note_header(written)
            return _parse(text, name, separator, names, number)
    for separator in _SEPARATORS if headless else "":
        if any(len(_column_names(line, separator)) == len(headless) for line in top):
            return _parse(text, name, separator, list(headless), 0)
    wanted = ", or ".join(" + ".join(header) for header in headers)
    advice = _how_to_rename(top, headers[0], columns) if columns else ""
    raise InputError(f"{name} has no header line with the columns {wanted}{advice}")


def _how_to_rename(lines: list[str], wanted: Collection[str], columns: ColumnNames) -> str:
    """Return advice on `--column` that lists the table's own columns, which are taken from its first widest line."""
    candidates = (_column_names(line, separator) for line, separator in itertools.product(lines, _SEPARATORS))
    written: list[str] = max(candidates, key=len, default=[])
    if len(written) < 2:
        return ""
    options = " ".join(f"--column {name}=THEIRS" for name in wanted if name not in columns.rename(written))
    return f"; it has {', '.join(written[:_MAX_COLUMNS_SHOWN])}; say which is which with {options}"


def _column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().lower()).replace(".1", "2")


def _column_names(line: str, separator: str) -> list[str]:
    """Return the cells of a line as distinct, lower-case column names."""
    names: list[str] = []
    reader = csv.reader([line[:_MAX_HEADER_CHARACTERS]], delimiter=separator, skipinitialspace=True)
    for index, cell in enumerate(next(reader, [])):
        name = _column_name(cell) or f"column_{index}"
        while name in names:
            name += "2"
        names.append(name)
    return names


def _parse(text: str, name: str, separator: str, names: list[str], skipped: int) -> Sheet:
    """Return the sheet of the lines that follow the first `skipped` ones. Blank lines are left out."""
    stream = io.StringIO(text, newline=None)
    for _ in range(skipped):
        stream.readline()
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=True)
    parts, width = [], len(names)
    try:
        numbered = ((reader.line_num + skipped, row) for row in reader if "".join(row).strip())
        while chunk := list(itertools.islice(numbered, _ROWS_PER_CHUNK)):
            for line, row in chunk:
                if "".join(row[width:]).strip():
                    raise InputError(
                        f"{name}, line {line}: more cells than the header has; is a {separator!r} unquoted?"
                    )
            rows = [row[:width] + [""] * (width - len(row)) for _, row in chunk]
            parts.append(pd.DataFrame(rows, [line for line, _ in chunk], names, dtype="str"))
    except csv.Error as error:
        raise InputError(f"{name}, line {reader.line_num + skipped}: {error}") from error
    return Sheet(name, pd.concat(parts) if parts else pd.DataFrame(columns=names, dtype="str"), skipped)
