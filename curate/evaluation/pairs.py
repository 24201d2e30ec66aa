"""Score every pair of a set in blocks, under the same-side, opposite-side and all-pairs protocols."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from curate.errors import InputError
from curate.evaluation import metrics
from curate.evaluation.metrics import Curve, Tally

PROTOCOLS = ("same_side", "opposite_side", "all")
MAX_EARS, MAX_GENUINE = 300_000, 40_000_000
BINS, MAX_CLUSTERS, RESAMPLES = 512, 200, 200
_BLOCK, _WORST = 2**23, 8


@dataclass
class Result:
    """One protocol. `figures` has no metrics when there is no genuine or no impostor pair."""

    figures: dict[str, float]
    curve: Curve | None = None
    cmc: np.ndarray | None = None
    histograms: np.ndarray | None = None  # genuine and impostor counts in BINS bins between `span`
    span: tuple[float, float] = (-1, 1)


@dataclass
class Scores:
    results: dict[str, Result]
    # (score, row, row), worst first
    worst_genuine: list[tuple[float, int, int]] = field(default_factory=list)
    worst_impostor: list[tuple[float, int, int]] = field(default_factory=list)


def check_size(subjects: np.ndarray) -> None:
    counts = np.unique(subjects, return_counts=True)[1]
    if len(subjects) > MAX_EARS or (counts * (counts - 1) // 2).sum() > MAX_GENUINE:
        raise InputError(
            f"a set may have {MAX_EARS:,} ears and {MAX_GENUINE:,} genuine pairs at most; score a part of it"
        )


def score_pairs(
    embeddings: np.ndarray,
    subjects: np.ndarray,
    left: np.ndarray,
    is_probe: np.ndarray | None = None,
    resamples: int = RESAMPLES,
) -> Scores:
    """Cosine scores of unit-length embeddings. Identification is all against all, unless `is_probe` names probes."""
    check_size(subjects)
    codes = np.unique(subjects, return_inverse=True)[1]
    order = np.lexsort((codes, left))
    ears = _Ears(np.ascontiguousarray(embeddings[order], np.float32), codes[order], left[order].astype(bool))
    ranks, genuine, worst = _identify(ears, None if is_probe is None else is_probe[order])
    thresholds = np.unique(np.concatenate([scores for scores, _ in genuine]))
    sample = ears.embeddings[:: max(1, len(order) // 500)]
    low = float(min((sample @ sample.T).min(), thresholds.min(initial=1))) - 0.02
    # Bins that are 1/BINS of the span resolve the scores well enough for intervals and plots; the figures are exact.
    span = (low, 1.0 + 1e-3)
    impostors, impostor_bins = _tally_impostors(ears, thresholds, span)
    genuines = [Tally(thresholds).add(scores) for scores, _ in genuine]
    genuine_bins = [
        np.bincount(clusters.astype(np.int64) * BINS + _bins(scores, span), minlength=ears.clusters * BINS).reshape(
            -1, BINS
        )
        for scores, clusters in genuine
    ]
    weights = np.random.default_rng(0).multinomial(ears.clusters, np.full(ears.clusters, 1 / ears.clusters), resamples)
    weights = np.vstack([np.ones(ears.clusters), weights]).astype(np.float32)  # the first is the set as it is
    pair_weights = weights[:, :, None] * weights[:, None, :]
    pair_weights[:, range(ears.clusters), range(ears.clusters)] = weights
    drawn = [
        np.stack([weights @ genuine_bins[kind], pair_weights.reshape(len(weights), -1) @ impostor_bins[kind]], 1)
        for kind in range(2)
    ]
    results = {}
    for protocol, kinds in zip(PROTOCOLS, ((0,), (1,), (0, 1)), strict=True):
        tallies = [sum((each[kind] for kind in kinds[1:]), each[kinds[0]]) for each in (genuines, impostors)]
        result = _verification(tallies[0], tallies[1], np.sum([drawn[kind] for kind in kinds], 0))
        result.span = span
        _add_identification(result, ranks[protocol], ears, weights)
        results[protocol] = result
    return Scores(results, *([(score, int(order[a]), int(order[b])) for score, a, b in pairs] for pairs in worst))


@dataclass
class _Ears:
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

    def blocks(self) -> Iterator[tuple[int, int]]:
        """Ranges of rows of one side."""
        step = max(1, _BLOCK // len(self.subjects))
        for start, end in ((0, self.first_left), (self.first_left, len(self.subjects))):
            yield from ((first, min(first + step, end)) for first in range(start, end, step))


def _bins(scores: np.ndarray, span: tuple[float, float]) -> np.ndarray:
    return ((scores - np.float32(span[0])) * np.float32(BINS / (span[1] - span[0]))).clip(0, BINS - 1).astype(np.int32)


def _identify(
    ears: _Ears, is_probe: np.ndarray | None
) -> tuple[dict[str, np.ndarray], list[tuple[np.ndarray, np.ndarray]], list[list]]:
    """Each probe's rank (0 without a mate); genuine scores and their clusters, by kind of pair; the worst pairs."""
    total = len(ears.subjects)
    starts = np.flatnonzero(np.diff(ears.subjects + ears.count * ears.left, prepend=-1))
    ranks = {protocol: np.zeros(total, int) for protocol in PROTOCOLS}
    genuine: list[list[tuple[np.ndarray, np.ndarray]]] = [
        [(np.zeros(0, np.float32), np.zeros(0, np.int32))] for _ in range(2)
    ]
    lowest: list[tuple[float, int, int]] = []
    highest: list[tuple[float, int, int]] = []
    for start, end in ears.blocks():
        scores, rows, own = (
            ears.embeddings[start:end] @ ears.embeddings.T,
            np.arange(end - start),
            ears.subjects[start:end],
        )
        same_subject = own[:, None] == ears.subjects
        first, second = np.nonzero(same_subject)
        first, second = first[second > first + start], second[second > first + start]
        found, opposite = scores[first, second], ears.left[second] != ears.left[start]
        for kind, chosen in enumerate((~opposite, opposite)):
            genuine[kind].append((found[chosen], ears.cluster[second[chosen]]))
        lowest += [(float(found[index]), first[index] + start, second[index]) for index in np.argsort(found)[:_WORST]]
        scores[rows, rows + start] = -np.inf
        gallery = scores if is_probe is None else np.where(is_probe, -np.inf, scores)
        best = np.full((2, len(rows), ears.count), -np.inf, np.float32)
        best[ears.left[starts].astype(int), :, ears.subjects[starts]] = np.maximum.reduceat(gallery, starts, axis=1).T
        side = int(ears.left[start])
        for protocol, table in zip(PROTOCOLS, (best[side], best[1 - side], best.max(0)), strict=True):
            mate = table[rows, own]
            probing = np.isfinite(mate) & (True if is_probe is None else is_probe[start:end])
            ranks[protocol][start:end] = (table >= mate[:, None]).sum(1) * probing  # a tie counts against the probe
        scores[same_subject] = -np.inf
        nearest = scores.argmax(1)
        for row in np.argsort(-scores[rows, nearest])[: 2 * _WORST]:
            if np.isfinite(scores[row, nearest[row]]):
                low, high = sorted((row + start, nearest[row]))
                highest.append((float(scores[row, nearest[row]]), low, high))
    distinct = {(first, second): score for score, first, second in highest}
    highest = sorted(((score, *pair) for pair, score in distinct.items()), reverse=True)
    joined = [
        (np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])) for parts in genuine
    ]
    return ranks, joined, [sorted(lowest)[:_WORST], highest[:_WORST]]


