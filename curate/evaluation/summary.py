"""What `verify` prints when it is done."""

import pandas as pd

from curate.evaluation.comparisons import written
from curate.evaluation.results import Results
from curate.evaluation.scored import ALL_THRESHOLDS, Scored
from curate.evaluation.scoring.searches import FNIR
from curate.files.text import counted

_VERIFICATION_COLUMNS = ["genuine", "impostor", "auc", "eer", "fnmr_at_fmr_1", "fnmr_at_fmr_0.1", "rank_1", "rank_5"]
_THRESHOLD_COLUMNS = [*ALL_THRESHOLDS.values(), FNIR]
_SIDES_VERDICTS = {
    "same_side": "ears of one side match better",
    "opposite_side": "ears of opposite sides match better",
    "": "the set shows no difference",
}


def summary(results: Results) -> str:
    """Return the main metrics, their thresholds, the models' costs and a few lines about each dataset, as text."""
    whole = results.whole[results.whole.genuine + results.whole.impostor > 0]
    whole = whole.iloc[pd.factorize(whole.dataset + "/" + whole.protocol)[0].argsort(kind="stable")]
    names = ["dataset", "protocol", "model"] if len(results.models) > 1 else ["dataset", "protocol"]
    parts = [_as_text(whole[names + _VERIFICATION_COLUMNS]), _as_text(whole[names + _THRESHOLD_COLUMNS])]
    if notes := dict.fromkeys(note for notes in whole.note for note in notes.split("; ") if note):
        parts[-1] += f"\nNotes, which results.csv gives for each row: {'; '.join(notes)}."
    overall = results.folds[(results.folds.fold == "mean") | (results.folds["list"] == "probes")]
    if len(overall):
        shown = overall[["dataset", "model", "list", "auc", "eer", "fnmr_at_fmr_1", "accuracy", "rank_1"]]
        parts.append("On the fixed lists, as the mean over their folds:\n" + _as_text(shown))
    costs = results.costs.drop(columns="description").astype("object").fillna("-")
    parts += [costs.reset_index().to_string(index=False), "\n".join(_about(each, results) for each in results.scored)]
    return "\n\n".join(parts)


def _as_text(table: pd.DataFrame) -> str:
    return table.infer_objects().to_string(index=False, float_format="{:.4f}".format, na_rep="-")


def _about(scored: Scored, results: Results) -> str:
    """Return the lines that say whether a result is cross-dataset, what it rests on, and how the sides compare."""
    facts = scored.facts
    name = scored.dataset + (f", {scored.model.name}" if len(results.models) > 1 else "")
    unread = f"; {facts['unread']} missing or unreadable, named in unread.csv" if facts["unread"] else ""
    images = counted(facts["images"], "image")
    lines = [f"{name}: {scored.overlap}.", f"Tested on {images}{unread}. Identification: {facts['identification']}."]
    sides = results.symmetry
    for auc in sides[(sides.model == scored.model.name) & (sides.dataset == scored.dataset)].itertuples():
        if auc.metric == "auc":
            value, interval = written(auc.difference, auc.low, auc.high)
            verdict = "" if auc.note else f": {_SIDES_VERDICTS[auc.better]}"
            lines.append(f"Same-side minus opposite-side AUC is {value} ({interval}){verdict}.")
    return "\n  ".join(lines)
