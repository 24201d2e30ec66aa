"""Score every pair of a set in blocks, under the same-side, opposite-side and all-pairs protocols."""

from dataclasses import dataclass, field

import numpy as np

from curate.errors import InputError
from curate.evaluation import metrics
from curate.evaluation.identification import PROTOCOLS, Genuine, Pair, SortedEars, identify
from curate.evaluation.metrics import Curve, Tally

MAX_EARS, MAX_GENUINE = 300_000, 40_000_000
BINS, RESAMPLES = 512, 200
_KINDS_OF_PAIR = ((0,), (1,), (0, 1))  # by protocol: 0 for same-side pairs, 1 for opposite-side ones
_SPAN_SAMPLE = 500  # ears
_SPAN_MARGINS = (0.02, 1e-3)  # below the lowest score seen, and above 1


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
    # worst first
    worst_genuine: list[Pair] = field(default_factory=list)
    worst_impostor: list[Pair] = field(default_factory=list)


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
    ears = SortedEars(np.ascontiguousarray(embeddings[order], np.float32), codes[order], left[order].astype(bool))
    found = identify(ears, None if is_probe is None else is_probe[order])
    thresholds = np.unique(np.concatenate([genuine.scores for genuine in found.genuine]))
    span = _span(ears, thresholds)
    impostors, impostor_bins = _tally_impostors(ears, thresholds, span)
    genuines = [Tally(thresholds).add(genuine.scores) for genuine in found.genuine]
    weights = _resampled_clusters(ears.clusters, resamples)
    drawn = [
        _drawn_histograms(genuine, impostor, weights, span)
        for genuine, impostor in zip(found.genuine, impostor_bins, strict=True)
    ]
    results = {}
    for protocol, kinds in zip(PROTOCOLS, _KINDS_OF_PAIR, strict=True):
        tallies = [sum((each[kind] for kind in kinds[1:]), each[kinds[0]]) for each in (genuines, impostors)]
        result = _verification(tallies[0], tallies[1], np.sum([drawn[kind] for kind in kinds], 0))
        result.span = span
        _add_identification(result, found.ranks[protocol], ears, weights)
        results[protocol] = result

    def as_given(pairs: list[Pair]) -> list[Pair]:
        return [Pair(pair.score, int(order[pair.first]), int(order[pair.second])) for pair in pairs]

    return Scores(results, as_given(found.worst_genuine), as_given(found.worst_impostor))


def _span(ears: SortedEars, genuine_scores: np.ndarray) -> tuple[float, float]:
    """The range of the histograms behind intervals and plots. The figures themselves are exact."""
    sample = ears.embeddings[:: max(1, len(ears.subjects) // _SPAN_SAMPLE)]
    lowest = float(min((sample @ sample.T).min(), genuine_scores.min(initial=1)))
    return lowest - _SPAN_MARGINS[0], 1 + _SPAN_MARGINS[1]


def _resampled_clusters(clusters: int, resamples: int) -> np.ndarray:
    """How often each cluster of subjects is in each draw. The first draw is the set as it is."""
    draws = np.random.default_rng(0).multinomial(clusters, np.full(clusters, 1 / clusters), resamples)
    return np.vstack([np.ones(clusters), draws]).astype(np.float32)


def _drawn_histograms(
    genuine: Genuine, impostor_bins: np.ndarray, weights: np.ndarray, span: tuple[float, float]
) -> np.ndarray:
    """(draws, 2, BINS): the genuine and the impostor scores of each draw."""
    clusters = weights.shape[1]
    cells = genuine.clusters.astype(np.int64) * BINS + _bins(genuine.scores, span)
    genuine_bins = np.bincount(cells, minlength=clusters * BINS).reshape(-1, BINS)
    pair_weights = weights[:, :, None] * weights[:, None, :]
    pair_weights[:, range(clusters), range(clusters)] = weights
    return np.stack([weights @ genuine_bins, pair_weights.reshape(len(weights), -1) @ impostor_bins], 1)


def _bins(scores: np.ndarray, span: tuple[float, float]) -> np.ndarray:
    return ((scores - np.float32(span[0])) * np.float32(BINS / (span[1] - span[0]))).clip(0, BINS - 1).astype(np.int32)


def _tally_impostors(
    ears: SortedEars, thresholds: np.ndarray, span: tuple[float, float]
) -> tuple[list[Tally], np.ndarray]:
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


def _add_identification(result: Result, ranks: np.ndarray, ears: SortedEars, weights: np.ndarray) -> None:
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