def _tally_impostors(ears: _Ears, thresholds: np.ndarray, span: tuple[float, float]) -> tuple[list[Tally], np.ndarray]:
    """For same- and opposite-side pairs: the tally, and a histogram for each pair of clusters."""
    tallies = [Tally(thresholds), Tally(thresholds)]
    width = ears.clusters * BINS
    histograms = np.zeros((2, ears.clusters, width), np.float32)
    total = len(ears.subjects)
    for start, end in ears.blocks():
        on_left = bool(ears.left[start])
        for kind, (first, last) in enumerate(
            [(start, total)] if on_left else [(start, ears.first_left), (ears.first_left, total)]
        ):
            scores = ears.embeddings[start:end] @ ears.embeddings[first:last].T
            # On one side, subjects are in order, so "a later subject" takes each pair once.
            impostor = (np.not_equal if kind else np.less)(ears.subjects[start:end, None], ears.subjects[first:last])
            tallies[kind].add(scores[impostor])
            cells = _bins(scores, span) + ears.cluster[first:last] * BINS
            clusters, edges = np.unique(ears.cluster[start:end], return_index=True)
            for cluster, top, bottom in zip(clusters, edges, [*edges[1:], end - start], strict=True):
                histograms[kind, cluster] += np.bincount(cells[top:bottom][impostor[top:bottom]], minlength=width)
    return tallies, histograms.reshape(2, -1, BINS)


def _verification(genuine: Tally, impostor: Tally, drawn: np.ndarray) -> Result:
    counts = {"genuine": int(genuine.moments[0]), "impostor": int(impostor.moments[0])}
    if not all(counts.values()):
        return Result(dict(counts))
    curve = metrics.curve_of(genuine, impostor)
    figures = metrics.figures(curve, genuine.moments, impostor.moments)
    binned = np.array([list(metrics.of_histograms(*pair).values()) for pair in drawn if pair.sum(1).all()])
    for name, column in zip(metrics.METRICS, binned.T, strict=True):
        figures |= _interval(name, column[1:] - column[0] + figures[name])
    corners = np.unique(
        np.searchsorted(-curve.fmr, -np.append(1, np.geomspace(1, 1e-7, 700))).clip(max=len(curve.fmr) - 1)
    )
    return Result(counts | figures, Curve(curve.fmr[corners], curve.fnmr[corners]), histograms=drawn[0])


def _add_identification(result: Result, ranks: np.ndarray, ears: _Ears, weights: np.ndarray) -> None:
    probes = ranks > 0
    result.figures["probes"] = int(probes.sum())
    if not probes.any():
        return
    ranks, clusters = ranks[probes], ears.cluster[probes]
    result.cmc = metrics.cmc(ranks, ears.count)
    drawn = weights @ np.bincount(clusters, minlength=ears.clusters)
    for name, credit in (
        ("rank_1", ranks == 1),
        ("rank_5", ranks <= 5),
        ("aucmc", 1 - (ranks - 1) / ears.count),
    ):
        means = (weights @ np.bincount(clusters, credit, ears.clusters))[drawn > 0] / drawn[drawn > 0]
        result.figures |= {name: float(credit.mean())} | _interval(name, means[1:])


def _interval(name: str, draws: np.ndarray) -> dict[str, float]:
    if not len(draws):
        return {}
    low, high = np.percentile(draws if name == "d_prime" else draws.clip(0, 1), (2.5, 97.5))
    return {f"{name}_low": float(low), f"{name}_high": float(high)}
