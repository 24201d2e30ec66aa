"""Read and write `same_person.csv`, where a reviewer decides whether two subjects are one person.

The build lists the pairs that it suspects, and a reviewer fills in `decision`. A line that a person has added or
written in is never removed. The other lines are replaced by each build's findings.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from curate.cleaning.exclusions.exclusion_lines import Names
from curate.cleaning.identity.same_person import DIFFERENT, SAME, joined_names
from curate.errors import InputError
from curate.files.names import renamed
from curate.files.spreadsheet import FOR_EXCEL, Sheet, as_csv, read_sheet
from curate.runs.record import Lookalike
from curate.runs.run import Run

FILE = "same_person.csv"
HEADER = ("subject", "other", "decision")
_PAIR_COLUMNS = ["subject", "other"]
_BUILD_COLUMNS = ["subject_split", "other_split", "score"]
_DECISION_WORDS = {"same": SAME, "yes": SAME, "different": DIFFERENT, "no": DIFFERENT}
# A decision in another column. It also matches where a spreadsheet has taken a whole line for one cell.
_MISPLACED_DECISION = r"(?i)(?:.*[;\t])?(?:same|different)"


@dataclass(frozen=True)
class Pairs:
    """The content of the file. `lines` has its columns, as text, and in each line `subject` sorts before `other`."""

    lines: pd.DataFrame
    unknown_names: list[str]  # in decided lines, and not subjects of the run

    @property
    def undecided(self) -> int:
        """The number of pairs without a decision."""
        return int((self.lines.decision == "").sum())


def listed(run: Run, found: Sequence[Lookalike], homes: pd.Series, imported: Sheet | None = None) -> Pairs:
    """Return what the file should now hold: the `found` pairs, merged with the lines that people have written.

    `homes` gives each subject's split. Decisions in `imported` override those in the file.
    """
    names = _name_index(homes)
    sheets = [read_sheet(run.read(FILE), f"{run}/{FILE}", [HEADER])] if run.exists(FILE) else []
    by_people = [_written_lines(sheet, names) for sheet in (*sheets, imported) if sheet]
    new = pd.DataFrame([sorted([pair.subject, pair.other]) for pair in found], columns=_PAIR_COLUMNS, dtype="str")
    all_lines = pd.concat([new.assign(decision=""), *by_people]).replace("", None)
    lines = all_lines.groupby(_PAIR_COLUMNS, sort=False, as_index=False).last().fillna("").astype("str")
    _check_consistent(lines, f"{run}/{FILE}")

    scores = {tuple(sorted([pair.subject, pair.other])): f"{pair.score:g}" for pair in found}
    lines["score"] = [scores.get(pair, "") for pair in zip(lines.subject, lines.other, strict=True)]
    for column in _PAIR_COLUMNS:
        lines[f"{column}_split"] = lines[column].map(homes).astype("str").fillna("")
    our_columns = [*HEADER, *_BUILD_COLUMNS]
    note_columns = [name for name in lines if name not in our_columns]
    decided = lines.loc[lines.decision != "", _PAIR_COLUMNS].to_numpy().ravel()
    return Pairs(lines[our_columns + note_columns], sorted(set(decided) - set(homes.index)))


def written(run: Run, subjects: pd.Series) -> pd.DataFrame:
    """Return the lines that people have written, with the names spelled as in `subjects`."""
    return listed(run, [], pd.Series(None, subjects.unique(), dtype="str")).lines


def undecided_pairs(run: Run) -> list[tuple[str, str]]:
    """Return the two subjects of each line of the file that has no decision."""
    if not run.exists(FILE):
        return []
    sheet = read_sheet(run.read(FILE), f"{run}/{FILE}", [HEADER])
    is_open = sheet.text("decision", required=False) == ""
    return list(zip(sheet.text("subject")[is_open], sheet.text("other")[is_open], strict=True))


def with_new_names(run: Run, subjects: pd.Series, new_names: Mapping[str, str]) -> bytes:
    """Return the content of the file after some of these `subjects` have been renamed."""
    lines = written(run, subjects)
    lines = lines.assign(**{column: renamed(lines[column], new_names) for column in _PAIR_COLUMNS})
    return as_csv(lines[lines.subject != lines.other], encoding=FOR_EXCEL)


def start_with(run: Run, joined: pd.DataFrame) -> None:
    """Start the file with the subjects that a release has joined. `joined` has a `folder` and its `same_as`."""
    if len(joined) and not run.exists(FILE):
        write(run, Pairs(joined.set_axis(_PAIR_COLUMNS, axis=1).assign(decision=SAME), []))


def check_names(sheet: Sheet, homes: pd.Series) -> None:
    """Raise `InputError` if the sheet names a subject that the run does not have."""
    for column in _PAIR_COLUMNS:
        subjects = _subjects(sheet, column, _name_index(homes))
        sheet.refuse(column, ~np.isin(subjects, homes.index), "is no subject of the run")


def write(run: Run, pairs: Pairs) -> None:
    """Write the file if its content has changed. An empty one is not created."""
    if len(pairs.lines) or run.exists(FILE):
        data = as_csv(pairs.lines, encoding=FOR_EXCEL)
        if not run.exists(FILE) or run.read(FILE) != data:
            run.write(FILE, data)


def _check_consistent(lines: pd.DataFrame, name: str) -> None:
    """Raise `InputError` if two subjects are called different, but a chain of other lines joins them."""
    first_names = joined_names(lines)
    for pair in lines[lines.decision == DIFFERENT].itertuples():
        if first_names.get(pair.subject, pair.subject) == first_names.get(pair.other, pair.other):
            raise InputError(
                f"{name}: {pair.subject} and {pair.other} are different, but other lines make them the same"
            )


def _name_index(homes: pd.Series) -> Names:
    return Names(pd.DataFrame({"folder": homes.index, "file_img": ""}))


def _written_lines(sheet: Sheet, names: Names) -> pd.DataFrame:
    """Return the lines that a person has added or written in, with the subjects' names as the run spells them."""
    notes = [name for name in sheet.cells if name not in (*HEADER, *_BUILD_COLUMNS)]
    entries = pd.DataFrame(
        {"decision": sheet.choice("decision", _DECISION_WORDS)}
        | {name: sheet.text(name, required=False) for name in notes}
    )
    for note in notes:
        is_misplaced = entries[note].str.fullmatch(_MISPLACED_DECISION) & (entries.decision == "")
        sheet.refuse(note, is_misplaced, "would be ignored; a decision belongs in the column decision")
    sorted_pairs = np.sort(np.column_stack([_subjects(sheet, column, names) for column in _PAIR_COLUMNS]), axis=1)
    lines = pd.DataFrame(sorted_pairs, entries.index, _PAIR_COLUMNS, dtype="str")
    sheet.refuse("other", lines.subject == lines.other, "is the line's own subject")
    answers = entries.decision.replace("", None).groupby([lines.subject, lines.other]).transform("nunique")
    sheet.refuse("decision", (answers > 1) & (entries.decision != ""), "is contradicted by another line on these two")
    is_filled = entries != ""
    kept_columns = ["decision", *(name for name in notes if is_filled[name].any())]
    # The build gives each of its own lines a score.
    is_added = sheet.text("score", required=False) == "" if "score" in sheet else True
    return lines.join(entries[kept_columns])[is_filled.any(axis=1) | is_added]


def _subjects(sheet: Sheet, column: str, names: Names) -> np.ndarray:
    """Return a column's names as the run spells them. An unknown name stays as it is; an ambiguous one is refused."""
    written = sheet.text(column)
    matches = [names.subjects(name) or [name] for name in written]
    sheet.refuse(column, np.array([len(each) > 1 for each in matches]), "could be several subjects; write it exactly")
    return np.array([each[0] for each in matches], object)
