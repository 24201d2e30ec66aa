"""Draw a release's histograms as PDF files, for use in a paper.

They show the ears per subject, and the ears' height, ratio and quality. Each draws the automatic lists (every ear that
passed the rules) in grey, and the final lists (the selected ears) over them in blue. They hold no pixel of a photo, so
they can be published with the release.
"""

from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import pandas as pd

from curate.reports.figure_style import as_bytes, column_figure
from curate.runs.released import Place

FOLDER = "figures"
_BINS = 30
_AXIS_END_PERCENTILE = 99.5  # larger values count in the last bar
# This font comes with Matplotlib too. Embedding the default one takes most of the time of a small release.
_FONT: dict[Any, Any] = {"font.family": "STIXGeneral"}
_AXES_SHARES = (0.18, 0.15, 0.78, 0.76)  # left, bottom, width and height, as shares of the figure
_MAX_TICK_INTERVALS = 5
_COLOURS = {Place.AUTOMATIC: "#b9c0c9", Place.FINAL: "#2f6fb5"}


class _Histogram(NamedTuple):
    x_label: str
    y_label: str
    values: dict[Place, pd.Series]  # of the automatic lists, and of the final lists


def write_figures(ears: pd.DataFrame, release: Path) -> list[str]:
    """Write each histogram that has values to show, and return their paths inside the folder `release`."""
    is_listed = {Place.AUTOMATIC: np.ones(len(ears), bool), Place.FINAL: (ears.place == Place.FINAL).to_numpy()}
    counts = {place: ears.subject[is_in].value_counts() for place, is_in in is_listed.items()}
    histograms = {"ears_per_subject": _Histogram("Ears of a subject", "Subjects", counts)}
    for column, label in (("height", "Height, pixels"), ("ratio", "Height / width"), ("quality", "Quality")):
        values = {place: ears[column][is_in].dropna() for place, is_in in is_listed.items()}
        histograms[column] = _Histogram(label, "Ears", values)

    (release / FOLDER).mkdir()
    paths = []
    for name, histogram in histograms.items():
        if len(histogram.values[Place.AUTOMATIC]):
            path = f"{FOLDER}/{name}.pdf"
            (release / path).write_bytes(_as_pdf(histogram))
            paths.append(path)
    return paths


def _as_pdf(histogram: _Histogram) -> bytes:
    edges = _bin_edges(histogram.values[Place.AUTOMATIC])
    with column_figure() as figure, matplotlib.rc_context(_FONT):
        figure.set_layout_engine(None)  # working out a layout would draw and embed everything twice
        axes = figure.add_axes(_AXES_SHARES)
        axes.locator_params(nbins=_MAX_TICK_INTERVALS)
        for place, values in histogram.values.items():
            if len(values):
                bars = np.histogram(values.clip(upper=edges[-1]), edges)[0]
                axes.stairs(bars, edges, fill=True, color=_COLOURS[place], label=place.value)
        axes.set(xlabel=histogram.x_label, ylabel=histogram.y_label)
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0)
        return as_bytes(figure, "pdf")


def _bin_edges(values: pd.Series) -> np.ndarray:
    """Return the edges of the bars. For whole numbers, each bar covers equally many of them."""
    axis_end = float(np.percentile(values, _AXIS_END_PERCENTILE))
    if pd.api.types.is_integer_dtype(values):
        step = np.ceil(axis_end / _BINS)
        return np.arange(0.5, axis_end + step + 0.5, step)
    return np.linspace(0, max(axis_end, 1), _BINS + 1)
