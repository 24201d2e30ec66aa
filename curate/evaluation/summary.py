"""What `verify` prints when it is done."""

import pandas as pd

from curate.evaluation.results import Results
from curate.evaluation.scored import Scored
from curate.files.text import counted

_SHOWN_COLUMNS = ["genuine", "impostor", "auc", "eer", "fnmr_at_fmr_1", "fnmr_at_fmr_0.1", "rank_1", "rank_5"]


def summary(results: Results) -> str:
    """Return the main metrics, the models' costs and a line about each dataset, as text."""
    whole = results.whole[results.whole.genuine + results.whole.impostor > 0]
    order = pd.factorize(whole.dataset + "/" + whole.protocol)[0].argsort(kind="stable")
    columns = ["dataset", "protocol"]
    if len(results.models) > 1:
        columns.append("model")
    columns += _SHOWN_COLUMNS
    if whole.note.any():
        columns.append("note")
    parts = [_as_text(whole.iloc[order][columns])]
    overall = results.folds[(results.folds.fold == "mean") | (results.folds["list"] == "probes")]
    if len(overall):
        shown = overall[["dataset", "model", "list", "auc", "eer", "fnmr_at_fmr_1", "rank_1"]]
        parts.append("On the release's own lists, as the mean over its folds:\n" + _as_text(shown))
    costs = results.costs.drop(columns="description").astype("object").fillna("-")
    parts += [costs.reset_index().to_string(index=False), "\n".join(_about(each, results) for each in results.scored)]
    return "\n\n".join(parts)


def _as_text(table: pd.DataFrame) -> str:
    return table.infer_objects().to_string(index=False, float_format="{:.4f}".format, na_rep="-")


def _about(scored: Scored, results: Results) -> str:
    """Return the lines that say whether a result is cross-dataset, and how many images it rests on."""
    facts = scored.facts
    name = scored.dataset + (f", {scored.model.name}" if len(results.models) > 1 else "")
    unread = f"; {facts['unread']} missing or unreadable, named in unread.csv" if facts["unread"] else ""
    images = counted(facts["images"], "image")
    return f"{name}: {scored.overlap}.\n  Tested on {images}{unread}. Identification: {facts['identification']}."
