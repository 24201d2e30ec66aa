"""`table.tex`: the results as a table for a paper. It needs the package booktabs."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pandas as pd


class _Metric(NamedTuple):
    heading: str
    higher_is_better: bool


class _CostColumn(NamedTuple):
    heading: str
    divisor: float  # from the stored value to the heading's unit


class _Footnote(NamedTuple):
    mark: str
    text: str


_METRICS = {
    "auc": _Metric("AUC", higher_is_better=True),
    "eer": _Metric("EER", higher_is_better=False),
    "fnmr_at_fmr_1": _Metric("FNMR", higher_is_better=False),
    "rank_1": _Metric("Rank-1", higher_is_better=True),
}
_COSTS = {
    "parameters": _CostColumn("Params (M)", 1e6),
    "file_bytes": _CostColumn("Size (MB)", 1e6),
    "ms_per_ear": _CostColumn("ms/ear", 1),
}
# By the value of `is_cross_dataset`.
_FOOTNOTES = {
    False: _Footnote(r"$^\dagger$", "Shares data with the test set."),
    None: _Footnote(r"$^\ddagger$", "Overlap with its training data is unknown."),
}
_MAX_UNBROKEN_LETTERS = 24  # of a model's name
_SPECIAL = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
}


class ModelRow(NamedTuple):
    """One model on one dataset."""

    name: str
    metrics: Mapping[str, float]  # without those that have too little data behind them
    is_cross_dataset: bool | None  # None if that is not known
    costs: pd.Series  # its line of `models.csv`


class DatasetRows(NamedTuple):
    dataset: str
    protocol: str
    rows: Sequence[ModelRow]


def as_table(datasets: Sequence[DatasetRows]) -> str:
    """Return the table's LaTeX. The best value of each metric on each dataset is bold."""
    headings = ["Model", *(metric.heading for metric in _METRICS.values())]
    headings += [cost.heading for cost in _COSTS.values()]
    has_long_name = any(len(row.name) > _MAX_UNBROKEN_LETTERS for dataset in datasets for row in dataset.rows)
    first_column = r"p{0.25\linewidth}" if has_long_name else "l"
    lines = [rf"\begin{{tabular}}{{{first_column}{'r' * (len(headings) - 1)}}}", r"\toprule", _row(headings)]
    for dataset_number, (dataset, protocol, rows) in enumerate(datasets, 1):
        title = f"{as_latex(dataset, f'dataset {dataset_number}')}, {protocol.replace('_', '-')} pairs"
        lines += [r"\midrule", rf"\multicolumn{{{len(headings)}}}{{l}}{{\emph{{{title}}}}} \\"]
        lines += [_row(_cells(row, number, rows)) for number, row in enumerate(rows, 1)]
    overlaps = {row.is_cross_dataset for dataset in datasets for row in dataset.rows}
    notes = "".join(f" {note.mark}{note.text}" for overlap, note in _FOOTNOTES.items() if overlap in overlaps)
    caption = rf"\caption{{Ear recognition. FNMR is at an FMR of 1\%.{notes}}}"
    opening = [r"% \usepackage{booktabs}", r"\begin{table}", r"\centering\small", caption, r"\label{tab:ears}"]
    return "\n".join([*opening, *lines, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""])


def as_latex(text: str, substitute: str) -> str:
    """Return the text escaped for LaTeX.

    The result is ASCII, which any LaTeX can set: accents are dropped, and a text with other letters gives `substitute`.
    """
    letters = "".join(letter for letter in unicodedata.normalize("NFKD", text) if not unicodedata.combining(letter))
    plain = letters if re.fullmatch(r"[ -~]*", letters) else substitute
    return re.sub(r"[\\~^<>|\[*#$%&_{}]", lambda match: _SPECIAL.get(match[0], "\\" + match[0]), plain)


def _row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _cells(row: ModelRow, number: int, all_rows: Sequence[ModelRow]) -> list[str]:
    """Return the cells of one model's row. `all_rows` are those of every model on the same dataset."""
    mark = "" if row.is_cross_dataset else _FOOTNOTES[row.is_cross_dataset].mark
    name = as_latex(row.name, f"model {number}")
    if len(row.name) > _MAX_UNBROKEN_LETTERS:
        name = r"\raggedright " + re.sub(r"(\\_|[-./:])", r"\1\\allowbreak{}", name)
    cells = [name + mark]
    for name, metric in _METRICS.items():
        if name not in row.metrics:
            cells.append("--")
            continue
        value = round(row.metrics[name], 3)
        all_values = [round(each.metrics[name], 3) for each in all_rows]
        best = max(all_values) if metric.higher_is_better else min(all_values)
        is_best = len(all_rows) > 1 and value == best
        cells.append(rf"\textbf{{{value:.3f}}}" if is_best else f"{value:.3f}")
    for name, cost in _COSTS.items():
        cells.append("--" if pd.isna(row.costs[name]) else f"{row.costs[name] / cost.divisor:.1f}")
    return cells
