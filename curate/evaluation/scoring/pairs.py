"""Score every pair of a set in blocks, under the same-side, opposite-side and all-pairs protocols."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from curate.errors import InputError
from curate.evaluation.scoring import bootstrap
from curate.evaluation.scoring.discard import GenuinePairs
from curate.evaluation.scoring.metrics import (
    Tally,
    candidate_thresholds,
    curve_of,
    of_curve,
    of_histograms,
    thresholds_of,
)
from curate.evaluation.scoring.ranking import PROTOCOLS, WORST_PAIRS, Genuine, Pair, Ranks, SortedEars, identify
from curate.evaluation.scoring.result import BINS, Result, ScoreSpan
from curate.evaluation.scoring.searches import with_ranks

MAX_EARS = 300_000
MAX_GENUINE_PAIRS = 40_000_000
_SAME_SIDE = 0  # the two kinds of pair, as positions in lists and arrays
_OPPOSITE_SIDE = 1
_KINDS_OF_PAIR = {"same_side": [_SAME_SIDE], "opposite_side": [_OPPOSITE_SIDE], "all": [_SAME_SIDE, _OPPOSITE_SIDE]}
_SPAN_SAMPLE_EARS = 500
_OUTLIER_IQRS = 3  # a score this many interquartile ranges below the lower quartile is an outlier


class _Impostors(NamedTuple):
    """The impostor scores of each kind of pair."""

    tallies: list[Tally]
    histograms: np.ndarray  # (kinds of pair, pairs of clusters, BINS)


@dataclass
class Scores:
    """All that scoring a set gives. Its dictionaries are by protocol."""

    results: dict[str, Result]
    ranks: dict[str, Ranks]
    same_side_pairs: GenuinePairs | None  # the genuine same-side pairs
    worst_genuine: dict[str, list[Pair]]  # worst first
    worst_impostor: dict[str, list[Pair]]


def check_size(subjects: np.ndarray) -> None:
    """Refuse a set that has too many ears or genuine pairs to score."""
    counts = np.unique(subjects, return_counts=True)[1]
    if len(subjects) > MAX_EARS or (counts * (counts - 1) // 2).sum() > MAX_GENUINE_PAIRS:
        raise InputError(
            f"a set may have {MAX_EARS:,} ears and {MAX_GENUINE_PAIRS:,} genuine pairs at most; score a part of it"
        )


def score_pairs(
    embeddings: np.ndarray,
    subjects: np.ndarray,
    left: np.ndarray,
    is_probe: np.ndarray | None = None,
    resamples: int = bootstrap.RESAMPLES,
    sessions: np.ndarray | None = None,
) -> Scores:
    """Score every pair of unit-length embeddings by cosine similarity, and return each protocol's result.

    Identification is all against all, unless `is_probe` names probes. Two ears of a subject with the same number in
    `sessions` are never compared.
    """
    check_size(subjects)
    codes = np.unique(subjects, return_inverse=True)[1]
    order = np.lexsort((codes, left))
    vectors = np.ascontiguousarray(embeddings[order], np.float32)
    in_sessions = order if sessions is None else sessions[order]
    ears = SortedEars(vectors, codes[order], left[order].astype(bool), in_sessions)
    found = identify(ears, None if is_probe is None else is_probe[order])
    genuine_scores = np.unique(np.concatenate([genuine.scores for genuine in found.genuine]))
    span = _span(ears, genuine_scores)
    thresholds = candidate_thresholds(genuine_scores, span.low)
    impostors, impostor_bins = _tally_impostors(ears, thresholds, span)
    genuines = [Tally(thresholds).add(genuine.scores) for genuine in found.genuine]
    drawn = _drawn_histograms(ears, found.genuine, impostor_bins, span, resamples)
    ranks = {protocol: each.of(np.argsort(order)) for protocol, each in found.ranks.items()}
    results = {}
    for protocol in PROTOCOLS:
        kinds = _KINDS_OF_PAIR[protocol]
        result = _verification(_combined(genuines, kinds), _combined(impostors, kinds), drawn[kinds].sum(axis=0))
        with_a_pair = np.unique(np.concatenate([ears.subjects[found.genuine[kind].first] for kind in kinds]))
        result = replace(result, span=span, subjects=len(with_a_pair))
        results[protocol] = with_ranks(result, ranks[protocol], codes, resamples)

    def worst(by_kind: list[list[Pair]], highest: bool) -> dict[str, list[Pair]]:
        """Return each protocol's worst pairs, with their rows in the caller's order."""
        return {
            protocol: [
                Pair(pair.score, int(order[pair.first]), int(order[pair.second]))
                for pair in sorted({pair for kind in kinds for pair in by_kind[kind]}, reverse=highest)[:WORST_PAIRS]
            ]
            for protocol, kinds in _KINDS_OF_PAIR.items()
        }

    same_side_pairs = _same_side_outcomes(found.genuine[_SAME_SIDE], results["same_side"], order)
    return Scores(
        results, ranks, same_side_pairs, worst(found.lowest_genuine, False), worst(found.highest_impostor, True)
    )


def _combined(tallies: list[Tally], kinds: list[int]) -> Tally:
    """Return the sum of the tallies of these kinds of pair."""
    first, *others = (tallies[kind] for kind in kinds)
    return sum(others, first)


def _span(ears: SortedEars, genuine_scores: np.ndarray) -> ScoreSpan:
    """Return the range of the histograms behind intervals and plots. The metrics themselves are exact.

    The range leaves out the scores of a few odd images. Otherwise a model whose other scores lie close together would
    fill only a few bins.
    """
    sample = ears.embeddings[:: max(1, len(ears.subjects) // _SPAN_SAMPLE_EARS)]
    scores = np.append((sample @ sample.T)[np.triu_indices(len(sample), 1)], genuine_scores[-1:])
    lowest, lower, upper, highest = np.percentile(scores if len(scores) else [0], [0, 25, 75, 100])
    return ScoreSpan.around(max(lowest, lower - _OUTLIER_IQRS * (upper - lower)), highest)


def _same_side_outcomes(genuine: Genuine, result: Result, order: np.ndarray) -> GenuinePairs | None:
    """Return the genuine same-side pairs, and which are false non-matches at an FMR of 1%."""
    if result.curve is None:
        return None
    is_missed = np.zeros(len(genuine.scores), bool)
    is_missed[np.argsort(genuine.scores)[: round(result.metrics["fnmr_at_fmr_1"] * len(is_missed))]] = True
    rows = order.astype(np.int32)
    return GenuinePairs(rows[genuine.first], rows[genuine.second], is_missed)


def _drawn_histograms(
    ears: SortedEars, genuine: list[Genuine], impostor_bins: np.ndarray, span: ScoreSpan, resamples: int
) -> np.ndarray:
    """Return each draw's genuine and impostor histograms, with the shape (kinds of pair, draws, 2, BINS).

    First comes the set as it is, then the draws of subjects, then the draws of pairs of subjects.
    """
    weights = bootstrap.resampled(ears.clusters, resamples)
    of_pairs, of_subjects = bootstrap.pair_weights(weights), np.vstack([weights, np.ones_like(weights[1:])])
    drawn = []
    for pairs, impostors in zip(genuine, impostor_bins, strict=True):
        genuine_bins = span.histograms(pairs.scores, ears.cluster[pairs.first], ears.clusters)
        drawn.append(np.stack([of_subjects @ genuine_bins, of_pairs @ impostors], 1))
    return np.stack(drawn)


def _tally_impostors(ears: SortedEars, thresholds: np.ndarray, span: ScoreSpan) -> _Impostors:
    """Count the impostor scores of each kind of pair: in a tally, and in a histogram for each pair of clusters."""
    tallies = [Tally(thresholds), Tally(thresholds)]
    width = ears.clusters * BINS
    histograms = np.zeros((2, ears.clusters, width), np.float32)
    total = len(ears.subjects)
    for start, end in ears.blocks():
        if ears.left[start]:  # its opposite-side pairs were counted with the right ears
            columns = {_SAME_SIDE: (start, total)}
        else:
            columns = {_SAME_SIDE: (start, ears.first_left), _OPPOSITE_SIDE: (ears.first_left, total)}
        for kind, (first, last) in columns.items():
            scores = ears.embeddings[start:end] @ ears.embeddings[first:last].T
            # On one side, subjects are in order, so "a later subject" takes each pair once.
            own, others = ears.subjects[start:end, None], ears.subjects[first:last]
            impostor = own < others if kind == _SAME_SIDE else own != others
            tallies[kind].add(scores[impostor])
            cells = span.bins(scores) + ears.cluster[first:last] * BINS
            clusters, edges = np.unique(ears.cluster[start:end], return_index=True)
            for cluster, top, bottom in zip(clusters, edges, [*edges[1:], end - start], strict=True):
                histograms[kind, cluster] += np.bincount(cells[top:bottom][impostor[top:bottom]], minlength=width)
    return _Impostors(tallies, histograms.reshape(2, -1, BINS))


def _verification(genuine: Tally, impostor: Tally, drawn: np.ndarray) -> Result:
    """Return the exact verification metrics, with their bootstrap draws from the histograms in `drawn`."""
    counts = {"genuine": int(genuine.moments[0]), "impostor": int(impostor.moments[0])}
    if not all(counts.values()):
        return Result(dict(counts))
    curve = curve_of(genuine, impostor)
    metrics = of_curve(curve, genuine.moments, impostor.moments)
    binned = of_histograms(drawn[:, 0], drawn[:, 1])
    draws, pair_draws = {}, {}
    for name, values in binned.items():
        shifted = values[1:] - values[0] + metrics[name]  # removes the error that comes from the bins
        draws[name], pair_draws[name] = np.split(shifted, 2)
    metrics |= thresholds_of(genuine, impostor)
    return Result(counts | metrics, draws, pair_draws, curve=curve.thinned(counts["impostor"]), histograms=drawn[0])
