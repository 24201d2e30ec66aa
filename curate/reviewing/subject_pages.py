"""What a review knows of subjects: their best ears, and the pairs that may be one person."""

from collections.abc import Collection
from functools import cached_property
from typing import TypedDict

import pandas as pd

from curate.cleaning.identity import same_person_file
from curate.cleaning.identity.same_person import held_back_by_answer, home_splits, subjects_held_back
from curate.errors import InputError
from curate.files.spreadsheet import Sheet
from curate.reports import subject_pairs
from curate.reports.subject_pairs import ShownPair
from curate.runs.lock import locked
from curate.runs.released import Released
from curate.runs.run import EARS, IMAGES, Run

_BEST_EARS_PER_SIDE = 9
_PORTRAITS_PER_SUBJECT = 2  # the page shows the first that is not the photo under review
_LOCK_WAIT_SECONDS = 5


class SubjectPair(TypedDict):
    """Two subjects that may be one person. `decision` is same, different, or empty text."""

    subject: str
    other: str
    decision: str


class Likeness(TypedDict):
    """What the page shows of a pair, beside the two subjects' photos and ears."""

    facts: list[str]  # of each subject
    score: str
    scale: str
    side: str | None  # of the two most alike ears; None if the subjects have no side in common
    most_alike: list[str]  # data URLs
    outcomes: dict[str, str]


class SubjectPages:
    """The run's subjects, their best ears, and the pairs that may be one person."""

    def __init__(self, run: Run) -> None:
        self._run, self._record = run, run.record()
        self._home_splits = home_splits(run.frame(IMAGES, ["folder", "split", "excluded"]))
        self._released = Released.read(run).subjects
        self._saved: bytes | None = None
        self.refresh()

    def refresh(self) -> bool:
        """Parse the file of pairs again if it has changed, and return whether it had."""
        saved = self._run.read(same_person_file.FILE) if self._run.exists(same_person_file.FILE) else b""
        if saved == self._saved:
            return False
        self._lines = same_person_file.listed(self._run, self._record.lookalikes or [], self._home_splits).lines
        self.held_back = subjects_held_back(self._lines, self._home_splits, self._record.rules.identity, self._released)
        self._saved = saved
        return True

    @property
    def names(self) -> list[str]:
        return self._home_splits.dropna().index.tolist()

    @property
    def pairs(self) -> list[SubjectPair]:
        lines = self._lines[self._lines.subject.isin(self.names) & self._lines.other.isin(self.names)]
        return lines[list(SubjectPair.__annotations__)].to_dict("records")

    def likeness(self, subject: str, other: str, unrejected_ids: Collection[str]) -> Likeness:
        """Return the evidence on a listed pair, from the ears with these ids."""
        lines = self._lines.index[(self._lines.subject == subject) & (self._lines.other == other)]
        if lines.empty:
            raise InputError("These two subjects are no longer listed; reload the page.")
        ears = self._run.frame(EARS, ["ear_id", "folder", "quality", "identity_score"])
        portraits = subject_pairs.portraits(self._run, [subject, other], ears[ears.ear_id.isin(unrejected_ids)])
        held_back = held_back_by_answer(
            self._lines, self._home_splits, self._record.rules.identity, self._released, lines[0]
        )
        pair = ShownPair(
            portraits[subject], portraits[other], self._lines.score[lines[0]], subject_pairs.outcomes(held_back)
        )
        most_alike = pair.most_alike
        return {
            "facts": [pair.one.facts, pair.other.facts],
            "score": pair.score,
            "scale": subject_pairs.SCALE,
            "side": most_alike[0].side if most_alike else None,
            "most_alike": [ear.tile for ear in most_alike or ()],
            "outcomes": dict(pair.outcomes),
        }

    @cached_property
    def best_ears(self) -> pd.DataFrame:
        """Return the best kept ears of each subject and side, to compare a doubtful ear with.

        Ears that match their subject come first, then those of higher quality, then the wider ones.
        """
        columns = ["ear_id", "shard", "folder", "side", "kept", "quality", "identity_score", "width", "photo"]
        ears = self._run.frame(EARS, columns)
        ears = ears[ears.kept].assign(fits=lambda ears: ~(ears.identity_score < 0))
        best = (
            ears.sort_values(["fits", "quality", "width"], ascending=False)
            .groupby(["folder", "side"])
            .head(_BEST_EARS_PER_SIDE)
        )
        return best[["ear_id", "shard", "folder", "side", "photo"]]

    def photos_of(self, ear_ids: Collection[str]) -> pd.DataFrame:
        """Return the `path` and `content_hash` of the photos of those of these ears that are among `best_ears`."""
        numbers = self.best_ears.photo[self.best_ears.ear_id.isin(ear_ids)].drop_duplicates()
        return self._run.rows(IMAGES, numbers, ["path", "content_hash", "excluded"]).query("not excluded")

    def portraits(self, subjects: Collection[str]) -> pd.DataFrame:
        """Return the `path` and `content_hash` of the photos with which the page shows who these subjects are."""
        best = self.best_ears[self.best_ears.folder.isin(subjects)]
        return self.photos_of(best.groupby("folder").head(_PORTRAITS_PER_SUBJECT).ear_id)

    def decide(self, subject: str, other: str, decision: str, shown: str) -> None:
        """Write to the file of pairs whether two subjects are the same person. Empty text withdraws the answer.

        `shown` is the answer that the reviewer saw. One that someone else has given since then is not replaced.
        """
        cells = pd.DataFrame({"subject": [subject], "other": [other], "decision": [decision]}, dtype="str")
        sheet = Sheet("the decision", cells, header_line=0)
        found = self._record.lookalikes or []
        with locked(self._run, wait=_LOCK_WAIT_SECONDS):
            same_person_file.check_names(sheet, self._home_splits)
            pairs = same_person_file.listed(self._run, found, self._home_splits)
            is_this_pair = (pairs.lines.subject == subject) & (pairs.lines.other == other)
            if (pairs.lines.decision[is_this_pair] != shown).any():
                raise InputError("Someone else has answered this meanwhile.")
            if decision:
                pairs = same_person_file.listed(self._run, found, self._home_splits, imported=sheet)
            else:
                pairs.lines.loc[is_this_pair, "decision"] = ""
            same_person_file.write(self._run, pairs)
        self.refresh()
