"""A review in progress: the loaded ears, the decisions on them, and the verdicts that those have changed."""

import threading
import uuid
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypedDict

import numpy as np
import pandas as pd

from curate.cleaning.decisions.audit import Audit, Finding
from curate.errors import CurateError
from curate.reviewing import ear_cards
from curate.reviewing.batch import Batch
from curate.reviewing.ear_cards import EarCard
from curate.reviewing.journal import Journal
from curate.reviewing.queue import Queue
from curate.reviewing.subject_pages import SubjectPages
from curate.runs.record import DecidedRecord, RunRecord, State
from curate.runs.released import Released
from curate.runs.run import EARS, IMAGES, Run

Word = Literal["keep", "reject", "left", "right", "undo", "confirm"]
SIDES = ("left", "right")
# Confirming an ear rejected for one of these records a rejection. The other reasons are measured, and follow the rules.
_JUDGEMENT_REASONS = ("ear_score", "owner", "conflict", "identity")
_DECISION_COLUMNS = ["ear_id", "decision", "side", "reviewed", "tab"]


class RunRebuiltError(CurateError):
    """Another command has measured the run again, so the review's rows are out of date."""


class Progress(TypedDict):
    """The counts that the page's progress bar shows."""

    decided: int  # how many of the queued ears
    queued: int
    in_run: int
    is_audit: bool


class SavedDecision(NamedTuple):
    """The result of `ReviewSession.decide`."""

    ear_count: int
    action: int  # the number to give to `take_back`


@dataclass(frozen=True)
class _Action:
    """The state before and after one decision, which is needed to take it back."""

    before: pd.DataFrame  # its ears
    after: pd.DataFrame
    findings: dict[str, Finding]  # of an audit, before it


