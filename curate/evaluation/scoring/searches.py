"""The metrics of identification, in which each probe is searched for among the subjects of a gallery.

In a closed set, every probe's subject is in the gallery. In an open set, a search may also find nobody. Its rates are
those of ISO/IEC 19795-1: the false positive identification rate (FPIR) is the share of strangers whose best score
reaches the threshold. The false negative identification rate (FNIR) is the share of the other probes whose own subject
is not first, or does not reach it.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from curate.evaluation.scoring import bootstrap
from curate.evaluation.scoring.metrics import (
    Curve,
    Tally,
    candidate_thresholds,
    cmc,
    curve_of,
    of_histograms,
    thresholds_of,
)
from curate.evaluation.scoring.ranking import Ranks
from curate.evaluation.scoring.result import Result, ScoreSpan

FPIR = 0.01
FNIR = "fnir_at_fpir_1"
FNIR_THRESHOLD = "threshold_at_fpir_1"
_CLOSED_SET_METRICS = ("rank_1", "rank_5", "aucmc", "aucmc_trapezoid")
RANK_METRICS = (*_CLOSED_SET_METRICS, FNIR)
_NOT_FIRST_SCORE = -2  # below every cosine, so that no threshold accepts it


class _OpenSet(NamedTuple):
    fnir: float  # at `FPIR`
    threshold: float
    draws: np.ndarray  # the FNIR in each resampling of the subjects
    curve: Curve


def with_ranks(result: Result, ranked: Ranks, subjects: np.ndarray, resamples: int = bootstrap.RESAMPLES) -> Result:
    """Return `result` with the identification metrics of these ears, in place of any that it has.

    `subjects` are numbered from 0.
    """
    is_probe, clusters = ranked.ranks > 0, bootstrap.clusters_of(subjects)
    metrics = {name: value for name, value in result.metrics.items() if name not in (*RANK_METRICS, FNIR_THRESHOLD)}
    metrics["probes"] = int(is_probe.sum())
    metrics["stranger_searches"] = int((~np.isnan(ranked.stranger_scores)).sum())
    if not is_probe.any():
        return replace(result, metrics=metrics, cmc=None, open_set=None, probed_subjects=0, candidates=0)
    ranks, count, draws = ranked.ranks[is_probe], ranked.subjects, dict(result.draws)
    weights = bootstrap.resampled(clusters.max() + 1, resamples)[1:]
    on_the_curve = count - ranks + 1  # the ranks at which the probe counts as identified
    is_first = ranks == 1
    first_point = np.where(is_first, 1.0, 0.0)  # of the probe's own CMC curve, whose last point is always 1
    trapezoid_area = on_the_curve - first_point / 2 - 1 / 2
    credits = (is_first, ranks <= 5, on_the_curve / count, trapezoid_area / count)
    probes = weights @ np.bincount(clusters[is_probe], minlength=weights.shape[1])
    for name, credit in zip(_CLOSED_SET_METRICS, credits, strict=True):
        metrics[name] = float(credit.mean())
        draws[name] = (
            weights @ np.bincount(clusters[is_probe], credit, weights.shape[1]) / np.where(probes, probes, np.nan)
        )
    open_set = _open_set(ranked, clusters, weights) if metrics["stranger_searches"] else None
    if open_set:
        metrics |= {FNIR: open_set.fnir, FNIR_THRESHOLD: open_set.threshold}
        draws[FNIR] = open_set.draws
    return replace(
        result,
        metrics=metrics,
        draws=draws,
        open_set=open_set.curve if open_set else None,
        cmc=cmc(ranks, count),
        gallery_subjects=count,
        probed_subjects=len(np.unique(subjects[is_probe])),
        candidates=int(np.median(ranked.candidates[is_probe])),
    )


def _open_set(ranked: Ranks, clusters: np.ndarray, weights: np.ndarray) -> _OpenSet:
    """Return the open-set result. FNIR and FPIR are the FNMR and FMR of the probes' and the strangers' best scores."""
    is_probe, is_stranger = ranked.ranks > 0, ~np.isnan(ranked.stranger_scores)
    is_first = ranked.ranks == 1
    found = np.where(is_first, ranked.own_scores, _NOT_FIRST_SCORE)[is_probe]
    strangers = ranked.stranger_scores[is_stranger]
    thresholds = candidate_thresholds(ranked.own_scores[is_first], strangers.min())
    tallies = Tally(thresholds).add(found), Tally(thresholds).add(strangers)
    every_point = curve_of(*tallies)
    curve = Curve(every_point.fmr[1:], every_point.fnmr[1:])  # even the lowest threshold finds only those ranked first
    fnir = curve.fnmr_at(FPIR)

    span = ScoreSpan.around(strangers.min(), strangers.max())
    with_the_set_itself = np.vstack([np.ones(weights.shape[1]), weights])
    drawn = (
        with_the_set_itself @ span.histograms(scores, clusters[is_counted], weights.shape[1])
        for scores, is_counted in ((found, is_probe), (strangers, is_stranger))
    )
    binned = of_histograms(*drawn)["fnmr_at_fmr_1"]
    threshold = thresholds_of(*tallies)["threshold_at_fmr_1"]
    return _OpenSet(fnir, threshold, binned[1:] - binned[0] + fnir, curve.thinned(len(strangers)))
