"""`folds.csv`: a model's metrics on fixed lists of pairs, which are a release's own or come from `--pairs`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from curate.evaluation.scored import MIN_PAIRS, Scored, reportable, score
from curate.evaluation.scoring import metrics
from curate.files.text import counted

GIVEN_PAIRS = "pairs"  # the name of the list from `--pairs`
COLUMNS = [
    *("model", "dataset", "list", "fold", "genuine", "impostor", *metrics.METRICS, "accuracy"),
    *(*metrics.THRESHOLDS.values(), "probes", "rank_1", "rank_5", "note"),
]
_PAIRS_AT_ONCE = 20_000


@dataclass(frozen=True)
class Lists:
    """The lists of a set's protocol. They name an ear by its label in the index of the set's table."""

    pairs: dict[str, pd.DataFrame]  # by name; each has `first`, `second`, `genuine` and `fold`
    roles: pd.Series = field(default_factory=pd.Series)  # gallery or probe


def on_the_lists(scored: Scored, lists: Lists) -> pd.DataFrame:
    """Return a model's rows of `folds.csv`.

    Each list of pairs has a row for each fold, for their mean and for their standard deviation. The probes have one.
    """
    rows = [{"list": name} | row for name, pairs in lists.pairs.items() for row in _by_fold(_scored(scored, pairs))]
    table = scored.embedded.table.assign(role=lists.roles)
    is_listed = table.role.notna().to_numpy()
    if is_listed.any():
        ranked = reportable(score(table[is_listed], scored.embeddings[is_listed]).results["all"])
        ranks = {name: ranked.metrics.get(name) for name in ("probes", "rank_1", "rank_5")}
        rows.append({"list": "probes", "note": "" if ranks["rank_1"] is not None else "too few probes"} | ranks)
    return pd.DataFrame(rows).assign(model=scored.model.name, dataset=scored.dataset).reindex(columns=COLUMNS)


def on_all_folds(scored: Scored, pairs: pd.DataFrame) -> dict[str, Any]:
    """Return the counts, metrics and thresholds of a list of pairs as a whole."""
    return _metrics(_scored(scored, pairs))


def _scored(scored: Scored, pairs: pd.DataFrame) -> pd.DataFrame:
    """Return the pairs with their `score`, which is NaN if one of the two ears has not been scored."""
    rows = np.column_stack([scored.embedded.table.index.get_indexer(pairs[end]) for end in ("first", "second")])
    parts = np.array_split(rows, len(rows) // _PAIRS_AT_ONCE + 1)
    scores = np.concatenate([np.einsum("ij,ij->i", *scored.embeddings[some.T]) for some in parts])
    return pairs.assign(score=np.where((rows >= 0).all(axis=1), scores, np.nan))


def _by_fold(pairs: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """Yield the metrics of each fold, then their mean and their standard deviation."""
    measured = []
    for fold, own in pairs.groupby("fold", sort=False):
        found = _metrics(own)
        if "auc" in found:
            found["accuracy"] = _accuracy(own.dropna(), pairs.drop(own.index).dropna())
            measured.append(found)
        yield {"fold": str(fold)} | found
    figures = pd.DataFrame(measured).drop(columns=["genuine", "impostor", "note"], errors="ignore")
    if len(figures):
        yield {"fold": "mean", **figures.mean(skipna=False)}
    if len(figures) > 1:
        yield {"fold": "std", **figures.std(skipna=False)}


def _metrics(pairs: pd.DataFrame) -> dict[str, Any]:
    """Return the counts of these scored pairs, and the metrics for which there are enough of them."""
    genuine, impostor = (pairs.score[is_kind].dropna().to_numpy() for is_kind in (pairs.genuine, ~pairs.genuine))
    counts = {"genuine": len(genuine), "impostor": len(impostor)}
    if min(counts.values()) < MIN_PAIRS:
        return counts | {"note": "too few pairs"}
    found, notes = metrics.of_scores(genuine, impostor), []
    if left_out := pairs.score.isna().sum():
        notes.append(f"{counted(left_out, 'pair')} left out for lack of an ear")
    for name, fmr in metrics.FMRS.items():
        if len(impostor) * fmr < 1:
            found |= dict.fromkeys([name, metrics.THRESHOLDS[name]], np.nan)
            notes.append(f"too few impostor pairs for an FMR of {100 * fmr:g}%")
    return counts | found | {"note": "; ".join(notes)}


def _accuracy(fold: pd.DataFrame, other_folds: pd.DataFrame) -> float:
    """Return the share of a fold's pairs that are judged rightly at the other folds' best threshold, as LFW asks."""
    if other_folds.empty:
        return np.nan
    genuine, impostor = (other_folds.score[kind].to_numpy() for kind in (other_folds.genuine, ~other_folds.genuine))
    thresholds = metrics.candidate_thresholds(genuine)
    errors = (
        metrics.Tally(thresholds).add(genuine).below + len(impostor) - metrics.Tally(thresholds).add(impostor).below
    )
    best = thresholds[errors == errors.min()]
    threshold = best[len(best) // 2]
    return float(((fold.score >= threshold) == fold.genuine).mean())
