"""One pass over a set's scores, in blocks: each probe's rank, every genuine score, and the worst pairs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from curate.evaluation.scoring.bootstrap import clusters_of

PROTOCOLS = ("same_side", "opposite_side", "all")
_SCORES_PER_BLOCK = 2**23
WORST_PAIRS = 8  # of each kind, for the report


class Pair(NamedTuple):
    score: float
    first: int  # the rows of the two ears
    second: int


class Genuine(NamedTuple):
    """Genuine pairs, with an entry for each pair in each array."""

    scores: np.ndarray
    first: np.ndarray  # the rows of the two ears
    second: np.ndarray


class Ranks(NamedTuple):
    """Each ear's identification rank under one protocol."""

    ranks: np.ndarray  # 0 for an ear that is not a probe, or whose subject is not in the gallery
    candidates: np.ndarray  # the number of subjects that it is ranked among
    own_scores: np.ndarray  # the best score of its own subject
    stranger_scores: np.ndarray  # the best score of any other subject; NaN if it is not searched for as a stranger
    subjects: int = 0  # the largest number that any probe of the whole set is ranked among

    def of(self, rows: np.ndarray) -> "Ranks":
        """Return the ranks of these ears only."""
        return Ranks(
            self.ranks[rows], self.candidates[rows], self.own_scores[rows], self.stranger_scores[rows], self.subjects
        )

    @classmethod
    def joined(cls, blocks: Sequence["Ranks"]) -> "Ranks":
        """Return the ranks of a whole set, from those of its blocks in order."""
        ranks, candidates, own_scores, stranger_scores = map(np.hstack, list(zip(*blocks, strict=True))[:-1])
        return cls(ranks, candidates, own_scores, stranger_scores, int(candidates[ranks > 0].max(initial=1)))


