"""Differences with paired intervals: between models in `comparisons.csv`, and between sides in `symmetry.csv`."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from curate.evaluation.scored import MIN_SUBJECTS_FOR_INTERVAL, TOO_FEW_SUBJECTS, Scored
from curate.evaluation.scoring import bootstrap
from curate.evaluation.scoring.result import Result

COMPARED_METRICS = ("auc", "eer", "fnmr_at_fmr_1", "fnmr_at_fmr_0.1")
_HIGHER_IS_BETTER = ("auc", "d_prime")
_MIN_DECIMALS = 3
_MAX_DECIMALS = 7
_DIFFERENCE_COLUMNS = ["difference", "low", "high", "better", "note"]


class Difference(NamedTuple):
    value: float
    interval: bootstrap.Interval | None  # None for too few subjects


class WrittenDifference(NamedTuple):
    value: str
    interval: str


def written(value: float, low: float, high: float) -> WrittenDifference:
    """Return a difference and its interval as text, with enough decimals that only a zero looks like one."""
    smallest = min((abs(number) for number in (value, low, high) if abs(number) > 0), default=1)
    decimals = min(max(_MIN_DECIMALS, math.ceil(-math.log10(smallest))), _MAX_DECIMALS)
    value_text, low_text, high_text = (
        f"{number:+.{decimals}f}" if round(number, decimals) else "0" for number in np.nan_to_num([value, low, high])
    )
    return WrittenDifference(value_text, TOO_FEW_SUBJECTS if math.isnan(low) else f"{low_text} to {high_text}")


def compare_models(scored: Sequence[Scored]) -> pd.DataFrame:
    """Return the table of `comparisons.csv`.

    A difference is the model's metric minus the other's. `better` names a model only where the interval excludes 0.
    """
    rows = [
        {"dataset": one.dataset, "protocol": protocol, "model": one.model.name, "other": other.model.name}
        | _compared(metric, result, other.scores.results[protocol], one.model.name, other.model.name)
        for one, other in itertools.combinations(scored, 2)
        if one.dataset == other.dataset
        for protocol, result in one.scores.results.items()
        for metric in COMPARED_METRICS
        if metric in result.metrics
    ]
    return pd.DataFrame(rows, columns=["dataset", "protocol", "model", "other", "metric", *_DIFFERENCE_COLUMNS])


def compare_sides(scored: Sequence[Scored]) -> pd.DataFrame:
    """Return the table of `symmetry.csv`. A difference is the same-side metric minus the opposite-side one."""
    rows = []
    for each in scored:
        same, opposite = each.scores.results["same_side"], each.scores.results["opposite_side"]
        for metric in (*COMPARED_METRICS, "d_prime"):
            if metric in same.metrics and metric in opposite.metrics:
                row = {"model": each.model.name, "dataset": each.dataset}
                values = {"same_side": same.metrics[metric], "opposite_side": opposite.metrics[metric]}
                rows.append(row | values | _compared(metric, same, opposite, "same_side", "opposite_side"))
    return pd.DataFrame(
        rows, columns=["model", "dataset", "metric", "same_side", "opposite_side", *_DIFFERENCE_COLUMNS]
    )


def difference(metric: str, one: Result, other: Result) -> Difference:
    """Return the metric of `one` minus that of `other`, with its paired interval. Both are of the same set."""
    gap, subjects = one.metrics[metric] - other.metrics[metric], min(one.subjects, other.subjects)
    if subjects < MIN_SUBJECTS_FOR_INTERVAL:
        return Difference(gap, None)
    if gap == 0 and one.metrics[metric] in (0, 1):  # both may have errors that these subjects do not show
        limit = bootstrap.max_unseen_error(subjects)
        return Difference(gap, bootstrap.Interval(-limit, limit))
    draws = one.draws[metric] - other.draws[metric]
    pair_draws = one.pair_draws[metric] - other.pair_draws[metric]
    return Difference(gap, bootstrap.of_difference(gap, draws, pair_draws, subjects))


def _compared(metric: str, one: Result, other: Result, name: str, other_name: str) -> dict[str, Any]:
    """Return the columns that describe the difference of two results in one metric."""
    gap, interval = difference(metric, one, other)
    if interval is None:
        return {"metric": metric, "difference": gap, "better": "", "note": TOO_FEW_SUBJECTS}
    is_clear = interval.low > 0 or interval.high < 0
    better = name if (gap > 0) == (metric in _HIGHER_IS_BETTER) else other_name
    return {"metric": metric, "difference": gap, **interval._asdict(), "better": better if is_clear else "", "note": ""}
