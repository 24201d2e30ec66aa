"""The verification report: curves, histograms, t-SNE and the worst pairs, on one self-contained page."""

import base64
import io
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure
from scipy.special import ndtri
from sklearn.manifold import TSNE

from curate.curation.geometry import resize
from curate.evaluation.pairs import BINS, PROTOCOLS

if TYPE_CHECKING:
    from curate.evaluation.scored import Scored

_COLOURS = dict(zip(PROTOCOLS, ("#c0392b", "#2f6fb5", "#555555"), strict=True))
_TSNE_SUBJECTS, _TSNE_EARS = 20, 40


def write_report(path: Path, scored: "list[Scored]", groups: pd.DataFrame, unread: pd.DataFrame) -> None:
    sections = [
        {
            "name": each.ears.name,
            "facts": each.facts,
            "results": each.scores.results,
            "plots": _plots(each),
            "groups": groups[(groups.dataset == each.ears.name) & (groups.protocol == "same_side")].to_dict("records"),
            "unread": unread[unread.dataset == each.ears.name].to_dict("records"),
            "worst": _worst_pairs(each),
        }
        for each in scored
    ]
    template = Environment(loader=PackageLoader("curate.evaluation", "."), autoescape=True).get_template("report.html")
    path.write_text(template.render(sections=sections), encoding="utf-8")


def _plots(scored: "Scored") -> str:
    figure = Figure(figsize=(13, 7.6), layout="constrained")
    roc, det, cmc, same, opposite, scatter = figure.subplots(2, 3).flat
    for protocol, result in scored.scores.results.items():
        style = {"color": _COLOURS[protocol], "label": protocol.replace("_", " ")}
        if result.curve:
            roc.semilogx(result.curve.fmr, 1 - result.curve.fnmr, **style)
            det.plot(*(ndtri(rate.clip(1e-7, 1 - 1e-7)) for rate in (result.curve.fmr, result.curve.fnmr)), **style)
        if result.cmc is not None:
            cmc.semilogx(np.arange(1, len(result.cmc) + 1), result.cmc, **style)
    roc.set(title="ROC", xlabel="FMR", ylabel="1 − FNMR", xlim=(1e-4, 1), ylim=(0, 1))
    ticks = np.array([0.001, 0.01, 0.05, 0.2, 0.5, 0.9])
    det.set(title="DET", xlabel="FMR", ylabel="FNMR", xlim=ndtri([5e-4, 0.95]), ylim=ndtri([5e-4, 0.95]))
    for axis in (det.xaxis, det.yaxis):
        axis.set_ticks(ndtri(ticks), [f"{100 * tick:g}%" for tick in ticks])
    cmc.set(title="CMC", xlabel="rank", ylabel="identification rate", ylim=(0, 1))
    for axes, protocol in ((same, "same_side"), (opposite, "opposite_side")):
        result = scored.scores.results[protocol]
        axes.set(title=protocol.replace("_", " ").capitalize(), xlabel="cosine score", ylabel="share of pairs")
        for counts, label in zip(
            () if result.histograms is None else result.histograms, ("genuine", "impostor"), strict=False
        ):
            coarse = counts.reshape(BINS // 8, 8).sum(1)
            axes.stairs(
                coarse / coarse.sum(),
                np.linspace(*result.span, len(coarse) + 1),
                fill=True,
                alpha=0.55,
                label=label,
            )
    _tsne(scatter, scored)
    for axes in figure.axes:
        if axes.get_legend_handles_labels()[0]:
            axes.legend()
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=90)
    return base64.b64encode(image.getvalue()).decode()


def _tsne(axes: Any, scored: "Scored") -> None:
    subjects = pd.Series(pd.factorize(scored.table.subject)[0])
    rows = subjects[subjects < _TSNE_SUBJECTS].groupby(subjects).head(_TSNE_EARS).index
    points = TSNE(
        perplexity=min(15, (len(rows) - 1) / 3), init="random", metric="cosine", random_state=0
    ).fit_transform(scored.embeddings[rows])
    for side, marker in (("left", "<"), ("right", ">")):
        chosen = (scored.table.side.iloc[rows] == side).to_numpy()
        axes.scatter(*points[chosen].T, c=subjects[rows][chosen], cmap="tab20", vmin=0, vmax=19, marker=marker, s=22)
    axes.set(title=f"t-SNE of {subjects[rows].nunique()} subjects (◀ left, ▶ right)", xticks=[], yticks=[])


def _worst_pairs(scored: "Scored") -> dict[str, list[dict[str, Any]]]:
    kinds = {
        "Genuine pairs with the lowest scores": scored.scores.worst_genuine,
        "Impostor pairs with the highest": scored.scores.worst_impostor,
    }
    labels = scored.table.index
    needed = sorted({labels[row] for pairs in kinds.values() for _, *rows in pairs for row in rows})
    tiles = {}
    for batch in scored.ears.subset(needed).batches():
        for row, crop in zip(batch.rows, batch.crops, strict=True):
            scale = 96 / max(crop.shape[:2])
            small = resize(crop, *(max(1, round(side * scale)) for side in crop.shape[:2]))
            jpeg = base64.b64encode(cv2.imencode(".jpg", small[..., ::-1])[1].tobytes()).decode()
            tiles[row] = {
                "jpeg": jpeg,
                "name": "/".join(Path(scored.table.path[row]).parts[-2:]),
                "subject": scored.table.subject[row],
            }
    return {
        title: [{"score": score, "ears": [tiles[labels[row]] for row in rows]} for score, *rows in pairs]
        for title, pairs in kinds.items()
    }
