"""Import decisions from a CSV file that a person has made.

The columns show which kind of file it is: a list of ears, an edited release, another run's `decisions.csv`, or
decisions on pairs of subjects. The whole file is checked first, so that a mistake imports nothing.
"""

import difflib
import itertools
import logging
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from curate.cleaning.catalogue.loading import load_catalogue
from curate.cleaning.decisions import decision_file
from curate.cleaning.decisions.relocating import moved_decisions
from curate.cleaning.identity import same_person_file
from curate.cleaning.identity.same_person import home_splits
from curate.curation.columns import BOX, SIDES
from curate.errors import InputError
from curate.files.spreadsheet import Sheet, read_sheet
from curate.runs.lock import locked
from curate.runs.run import EARS, IMAGES, Run
from curate.runs.schema import EARS as EARS_SCHEMA
from curate.runs.schema import RELEASE_COLUMNS

log = logging.getLogger(__name__)

_KEY_COLUMN_SETS: list[Sequence[str]] = [["ear_id"], ["folder", "file_img", "num_object"], same_person_file.HEADER]
_WORDS_BY_COLUMN = {"decision": decision_file.DECISIONS, "side": SIDES}
_SYNONYMS = {"decision": ["verdict", "keep", "reject", "drop", "remove", "action", "status"], "side": ["left", "right"]}
_MIN_NAME_SIMILARITY = 0.8  # difflib's ratio
_MAX_COLUMNS_OF_A_LIST = 5  # a file with more is a release, whose every line has a side
_OUR_COLUMNS = {*RELEASE_COLUMNS, *EARS_SCHEMA.names, *_WORDS_BY_COLUMN}


def import_csv(run: Run, path: Path) -> int:
    """Record the file's decisions, all or none, and return their number."""
    sheet = read_sheet(path, str(path), _KEY_COLUMN_SETS)
    if all(column in sheet for column in decision_file.COLUMNS):
        return _import_history(run, sheet)
    if "ear_id" not in sheet and all(column in sheet for column in same_person_file.HEADER):
        return _import_pairs(run, sheet)
    _check_columns(sheet)
    ears = run.frame(EARS, ["ear_id", "folder", "file_img", "num_object", *BOX, "side", "model_side", "photo"])
    named = _named_ears(sheet, ears).set_axis(sheet.cells.index)
    sides = sheet.choice("side", SIDES)
    if len(sheet.cells.columns) > _MAX_COLUMNS_OF_A_LIST:
        sides = _edited_sides(sheet, sides, named, decision_file.read(run))
    lines = named.assign(decision=sheet.choice("decision", decision_file.DECISIONS), side=sides)
    lines = lines[(lines.decision != "") | (lines.side != "")]
    for column in _WORDS_BY_COLUMN:
        clashes = lines[lines[column] != ""].groupby("ear_id")[column].transform("nunique") > 1
        if clashes.any():
            raise InputError(f"{path}, line {clashes.idxmax()}: another line gives this ear a different {column}")
    hashes = run.rows(IMAGES, lines.photo, ["perceptual_hash"]).perceptual_hash
    decision_file.append(run, lines.assign(perceptual_hash=lines.photo.map(hashes)))
    return len(lines)


def _import_history(run: Run, sheet: Sheet) -> int:
    """Merge another run's `decisions.csv` into this run's, and return its number of lines."""
    lines, photos = decision_file.from_sheet(sheet), run.frame(IMAGES, ["folder", "content_hash"])
    lines = moved_decisions(run, load_catalogue(run), lines, new_contents=photos.content_hash)
    if len(lines) and not lines.folder.isin(photos.folder.unique()).any():
        raise InputError(f"{sheet.name} is about other subjects than those of {run}")
    decision_file.merge(run, lines)
    return len(lines)


def _import_pairs(run: Run, sheet: Sheet) -> int:
    """Merge decisions on pairs of subjects into `same_person.csv`, and return their number."""
    with locked(run):
        homes = home_splits(run.frame(IMAGES, ["folder", "split", "excluded"]))
        same_person_file.check_names(sheet, homes)
        same_person_file.write(run, same_person_file.listed(run, run.record().lookalikes or [], homes, imported=sheet))
    return int((sheet.text("decision", required=False) != "").sum())


def _check_columns(sheet: Sheet) -> None:
    """Raise `InputError` if `decision` and `side` are both missing, or if another column seems meant as one of them.

    Such a column would otherwise be ignored, and the person's work lost. Any other unknown column gets a warning.
    """
    filled = {name: values for name in sheet.cells if len(values := _values(sheet, name))}
    ignored = [name for name in filled if name not in _OUR_COLUMNS]
    for name, (wanted, words) in itertools.product(ignored, _WORDS_BY_COLUMN.items()):
        is_named_alike = bool(
            difflib.get_close_matches(name, [wanted, *_SYNONYMS[wanted]], cutoff=_MIN_NAME_SIMILARITY)
        )
        has_its_words = filled[name].isin(list(words)).mean() > 0.5
        signs = (has_its_words, is_named_alike)
        # Beside a filled column of the right name, one sign alone may be chance.
        is_misnamed = all(signs) if wanted in filled else any(signs)
        if is_misnamed:
            raise InputError(f"{sheet.name}: the column {name} would be ignored; there should be one named {wanted}")
    if not any(column in sheet for column in _WORDS_BY_COLUMN):
        raise InputError(f"{sheet.name} has no column named decision or side")
    if ignored:
        log.warning(f"{sheet.name}: these columns are not read: {', '.join(ignored)}")


def _values(sheet: Sheet, column: str) -> pd.Series:
    """Return a column's filled cells, in lower case."""
    values = sheet.text(column, required=False).str.lower()
    return values[values != ""]


def _edited_sides(sheet: Sheet, sides: pd.Series, ears: pd.DataFrame, history: pd.DataFrame) -> pd.Series:
    """Return the sides that a person changed in a release, and "" for the others.

    A side can also differ from the run's because the run was corrected after the release. Such a side is not imported,
    and is refused if it is unclear which of the two is newer.
    """
    differs = (sides != "") & (sides != ears.side)
    corrected_in_run = ears.ear_id.isin(history.ear_id[history.side != ""]) | (ears.side != ears.model_side)
    was_unreviewed = "reviewed" in sheet and sheet.text("reviewed", required=False).str.lower().isin(["false", "0"])
    is_unedited_model_side = (sides == ears.model_side) & was_unreviewed
    sheet.refuse(
        "side",
        differs & corrected_in_run & ~is_unedited_model_side,
        "may be older or newer than a correction in the run; empty it, or import it with ear_id and side alone",
    )
    return sides.where(differs & ~corrected_in_run, "")


def _named_ears(sheet: Sheet, ears: pd.DataFrame) -> pd.DataFrame:
    """Return the row of `ears` that each line of the sheet names. A line that does not name one ear is refused."""
    if "ear_id" in sheet:
        named = pd.DataFrame({"ear_id": sheet.text("ear_id").str.lower()})
        problem = "is not an ear of this run"
    else:
        named = pd.DataFrame({"folder": sheet.text("folder"), "file_img": sheet.text("file_img")})
        named["num_object"] = sheet.integers("num_object")
        problem = "with this file_img and num_object is not one ear of this run (a spreadsheet may drop leading zeros)"
    key = list(named.columns)
    candidates = ears[ears[key[0]].isin(named[key[0]])].drop_duplicates(key, keep=False)
    found = named.merge(candidates, how="left", on=key)
    sheet.refuse(key[0], found.photo.isna(), problem)
    return found
