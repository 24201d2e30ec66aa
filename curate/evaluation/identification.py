"""One pass over a set's scores, in blocks: each probe's rank, every genuine score, and the worst pairs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

PROTOCOLS = ("same_side", "opposite_side", "all")
MAX_CLUSTERS = 200
_BLOCK = 2**23  # scores at once
_WORST = 8


class Pair(NamedTuple):
    score: float
    first: int  # rows
    second: int


class Genuine(NamedTuple):
    scores: np.ndarray
    clusters: np.ndarray


@dataclass
class SortedEars:
    """Sorted by side, right first, then by subject."""

    embeddings: np.ndarray
    subjects: np.ndarray
    left: np.ndarray

    def __post_init__(self) -> None:
        self.count = int(self.subjects.max()) + 1
        # With many subjects, groups of them are resampled together, which bounds the memory.
        self.clusters = min(self.count, MAX_CLUSTERS)
        self.cluster = (self.subjects * self.clusters // self.count).astype(np.int32)
        self.first_left = int((~self.left).sum())
        self.starts = np.flatnonzero(np.diff(self.subjects + self.count * self.left, prepend=-1))  # of a subject's side

    def blocks(self) -> Iterator[tuple[int, int]]:
        """Ranges of rows of one side."""
        step = max(1, _BLOCK // len(self.subjects))
        for start, end in ((0, self.first_left), (self.first_left, len(self.subjects))):
            yield from ((first, min(first + step, end)) for first in range(start, end, step))


@dataclass
class Identification:
    ranks: dict[str, np.ndarray]  # by protocol; 0 for an ear that is no probe, or has no mate
    genuine: list[Genuine]  # of same-side pairs, then of opposite-side ones
    worst_genuine: list[Pair]  # worst first
    worst_impostor: list[Pair]


def identify(ears: SortedEars, is_probe: np.ndarray | None) -> Identification:
    """All against all, unless `is_probe` parts the probes from the gallery."""
    ranks = {protocol: np.zeros(len(ears.subjects), int) for protocol in PROTOCOLS}
    same_side, opposite_side = ([Genuine(np.zeros(0, np.float32), np.zeros(0, np.int32))] for _ in range(2))
    lowest: list[Pair] = []
    highest: list[Pair] = []
    for start, end in ears.blocks():
        scores = ears.embeddings[start:end] @ ears.embeddings.T
        same_subject = ears.subjects[start:end, None] == ears.subjects

        first, second = _each_pair_once(same_subject, start)
        genuine, is_opposite = scores[first - start, second], ears.left[second] != ears.left[start]
        same_side.append(Genuine(genuine[~is_opposite], ears.cluster[second[~is_opposite]]))
        opposite_side.append(Genuine(genuine[is_opposite], ears.cluster[second[is_opposite]]))
        lowest += [Pair(float(genuine[pair]), first[pair], second[pair]) for pair in np.argsort(genuine)[:_WORST]]

        np.fill_diagonal(scores[:, start:end], -np.inf)  # no ear is its own mate
        for protocol, found in _ranks(ears, scores, start, is_probe).items():
            ranks[protocol][start:end] = found

        scores[same_subject] = -np.inf
        highest += _nearest_impostors(scores, start)
    distinct = {(pair.first, pair.second): pair for pair in highest}.values()
    return Identification(
        ranks,
        genuine=[Genuine(*map(np.concatenate, zip(*parts, strict=True))) for parts in (same_side, opposite_side)],
        worst_genuine=sorted(lowest)[:_WORST],
        worst_impostor=sorted(distinct, reverse=True)[:_WORST],
    )


def _each_pair_once(is_pair: np.ndarray, start: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows, in the whole set, of the pairs of a block that begins at `start`."""
    first, second = np.nonzero(is_pair)
    is_forward = second > first + start
    return first[is_forward] + start, second[is_forward]


def _ranks(ears: SortedEars, scores: np.ndarray, start: int, is_probe: np.ndarray | None) -> dict[str, np.ndarray]:
    """Subjects rank by their best match. A tie counts against the probe."""
    rows, block = np.arange(len(scores)), slice(start, start + len(scores))
    gallery = scores if is_probe is None else np.where(is_probe, -np.inf, scores)
    best = np.full((2, len(scores), ears.count), -np.inf, np.float32)  # by side, probe and subject
    sides, subjects = ears.left[ears.starts].astype(int), ears.subjects[ears.starts]
    best[sides, :, subjects] = np.maximum.reduceat(gallery, ears.starts, axis=1).T
    own_side = int(ears.left[start])
    ranks = {}
    for protocol, matches in zip(PROTOCOLS, (best[own_side], best[1 - own_side], best.max(0)), strict=True):
        mate = matches[rows, ears.subjects[block]]
        counts = np.isfinite(mate) & (True if is_probe is None else is_probe[block])
        ranks[protocol] = (matches >= mate[:, None]).sum(1) * counts
    return ranks


def _nearest_impostors(scores: np.ndarray, start: int) -> list[Pair]:
    """Genuine pairs have a score of -inf here. A pair may come twice, once from each of its ears."""
    nearest = scores.argmax(1)
    best = scores[np.arange(len(scores)), nearest]
    rows = [row for row in np.argsort(-best)[: 2 * _WORST] if np.isfinite(best[row])]
    return [Pair(float(best[row]), *sorted((row + start, nearest[row]))) for row in rows]
