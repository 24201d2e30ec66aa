"""Read another benchmark's list of pairs: a `pairs.txt` as LFW has it, or a table of two paths a line."""

import itertools
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from curate.errors import InputError
from curate.files.names import loose_name, portable_name
from curate.files.spreadsheet import ColumnNames, read_sheet
from curate.files.text import counted, read_text

_TRUTH_WORDS = {
    **dict.fromkeys(["1", "true", "yes", "same", "genuine"], "1"),
    **dict.fromkeys(["0", "-1", "false", "no", "different", "impostor"], "0"),
}
_CELL_SEPARATORS = ("\t", ",", ";", "|")
_GENUINE_CELLS = 3  # a name and two numbers
_IMPOSTOR_CELLS = 4  # a name and a number, twice
_MAX_LINES_INSPECTED = 100_000


def read_pairs(path: Path, images: pd.DataFrame, columns: ColumnNames) -> pd.DataFrame:
    """Return `first`, `second`, `genuine` and `fold` for each pair. The first two are labels of the index of `images`.

    `images` has `subject`, and `path` from the dataset's folder.
    """
    text = read_text(path, str(path))
    pairs = _lfw_style(text, path, images) if is_lfw_style(text) else _two_paths_a_line(text, path, images, columns)
    if pairs.genuine.nunique() < 2:
        raise InputError(f"{path} needs both pairs of one person and pairs of two people")
    return pairs


def is_lfw_style(text: str) -> bool:
    """Return whether the lines of a file are pairs of images that are named by their subject and a number."""
    rows = [cells for _, cells in itertools.islice(_rows(text), _MAX_LINES_INSPECTED)]
    lengths = [len(cells) for cells in rows if _is_pair(cells)]
    return set(lengths) == {_GENUINE_CELLS, _IMPOSTOR_CELLS} and 2 * len(lengths) >= len(rows)


def _rows(text: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and the cells of each line that has any."""
    for number, line in enumerate(text.splitlines(), 1):
        separator = next((separator for separator in _CELL_SEPARATORS if separator in line), None)
        if cells := [cell for cell in (cell.strip().strip('"') for cell in line.split(separator)) if cell]:
            yield number, cells


def _is_pair(cells: list[str]) -> bool:
    numbers = {_GENUINE_CELLS: cells[1:], _IMPOSTOR_CELLS: cells[1::2]}.get(len(cells), [])
    return bool(numbers) and all(map(str.isdecimal, numbers))


def _lfw_style(text: str, path: Path, images: pd.DataFrame) -> pd.DataFrame:
    """Return the pairs of a file in LFW's form. An image's number is the last one in its file name."""
    by_number = defaultdict(list)
    for image in images.itertuples():
        if numbers := re.findall(r"[0-9]+", Path(image.path).stem):
            by_number[loose_name(image.subject), int(numbers[-1])].append(image.Index)

    def image_row(line: int, subject: str, number: str) -> int:
        fitting = by_number[loose_name(subject), int(number)]
        if len(fitting) != 1:
            raise InputError(f"{path}, line {line}: {subject} has {counted(len(fitting), 'image')} numbered {number}")
        return fitting[0]

    counts: list[int] = []
    pairs: list[tuple[int, int, bool]] = []
    for line, cells in _rows(text):
        if _is_pair(cells):
            is_genuine = len(cells) == _GENUINE_CELLS
            other = cells[0] if is_genuine else cells[2]
            pairs.append((image_row(line, cells[0], cells[1]), image_row(line, other, cells[-1]), is_genuine))
        elif pairs:
            raise InputError(f"{path}, line {line}: write NAME 1 2 for one person, or NAME 1 OTHER 2 for two")
        elif all(map(str.isdecimal, cells)):
            counts = list(map(int, cells))
    table = pd.DataFrame(pairs, columns=["first", "second", "genuine"])
    return table.assign(fold=table.index // _pairs_per_fold(counts, len(pairs), path) + 1)


def _pairs_per_fold(counts: list[int], total: int, path: Path) -> int:
    """Return the size of a fold. `counts` is the first line: the folds, if several, and a fold's genuine pairs."""
    if len(counts) < 2:
        return total
    folds, genuine = counts
    if total != 2 * folds * genuine:
        raise InputError(f"{path} announces {folds} folds of {genuine} pairs of each kind, but has {total:,} pairs")
    return 2 * genuine


def _two_paths_a_line(text: str, path: Path, images: pd.DataFrame, columns: ColumnNames) -> pd.DataFrame:
    """Return the pairs of a table. Without a column `genuine`, the images' subjects say which pairs are."""
    if not any(separator in text for separator in _CELL_SEPARATORS):
        text = re.sub(" +", "\t", text)
    by_name = _rows_by_name(images.path)
    first_cells = next(_rows(text), (0, [""]))[1]
    headless = ["path_1", "path_2", "genuine"][: len(first_cells)] if _comparable(first_cells[0]) in by_name else []
    sheet = read_sheet(text.encode(), str(path), [("path_1", "path_2")], headless, columns=columns)
    pairs = pd.DataFrame(index=sheet.cells.index)
    for end, column in (("first", "path_1"), ("second", "path_2")):
        rows = sheet.text(column).map(_comparable).map(by_name)
        sheet.refuse(column, rows.isna(), "is not one image of the dataset; write its path from the dataset's folder")
        pairs[end] = rows.astype(int)
    pairs["genuine"] = images.subject[pairs["first"]].to_numpy() == images.subject[pairs["second"]].to_numpy()
    stated = sheet.choice("genuine", _TRUTH_WORDS)
    sheet.refuse("genuine", (stated != "") & ((stated == "1") != pairs.genuine), "disagrees with the images' subjects")
    return pairs.assign(fold=sheet.text("fold") if "fold" in sheet else 1).reset_index(drop=True)


def _rows_by_name(paths: pd.Series) -> dict[str, int]:
    """Return each image's row by its path, and by its file name if no other image has that."""
    whole = paths.map(_comparable)
    names = pd.concat([whole.map(posixpath.basename).drop_duplicates(keep=False), whole])
    return dict(zip(names, names.index, strict=True))


def _comparable(path: str) -> str:
    return posixpath.normpath(portable_name(path).replace("\\", "/"))