class ReviewSession:
    """The state of a review in progress.

    The server's threads and the loop that reads tags share it, so hold `lock` while using it.
    """

    def __init__(self, run: Run, queue: Queue, audit: Audit | None = None) -> None:
        self.run, self.queue, self._audit, self._record = run, queue, audit, run.decided()
        self.lock = threading.RLock()
        self.id = uuid.uuid4().hex  # tells a page that the review has been restarted
        self.on_change: Callable[[list[EarCard]], None] = lambda changed: None
        self.subjects, self._journal = SubjectPages(run), Journal(run)
        self._batches: dict[str, Batch] = {}  # the queue, and whatever else the reviewer has opened
        self.queued = self._load_batch("queue", queue.listed)
        self._changes: list[set[str]] = []  # for each version, the ids of the ears whose cards it changed
        self.pairs_version = 0  # the last version that may have changed an answer about two subjects
        self._actions: list[_Action] = []
        self._tab_of_ear: dict[str, str] = {}  # the browser tab that made each ear's latest decision

    @property
    def version(self) -> int:
        """Return a number that grows whenever an ear's card or an answer about two subjects changes."""
        return len(self._changes)

    def progress(self) -> Progress:
        ears = self.queued.of_rows(self.queue.rows)
        ears = ears[ears.reason != "excluded"]
        return {
            "decided": int((~self._is_open(ears)).sum()),
            "queued": len(ears),
            "in_run": self._record.funnel["ears"],
            "is_audit": self._audit is not None,
        }

    def changes_since(self, version: int) -> list[EarCard]:
        """Return the cards that have changed since this version, including those of excluded ears."""
        return self.cards_of(set().union(*self._changes[version:]), excluded_too=True)

    def cards_of(self, ear_ids: Collection[str], excluded_too: bool = False) -> list[EarCard]:
        """Return one card for each of these ears that is loaded."""
        found = {
            card["ear_id"]: card
            for batch, ears in self._batches_with(ear_ids)
            for card in self._cards(batch, ears, excluded_too)
        }
        return list(found.values())

    def subject_cards(self, subject: str) -> list[EarCard]:
        """Return the cards of a subject's ears, with the lowest identity score first.

        These are its kept ears, and those that were rejected as someone else's or by a reviewer.
        """
        name = f"subject {subject}"
        batch = self._batches.get(name) or self._load_batch(
            name, np.flatnonzero(self._stored("folder").folder == subject)
        )
        ears = batch.ears[batch.ears.folder == subject]
        ears = ears[ears.kept | ears.reason.isin(["identity", "review", "same_person", "conflict"])]
        return self._cards(batch, ears.sort_values(["identity_score", "quality"]))

    def decided_cards(self) -> list[EarCard]:
        """Return the card of every ear in the run that has a decision, the latest first."""
        lines, stored = self._journal.lines, self._stored("ear_id", "reviewed")
        batch = self._load_batch("decided", np.flatnonzero(stored.reviewed | stored.ear_id.isin(lines.ear_id.unique())))
        ears = batch.ears[batch.ears.reviewed]
        latest = ears.ear_id.map(lines.reset_index().groupby("ear_id")["index"].max())
        return self._cards(batch, ears.loc[latest.sort_values(ascending=False).index])

    def ears_of(self, ear_ids: Collection[str]) -> pd.DataFrame:
        """Return the rows of these ears, with their photos' `path` and hashes. Excluded ears are left out.

        The column `tab` names the browser tab that decided an ear last, and is empty text if none did.
        """
        about_photo = ["path", "content_hash", "perceptual_hash"]
        holding = self._batches_with(ear_ids) or [(self.queued, self.queued.ears[:0])]
        ears = pd.concat(ears.join(batch.photos[about_photo], on="photo") for batch, ears in holding)
        ears = ears[ears.reason != "excluded"].drop_duplicates("ear_id").reset_index(drop=True)
        return ears.assign(tab=pd.array([self._tab_of_ear.get(ear_id, "") for ear_id in ears.ear_id], "str"))

    def decide(self, ear_ids: Collection[str], word: Word, tab: str = "") -> SavedDecision:
        """Write a decision on these ears to disk, then show it."""
        ears = self.ears_of(ear_ids)
        lines = ears.assign(**_decision_and_side(ears, word))
        if word == "confirm":
            lines = lines[self._is_open(ears) | (ears.decision.isna() & (lines.decision != ""))]
        findings = dict(self._audit.findings) if self._audit else {}
        changed = self._write(lines)
        self._tab_of_ear |= dict.fromkeys(lines.ear_id, tab)
        after = self.ears_of(lines.ear_id)
        if self._audit:
            self._record_audit_findings(self._audit, after, is_judged=word != "undo")
        self._publish_changes(changed)
        self._actions.append(_Action(ears.loc[lines.index], after, findings))
        return SavedDecision(len(lines), len(self._actions) - 1)

    def take_back(self, number: int) -> list[str]:
        """Restore the ears of an action to their state before it, and return their ids.

        An ear that another tab or command has decided since then stays as it is.
        """
        action = self._actions[number]
        untouched = self.ears_of(action.after.ear_id)[_DECISION_COLUMNS].merge(action.after[_DECISION_COLUMNS]).ear_id
        ears = action.before[action.before.ear_id.isin(untouched)]
        earlier = ears[ears.reviewed]
        as_before = earlier.assign(
            decision=earlier.decision.fillna(""), side=earlier.side.where(earlier.side != earlier.model_side, "")
        )
        changed = self._write(pd.concat([ears.assign(decision="undo", side=""), as_before]))
        self._tab_of_ear |= dict(zip(ears.ear_id, ears.tab, strict=True))
        if self._audit:
            others = {key: found for key, found in self._audit.findings.items() if key not in set(untouched)}
            self._audit.findings = others | {key: action.findings[key] for key in action.findings.keys() & untouched}
            self._audit.write(self.run)
        self._publish_changes(changed)
        return ears.ear_id.tolist()

    def decide_pair(self, subject: str, other: str, decision: str, shown: str) -> None:
        """Replace the `shown` answer on whether two subjects are the same person, and update the verdicts."""
        self.subjects.decide(subject, other, decision, shown)
        self._publish_all()

    def sync_with_run(self) -> list[str] | None:
        """Load the changes that other commands have made to the run.

        If one of them has decided the run again, return the ids of the loaded ears that are now excluded. Otherwise
        return None.
        """
        record, excluded_ids = self.run.record(), None
        if _measurement_key(record) != _measurement_key(self._record):
            raise RunRebuiltError(f"{self.run} is being built again; your decisions are saved, so review it afterwards")
        if isinstance(record, DecidedRecord) and record != self._record:
            self._record, self.subjects = record, SubjectPages(self.run)
            excluded = self.run.frame(IMAGES, ["path", "excluded"]).query("excluded").path
            loaded = self.ears_of(pd.concat(batch.ears.ear_id for batch in self._batches.values()))
            excluded_ids = loaded.ear_id[loaded.path.isin(excluded)].tolist()
            released = Released.read(self.run)
            for batch in self._batches.values():
                batch.follow(record, excluded, released)
        else:
            decisions_changed = self._journal.refresh()
            pairs_changed = self.subjects.refresh()
            if not (decisions_changed or pairs_changed):
                return None
        self._journal.refresh()
        self._publish_all()
        return excluded_ids

    def _stored(self, *columns: str) -> pd.DataFrame:
        """Return these columns of the run's stored table of ears."""
        return self.run.frame(EARS, columns)

    def _batches_with(self, ear_ids: Collection[str]) -> list[tuple[Batch, pd.DataFrame]]:
        """Return each batch that holds any of these ears, with its rows of them."""
        wanted = list(ear_ids)
        found = ((batch, batch.ears[batch.ears.ear_id.isin(wanted)]) for batch in self._batches.values())
        return [(batch, ears) for batch, ears in found if len(ears)]

    def _load_batch(self, name: str, rows: np.ndarray) -> Batch:
        """Load these rows of the ears table as a batch with current verdicts, and keep it under `name`."""
        batch = self._batches[name] = Batch.load(self.run, self._record, rows)
        batch.judge(self._journal.lines, self.subjects.held_back)
        return batch

    def _write(self, lines: pd.DataFrame) -> set[str]:
        """Append these lines to the decisions file, and return the ids of the ears that they change."""
        if lines.empty:
            return set()
        was_changed_by_others = self._journal.append(lines)
        return {*lines.ear_id, *self._judge_again(None if was_changed_by_others else lines.ear_id)}

    def _judge_again(self, ear_ids: Collection[str] | None = None) -> set[str]:
        """Update the verdicts of these ears' photos, or of all, and return the ids of the ears that change."""
        batches = self._batches.values() if ear_ids is None else [batch for batch, _ in self._batches_with(ear_ids)]
        return {
            each for batch in batches for each in batch.judge(self._journal.lines, self.subjects.held_back, ear_ids)
        }

    def _publish_changes(self, changed: set[str]) -> None:
        """Make the changed cards available to the page, and pass them to `on_change`."""
        self._changes.append(changed)
        self.on_change(self.cards_of(changed))

    def _publish_all(self) -> None:
        """Judge all the loaded ears again, and make their changes and the pairs of subjects available to the page."""
        self._publish_changes(self._judge_again())
        self.pairs_version = self.version

    def _record_audit_findings(self, audit: Audit, ears: pd.DataFrame, is_judged: bool) -> None:
        """Save the audit's finding for each of these ears in its sample, or remove it unless `is_judged`."""
        for ear in ears[ears.ear_id.isin(list(audit.sides))].itertuples():
            audit.findings.pop(ear.ear_id, None)
            if is_judged:
                audit.findings[ear.ear_id] = audit.finding(ear.ear_id, ear.decision == "reject", ear.side)
        audit.write(self.run)

    def _is_open(self, ears: pd.DataFrame) -> pd.Series:
        """Return whether each ear still waits for a reviewer.

        An ear with a doubtful identity or a conflict waits until it is kept or rejected. An ear in an audit's sample
        waits until the audit has judged it, whatever was decided before.
        """
        is_open = ~ears.reviewed | ears.identity_doubtful | ((ears.reason == "conflict") & ears.decision.isna())
        if self._audit:
            return is_open.mask(
                ears.ear_id.isin(list(self._audit.sides)), ~ears.ear_id.isin(list(self._audit.findings))
            )
        return is_open

    def _cards(self, batch: Batch, ears: pd.DataFrame, excluded_too: bool = False) -> list[EarCard]:
        ears = ears if excluded_too else ears[ears.reason != "excluded"]
        ears = ears.assign(is_open=self._is_open(ears), is_audited=False)
        if self._audit:
            ears["is_audited"] = ears.ear_id.isin(list(self._audit.sides))
            ears["reviewed"] &= ~ears.is_open  # an earlier ✔ would bias the audit
        sizes: Sequence[tuple[int, int]] = batch.photos[["width", "height"]].take(ears.photo).to_numpy().tolist()
        return [
            ear_cards.card(ear, size, batch.record.rules, self.queue)
            for ear, size in zip(ears.itertuples(), sizes, strict=True)
        ]


def _measurement_key(record: RunRecord) -> tuple[object, ...]:
    """Return a value that stays the same as long as the run's ears and their row numbers do."""
    return record.state == State.MEASURING, record.weights, record.embedder, record.last_build


def _decision_and_side(ears: pd.DataFrame, word: Word) -> dict[str, str | np.ndarray]:
    """Return the `decision` and `side` to write in these ears' lines of the decisions file.

    A line with neither says that the ear was seen and left as it is.
    """
    if word in SIDES:
        return {"decision": "", "side": word}
    if word != "confirm":
        return {"decision": word, "side": ""}
    is_judgement = ears.reason.isin(_JUDGEMENT_REASONS)
    return {"decision": np.select([ears.kept, is_judgement], ["keep", "reject"], ""), "side": ""}