@dataclass
class SortedEars:
    """A set's ears, sorted by side (right first) and then by subject."""

    embeddings: np.ndarray
    subjects: np.ndarray
    left: np.ndarray
    sessions: np.ndarray  # a subject's ears with the same number are from one photo or session, and are not compared

    def __post_init__(self) -> None:
        self.count = int(self.subjects.max()) + 1
        self.cluster = clusters_of(self.subjects)
        self.clusters = int(self.cluster.max()) + 1
        self.first_left = int((~self.left).sum())
        is_new_subject = np.diff(self.subjects, prepend=-1) != 0
        is_new_side = np.diff(self.left.astype(int), prepend=-1) != 0
        self.starts = np.flatnonzero(is_new_subject | is_new_side)  # the first row of each side of each subject

    def blocks(self) -> Iterator[tuple[int, int]]:
        """Yield the start and end of each block of rows. A block has ears of one side only."""
        step = max(1, _SCORES_PER_BLOCK // len(self.subjects))
        for start, end in ((0, self.first_left), (self.first_left, len(self.subjects))):
            yield from ((first, min(first + step, end)) for first in range(start, end, step))


@dataclass
class Identification:
    """What the pass finds. Each list has the same-side pairs, and then the opposite-side pairs."""

    ranks: dict[str, Ranks]  # by protocol
    genuine: list[Genuine]
    lowest_genuine: list[list[Pair]]  # at least the `WORST_PAIRS` lowest, in any order
    highest_impostor: list[list[Pair]]


class _Searches(NamedTuple):
    """The part that each ear plays in identification."""

    is_in_gallery: np.ndarray
    is_probe: np.ndarray
    is_stranger: np.ndarray  # it is searched for among the other subjects alone

    @classmethod
    def of(cls, subjects: np.ndarray, is_probe: np.ndarray | None) -> "_Searches":
        """Return the parts. Strangers are the probes whose subject has no gallery ear, or else all the probes."""
        if is_probe is None:
            every_ear = np.ones(len(subjects), bool)
            return cls(every_ear, every_ear, every_ear)
        is_not_enrolled = ~np.isin(subjects, subjects[~is_probe])
        return cls(~is_probe, is_probe, is_not_enrolled if is_not_enrolled.any() else is_probe)


def identify(ears: SortedEars, is_probe: np.ndarray | None) -> Identification:
    """Rank each probe, and collect the genuine scores and the worst pairs.

    Every ear is a probe against all the others, unless `is_probe` separates the probes from the gallery.
    """
    searches = _Searches.of(ears.subjects, is_probe)
    ranks: list[dict[str, Ranks]] = []
    same_side, opposite_side = ([Genuine(np.zeros(0, np.float32), *np.zeros((2, 0), np.int32))] for _ in range(2))
    highest: list[list[Pair]] = [[], []]
    right_ears, left_ears = slice(0, ears.first_left), slice(ears.first_left, None)
    for start, end in ears.blocks():
        scores = ears.embeddings[start:end] @ ears.embeddings.T
        rows, mates = (each.astype(np.int32) for each in np.nonzero(ears.subjects[start:end, None] == ears.subjects))
        shares_its_session = ears.sessions[rows + start] == ears.sessions[mates]  # as each ear does with itself

        is_a_pair = (mates > rows + start) & ~shares_its_session
        genuine = Genuine(scores[rows[is_a_pair], mates[is_a_pair]], rows[is_a_pair] + start, mates[is_a_pair])
        is_opposite = ears.left[genuine.second] != ears.left[start]
        same_side.append(Genuine(*(each[~is_opposite] for each in genuine)))
        opposite_side.append(Genuine(*(each[is_opposite] for each in genuine)))

        scores[rows[shares_its_session], mates[shares_its_session]] = -np.inf
        ranks.append(_ranks(ears, scores, start, searches))

        scores[rows, mates] = -np.inf
        columns_by_kind = [left_ears] if ears.left[start] else [right_ears, left_ears]  # so that each pair comes once
        for pairs, columns in zip(highest, columns_by_kind, strict=False):
            pairs += _highest_impostors(scores[:, columns], start, columns.start)
    by_kind = [Genuine(*map(np.concatenate, zip(*parts, strict=True))) for parts in (same_side, opposite_side)]
    return Identification(
        ranks={protocol: Ranks.joined([block[protocol] for block in ranks]) for protocol in PROTOCOLS},
        genuine=by_kind,
        lowest_genuine=list(map(_lowest, by_kind)),
        highest_impostor=[list({(pair.first, pair.second): pair for pair in pairs}.values()) for pairs in highest],
    )


def _ranks(ears: SortedEars, scores: np.ndarray, start: int, searches: _Searches) -> dict[str, Ranks]:
    """Return the ranks of a block's ears, by protocol.

    Subjects are ranked by their best match. A tie counts against the probe.
    """
    rows, block = np.arange(len(scores)), slice(start, start + len(scores))
    gallery = scores if searches.is_in_gallery.all() else np.where(searches.is_in_gallery, scores, -np.inf)
    best = np.full((2, len(scores), ears.count), -np.inf, np.float32)  # by side, probe and subject
    sides, subjects = ears.left[ears.starts].astype(int), ears.subjects[ears.starts]
    best[sides, :, subjects] = np.maximum.reduceat(gallery, ears.starts, axis=1).T
    own_side = int(ears.left[start])
    ranks = {}
    for protocol, matches in zip(PROTOCOLS, (best[own_side], best[1 - own_side], best.max(0)), strict=True):
        own = matches[rows, ears.subjects[block]]
        is_ranked = np.isfinite(own) & searches.is_probe[block]
        rank, candidates = (matches >= own[:, None]).sum(1), np.isfinite(matches).sum(1)
        matches[rows, ears.subjects[block]] = -np.inf
        best_other = matches.max(1)
        stranger_scores = np.where(searches.is_stranger[block] & np.isfinite(best_other), best_other, np.nan)
        ranks[protocol] = Ranks(np.where(is_ranked, rank, 0), candidates, own, stranger_scores)
    return ranks


def _lowest(genuine: Genuine) -> list[Pair]:
    """Return the genuine pairs that have the lowest scores."""
    count = min(WORST_PAIRS, len(genuine.scores))
    lowest = np.argpartition(genuine.scores, count - 1)[:count] if count else ()
    return [Pair(*(each[pair].item() for each in genuine)) for pair in lowest]


def _highest_impostors(scores: np.ndarray, first_row: int, first_column: int) -> list[Pair]:
    """Return the impostor pairs that have the highest scores in a part of the score matrix.

    Genuine pairs must have a score of -inf in `scores`. A pair may come twice, once from each of its ears.
    """
    # The highest scores lie in these rows, and one row may hold several of them.
    rows = np.argsort(-scores.max(axis=1, initial=-np.inf))[: 2 * WORST_PAIRS]
    cells = np.argsort(-scores[rows], axis=None)[: 2 * WORST_PAIRS]
    places, others = np.divmod(cells, max(1, scores.shape[1]))
    return [
        Pair(float(scores[row, other]), *sorted((int(row) + first_row, int(other) + first_column)))
        for row, other in zip(rows[places], others, strict=True)
        if np.isfinite(scores[row, other])
    ]
