"""Choose a bounded queue of ears to review: the test split's suspects, then an even share for each view, by doubt."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from curate.cleaning.decisions.audit import Audit
from curate.cleaning.verdicts import BORDERLINE_EAR_SCORE, DOUBTFUL_SIDE_SCORE
from curate.errors import InputError
from curate.runs.reasons import REASONS, REASONS_A_REVIEWER_CANNOT_LIFT
from curate.runs.run import EARS, IMAGES, Run

PHOTO_VIEWS = ("more than two ears", "doubtful owner", "copied elsewhere", "rejected: owner")
BY_SUBJECT = "by subject"
_REJECTED = "rejected: "
_COLUMNS = [
    *("photo", "ear_nonear", "side_score", "kept", "reason", "reviewed", "doubt"),
    *("owner_doubtful", "identity_doubtful", "identity_score"),
]
_MAX_EARLIER_EARS = 2000  # ears with earlier decisions that join the grid; the panel lists them all
_TIE_BREAK_NOISE = 1e-4  # the most that is added at random to a doubt
_SUSPECT_TURN = -1  # before the first turn of any view


@dataclass(frozen=True)
class Queue:
    """The ears that a review shows, as row numbers of the ears table."""

    rows: np.ndarray  # of the ears table, in the order to review them in
    earlier: np.ndarray  # more rows to show in the grid: ears that have been decided before
    views: dict[str, np.ndarray]  # by name, whether each of the run's ears belonged to it at the start

    @cached_property
    def listed(self) -> np.ndarray:
        """The rows of all the ears that the views may hold."""
        return np.concatenate([self.rows, self.earlier])

    @cached_property
    def view_names(self) -> list[str]:
        """The views that the App offers: those with an ear in the run, and that of the reviewer's rejections."""
        return [name for name, members in self.views.items() if members.any() or name == f"{_REJECTED}review"]

    def views_of(self, row: int, reason: str | None) -> list[str]:
        """Return the views that hold an ear now, in the grid and in the panel. `reason` is None for a kept ear."""
        if row not in self._listed_set:
            return []
        of_verdict = _REJECTED + reason if reason else BY_SUBJECT

        def holds(name: str) -> bool:
            follows_verdicts = name == BY_SUBJECT or name.startswith(_REJECTED)
            return name == of_verdict if follows_verdicts else self.views[name][row]

        return list(filter(holds, self.view_names))

    @cached_property
    def _listed_set(self) -> set[int]:
        return set(self.listed.tolist())


def choose_queue(run: Run, limit: int, subjects: Sequence[str] = (), audit: Audit | None = None) -> Queue:
    """Return a queue of about `limit` doubtful ears, from `subjects` if any are given; or the audit's sample."""
    columns = [*_COLUMNS, *(["folder"] if subjects else []), *(["ear_id"] if audit else [])]
    ears = run.arrow(EARS, columns).to_pandas(categories=["reason"])
    views = _views(ears, run.frame(IMAGES, ["copy_elsewhere"]), run.record().rules.min_ear_score)
    allowed = ~ears.reason.isin(REASONS_A_REVIEWER_CANNOT_LIFT).to_numpy()
    for subject in subjects:
        if not (ears.folder == subject).any():
            raise InputError(f"{run} has no ear of a subject named {subject!r}")
    if subjects:
        allowed = allowed & ears.folder.isin(subjects).to_numpy()
    if not allowed.any():
        raise InputError(f"{run} has no ear to review")
    if audit:
        rows = pd.Index(ears.ear_id).get_indexer(list(audit.sides))
        return Queue(rows[(rows >= 0) & allowed[rows]], np.zeros(0, int), views)
    rows = _with_ears_of_same_photos(_most_doubtful(ears, views, allowed, limit), ears)
    earlier = np.setdiff1d(np.flatnonzero(allowed & ears.reviewed), rows)
    rejected_first = np.argsort((ears.reason != "review").to_numpy()[earlier], kind="stable")
    return Queue(rows, earlier[rejected_first[:_MAX_EARLIER_EARS]], views)


def _most_doubtful(ears: pd.DataFrame, views: dict[str, np.ndarray], allowed: np.ndarray, limit: int) -> np.ndarray:
    """Return the rows of up to `limit` allowed ears.

    The test split's identity suspects come first. Then the views take turns, each giving its most doubtful ear. Settled
    ears, which have been reviewed and have no doubt left, come last.
    """
    is_settled = (ears.reviewed & (ears.doubt == 0)).to_numpy()
    doubt = ears.doubt.to_numpy()
    priority = np.where(is_settled, -1, doubt) + np.random.default_rng(0).random(len(ears)) * _TIE_BREAK_NOISE
    suspects = np.flatnonzero(allowed & ears.identity_doubtful & (ears.doubt == 1))  # those of the test split
    turns = [pd.Series(_SUSPECT_TURN, suspects[np.argsort(ears.identity_score.to_numpy()[suspects])])]
    for members in views.values():
        rows = np.flatnonzero(members & allowed)
        rows = rows[np.argpartition(-priority[rows], limit)[:limit]] if len(rows) > limit else rows
        rows = rows[np.argsort(-priority[rows])]
        turn = np.arange(len(rows))
        turn[is_settled[rows]] += limit  # after the unsettled ears of every view
        turns.append(pd.Series(turn, rows))
    return pd.concat(turns).sort_values(kind="stable").index.unique()[:limit].to_numpy()


def _with_ears_of_same_photos(chosen: np.ndarray, ears: pd.DataFrame) -> np.ndarray:
    """Return the chosen rows and the other ears of their photos, by falling doubt. Ties keep the chosen order."""
    rows = pd.unique(np.concatenate([chosen, np.flatnonzero(np.isin(ears.photo, ears.photo[chosen]))]))
    return rows[np.argsort(-ears.doubt.to_numpy()[rows], kind="stable")]


def _views(ears: pd.DataFrame, photos: pd.DataFrame, min_ear_score: float) -> dict[str, np.ndarray]:
    """Return, for each view's name, a mask of the run's ears that belong to it."""
    photo, is_ear = ears.photo.to_numpy(), (ears.ear_nonear >= min_ear_score).to_numpy()
    views = {
        "borderline score": (ears.ear_nonear - min_ear_score).abs() <= BORDERLINE_EAR_SCORE,
        "doubtful side": ears.kept & (ears.side_score < DOUBTFUL_SIDE_SCORE),
        "doubtful owner": ears.owner_doubtful,
        "doubtful identity": ears.identity_doubtful,
        "more than two ears": np.bincount(photo, is_ear, len(photos))[photo] > 2,
        "copied elsewhere": photos.copy_elsewhere.to_numpy()[photo],
        BY_SUBJECT: ears.kept,
    } | {
        _REJECTED + reason: ears.reason == reason for reason in REASONS if reason not in REASONS_A_REVIEWER_CANNOT_LIFT
    }
    return {name: np.asarray(members) for name, members in views.items()}
