"""The verification report: tables, curves and the worst pairs, on one self-contained page."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from curate.evaluation import curves
from curate.evaluation.comparisons import WrittenDifference, written
from curate.evaluation.models.embedding_file import paths_below
from curate.evaluation.results import Results
from curate.evaluation.scored import Scored
from curate.files.location import printable
from curate.progress import with_progress
from curate.reports import pages, plots
from curate.reports.tiles import as_tile
from curate.version import __version__

_TITLES = {"roc": "ROC", "det": "DET", "cmc": "CMC", "open_set": "Open set", "discard": "Error versus discard"}


class Figures(NamedTuple):
    """One dataset's plots as SVG. A plot without anything to show is empty."""

    overlaid: dict[str, bytes]  # by kind
    scores: list[bytes]  # for each model


class _ShownEar(NamedTuple):
    url: str
    path: str
    side: str


def write_report(path: Path, results: Results, figures: dict[str, Figures]) -> None:
    """Write the report to `path`. `figures` has the plots by dataset."""
    datasets = with_progress(results.by_dataset, "writing the report", len(results.by_dataset), "dataset")
    page = pages.render(
        "verification.html",
        sections=[_section(dataset, results, figures[dataset[0].dataset]) for dataset in datasets],
        costs=results.costs.astype(object).where(results.costs.notna(), None),
        labels=curves.labels(results.models),
        extra=results.unread[results.unread.dataset == ""],
        version=__version__,
    )
    path.write_text(page, encoding="utf-8")


def _section(dataset: Sequence[Scored], results: Results, figures: Figures) -> dict[str, Any]:
    """Return what the template needs for one dataset."""
    name, protocol = dataset[0].dataset, results.shown_protocol(dataset)
    compared, symmetry = (
        _with_texts(table[table.dataset == name]) for table in (results.comparisons, results.symmetry)
    )
    return {
        "name": name,
        "place": results.places[name],
        "facts": dataset[0].facts,
        "unused_tables": [printable(path) for path in dataset[0].embedded.ears.unused_tables],
        "protocol": protocol,
        "scored": dataset,
        "figures": _as_urls({_TITLES[kind]: svg for kind, svg in figures.overlaid.items()}),
        "own_figures": [
            _as_urls({"Scores": svg, "t-SNE": _tsne(each)}) for each, svg in zip(dataset, figures.scores, strict=True)
        ],
        "comparisons": [
            (pair, {kind: own.set_index("metric") for kind, own in rows.groupby("protocol", sort=False)})
            for pair, rows in compared.groupby(["model", "other"], sort=False)
        ],
        "symmetry": {model: rows.set_index("metric") for model, rows in symmetry.groupby("model")},
        "folds": results.folds[results.folds.dataset == name].to_dict("records"),
        "unread": results.unread[results.unread.dataset == name].to_dict("records"),
        "ears": _worst_ears(dataset, protocol),
    }


def _with_texts(differences: pd.DataFrame) -> pd.DataFrame:
    """Return a table of differences with the columns `value` and `interval`, which have them as text."""
    texts = [written(row.difference, row.low, row.high) for row in differences.itertuples()]
    return differences.join(pd.DataFrame(texts, differences.index, list(WrittenDifference._fields)))


def _as_urls(svgs: dict[str, bytes]) -> dict[str, str]:
    return {title: "data:image/svg+xml;base64," + base64.b64encode(svg).decode() for title, svg in svgs.items() if svg}


def _tsne(scored: Scored) -> bytes:
    draw = curves.tsne(scored)
    return plots.drawn(draw, ["svg"])["svg"] if draw else b""


def _worst_ears(dataset: Sequence[Scored], protocol: str) -> dict[int, _ShownEar]:
    """Return the ears of every model's worst pairs under one protocol, by their position in the table."""
    table, ears = dataset[0].embedded.table, dataset[0].embedded.ears
    worst = (pairs[protocol] for each in dataset for pairs in (each.scores.worst_genuine, each.scores.worst_impostor))
    needed = table.index[sorted({row for pairs in worst for pair in pairs for row in (pair.first, pair.second)})]
    paths = paths_below(ears)
    return {
        table.index.get_loc(row): _ShownEar(
            as_tile(crop), paths[row].rpartition("#")[0] if ears.folder is None else paths[row], table.side[row]
        )
        for batch in ears.subset(needed.tolist()).batches()
        for row, crop in zip(batch.rows, batch.crops, strict=True)
    }
