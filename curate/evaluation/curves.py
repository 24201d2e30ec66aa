"""The points that a verification's plots show."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from curate.evaluation.models.loading import Model
from curate.evaluation.scored import Scored
from curate.evaluation.scoring.metrics import Curve
from curate.reports import legends, plots
from curate.reports.plots import Draw, Line, ScoreCounts

_TSNE_MAX_SUBJECTS = 20
_TSNE_MAX_EARS_PER_SUBJECT = 40
_TSNE_MIN_EARS = 5


def labels(models: Sequence[Model]) -> list[str]:
    """Return each model's label in the plots: its name, or its number if no font can show that name."""
    return [legends.drawable(model.name, f"model {number}") for number, model in enumerate(models, 1)]


def overlaid(scored: Sequence[Scored], protocol: str) -> dict[str, Draw]:
    """Return one dataset's plots by name, with a line for each model; for a single model, for each protocol."""
    by_label = dict(zip(labels([each.model for each in scored]), scored, strict=True))
    if len(scored) > 1:
        results = {label: each.scores.results[protocol] for label, each in by_label.items()}
    else:
        results = {name.replace("_", " "): result for name, result in scored[0].scores.results.items()}
    rocs = [Line(label, *roc_points(result.curve)) for label, result in results.items()]
    open_sets = [Line(label, *roc_points(result.open_set)) for label, result in results.items()]
    cmcs = [
        Line(label) if result.cmc is None else Line(label, np.arange(1, len(result.cmc) + 1), result.cmc)
        for label, result in results.items()
    ]
    errors = {label: each.error_versus_discard for label, each in by_label.items()}
    discards = [Line(label, own.discarded_pairs.to_numpy(), own.fnmr.to_numpy()) for label, own in errors.items()]
    return {
        "roc": partial(plots.roc, lines=rocs),
        "det": partial(plots.det, lines=rocs),
        "cmc": partial(plots.cmc, lines=cmcs),
        "open_set": partial(plots.roc, lines=open_sets, x_label="FPIR", y_label="1 − FNIR"),
        "discard": partial(plots.error_versus_discard, lines=discards),
    }


def score_distributions(scored: Scored) -> Draw:
    """Return the plot of a model's genuine and impostor scores, for same-side and opposite-side pairs."""

    def counts(protocol: str) -> ScoreCounts | None:
        result = scored.scores.results[protocol]
        if result.curve is None or result.histograms is None:
            return None
        genuine, impostor = result.histograms
        return ScoreCounts(protocol.replace("_", " "), genuine, impostor, result.metrics["d_prime"])

    kinds = [counts("same_side"), counts("opposite_side")]
    return partial(plots.score_distributions, kinds=kinds, span=scored.scores.results["all"].span)


def tsne(scored: Scored) -> Draw | None:
    """Return the t-SNE plot of a model's first subjects, or None if there are too few ears for one."""
    table = scored.embedded.table
    subjects = pd.Series(pd.factorize(table.subject)[0])
    shown = subjects[subjects < _TSNE_MAX_SUBJECTS].groupby(subjects).head(_TSNE_MAX_EARS_PER_SUBJECT)
    if len(shown) < _TSNE_MIN_EARS or scored.embeddings.shape[1] < 2:
        return None
    is_left = (table.side.iloc[shown.index] == "left").to_numpy()
    return partial(plots.tsne, embeddings=scored.embeddings[shown.index], subjects=shown.to_numpy(), is_left=is_left)


def roc_points(curve: Curve | None) -> tuple[np.ndarray, np.ndarray]:
    """Return FMR and 1 - FNMR. They end at one impostor pair in all, since the set says nothing of a lower FMR."""
    if curve is None:
        return np.zeros(0), np.zeros(0)
    is_shown = curve.fmr > 0
    return curve.fmr[is_shown], 1 - curve.fnmr[is_shown]
