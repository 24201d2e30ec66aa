"""Hold a run's exclusion list, with what each line means.

A line keeps the meaning that it had when it was added. Otherwise `ann,1`, which is a photo of Ann, could come to mean
two subjects.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from curate.cleaning.exclusions import exclusion_file
from curate.cleaning.exclusions.exclusion_lines import Names, is_comment, understand, without_comment
from curate.runs.record import RunRecord
from curate.runs.removal import Removal
from curate.runs.run import Run

_MAX_SUGGESTIONS = 20


@dataclass(frozen=True)
class ExclusionList:
    """A run's exclusion list, with what each line means."""

    lines: list[str]
    understood: dict[str, list[Removal]]  # what each line removes
    unmatched: list[str]  # the lines that name nothing
    nearest_names: dict[str, str | None]  # a suggestion, or None, for each of the first few of those

    @classmethod
    def read(cls, run: Run, record: RunRecord, photos: pd.DataFrame, new: Sequence[str] = ()) -> "ExclusionList":
        """Return the run's list with the `new` lines added, interpreted against the names in `photos`.

        `photos` has the `folder` and `file_img` of all photos, past and present. A new line that is only partly
        understood is refused.
        """
        lines = list(dict.fromkeys([*exclusion_file.read(run), *new]))
        if not lines:
            return cls([], {}, [], {})
        names = Names(photos)
        before = record.understood
        if before is None:  # format 1, whose lines could hold notes without a #
            before = {line: understand(line, names, forgiving=True) for line in record.exclusions}
        # A line whose comment has been edited keeps its meaning too.
        by_bare_line = {without_comment(line): removals for line, removals in before.items() if not is_comment(line)}
        meanings = {
            line: before.get(line) or by_bare_line.get(without_comment(line)) or understand(line, names)
            for line in lines
        }
        understood = {line: _with_exact_subjects(removals, names) for line, removals in meanings.items() if removals}
        unmatched = [line for line in lines if not is_comment(line) and not len(names.rows(meanings[line]))]
        return cls(lines, understood, unmatched, {line: names.nearest(line) for line in unmatched[:_MAX_SUGGESTIONS]})

    def stored_in(self, record: RunRecord) -> RunRecord:
        """Return the record with these lines and their meanings."""
        return record.replace(exclusions=self.lines, understood=self.understood)


def _with_exact_subjects(removals: Sequence[Removal], names: Names) -> list[Removal]:
    """Return the removals with each subject spelled as the run spells it, so that no later subject can take a line."""
    return [
        Removal(subject, removal.photo)
        for removal in removals
        for subject in names.subjects(removal.subject) or [removal.subject]
    ]
