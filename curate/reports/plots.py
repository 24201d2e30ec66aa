"""The plots of a verification, each at the width of a paper's column. Each function draws on Matplotlib's axes."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri
from threadpoolctl import threadpool_limits

from curate.reports import legends
from curate.reports.figure_style import as_bytes, column_figure

# Okabe and Ito's colours, and dashes for print in grey.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_SIDE_COLOURS = ("#d55e00", "#0072b2")  # same side in red and opposite side in blue, as the symmetry paper has them
_DASHES = ("-", "--", "-.", ":")
_MIN_FMR_SHOWN = 1e-5
_DET_TICKS = np.array([0.001, 0.01, 0.05, 0.2, 0.5, 0.9])
_DET_MIN_RATE = 1e-7  # rates of exactly 0 and 1 have no normal deviate
_BINS_PER_BAR = 8
_MAX_TSNE_PERPLEXITY = 15

Draw = Callable[[Any], None]


class Line(NamedTuple):
    """A labelled curve. One without points is not drawn, but keeps its colour from going to the next."""

    label: str
    x: np.ndarray = np.zeros(0)
    y: np.ndarray = np.zeros(0)


class ScoreCounts(NamedTuple):
    """The scores of one kind of pair, in equal bins."""

    label: str
    genuine: np.ndarray
    impostor: np.ndarray
    d_prime: float


def drawn(draw: Draw, file_formats: Sequence[str]) -> dict[str, bytes]:
    """Return a plot in each of these formats, or nothing if there is nothing to draw."""
    with column_figure() as figure:
        axes = figure.subplots()
        draw(axes)
        if not axes.has_data():
            return {}
        if labelled := [each for each in (*axes.lines, *axes.patches) if each.get_gid()]:
            legends.add_below(figure, labelled, [str(each.get_gid()) for each in labelled])
        return {file_format: as_bytes(figure, file_format) for file_format in file_formats}


def roc(axes: Any, lines: Sequence[Line], x_label: str = "FMR", y_label: str = "1 − FNMR") -> None:
    """Draw lines of the share that is rightly accepted against the share that is wrongly accepted."""
    min_fmr = 0.1
    for line, style in _styled(lines):
        axes.plot(line.x, line.y, drawstyle="steps-pre", **style)
        min_fmr = min(min_fmr, line.x.min())
    axes.set(xscale="log", xlabel=x_label, ylabel=y_label, xlim=(max(min_fmr, _MIN_FMR_SHOWN), 1), ylim=(0, 1.01))
    _plain_numbers(axes, lambda value: f"{100 * value:g}%")


def det(axes: Any, lines: Sequence[Line]) -> None:
    """Draw the lines that `roc` takes as a detection error trade-off, on axes of normal deviates."""
    for line, style in _styled(lines):
        deviates = (ndtri(rate.clip(_DET_MIN_RATE, 1 - _DET_MIN_RATE)) for rate in (line.x, 1 - line.y))
        axes.plot(*deviates, drawstyle="steps-pre", **style)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(ndtri(_DET_TICKS), [f"{100 * tick:g}%" for tick in _DET_TICKS])
    axes.set(xlabel="FMR", ylabel="FNMR", xlim=ndtri([5e-4, 0.95]), ylim=ndtri([5e-4, 0.98]))


def cmc(axes: Any, lines: Sequence[Line]) -> None:
    """Draw lines of the identification rate against the rank."""
    for line, style in _styled(lines):
        axes.plot(line.x, line.y, **style)
    axes.set(xscale="log", xlabel="Rank", ylabel="Identification rate", ylim=(0, 1.01), xlim=(1, None))
    _plain_numbers(axes, lambda value: f"{value:g}")


def error_versus_discard(axes: Any, lines: Sequence[Line]) -> None:
    """Draw lines of FNMR against the share of the genuine pairs that is discarded."""
    for line, style in _styled(lines):
        axes.plot(100 * line.x, line.y, **style)
    axes.set(xlabel="Pairs discarded by quality, %", ylabel="Same-side FNMR", ylim=(0, None))


def score_distributions(axes: Any, kinds: Sequence[ScoreCounts | None], span: tuple[float, float]) -> None:
    """Draw the genuine and impostor scores of same-side and of opposite-side pairs, with their d′.

    This is Figure 5 of the symmetry paper (Ozturk et al., 2025). The bins cover `span`.
    """
    for kind, colour in zip(kinds, _SIDE_COLOURS, strict=True):
        if kind is None:
            continue
        genuine, impostor = (counts.reshape(-1, _BINS_PER_BAR).sum(axis=1) for counts in (kind.genuine, kind.impostor))
        edges = np.linspace(*span, len(genuine) + 1)
        label = f"{kind.label}, genuine (d′ = {kind.d_prime:.2f})"
        axes.stairs(genuine / genuine.sum(), edges, fill=True, alpha=0.45, color=colour, gid=label)
        axes.stairs(impostor / impostor.sum(), edges, color=colour, gid=f"{kind.label}, impostor")
    axes.set(xlabel="Cosine score", ylabel="Share of pairs")


def tsne(axes: Any, embeddings: np.ndarray, subjects: np.ndarray, is_left: np.ndarray) -> None:
    """Draw embeddings in two dimensions by t-SNE, with a colour for each subject. `subjects` are numbers under 20."""
    from sklearn.manifold import TSNE

    perplexity = min(_MAX_TSNE_PERPLEXITY, (len(embeddings) - 1) / 3)
    layout = TSNE(perplexity=perplexity, init="random", metric="cosine", random_state=0)
    with threadpool_limits(1):  # on busy cores, its threads wait for each other at every one of its small steps
        points = layout.fit_transform(embeddings)
    for chosen, marker in ((is_left, "<"), (~is_left, ">")):
        axes.scatter(*points[chosen].T, c=subjects[chosen], cmap="tab20", vmin=0, vmax=19, marker=marker, s=10)
    axes.set(xlabel=f"{len(set(subjects))} subjects; ◀ left, ▶ right", xticks=[], yticks=[])


def _styled(lines: Sequence[Line]) -> Iterator[tuple[Line, dict[str, str]]]:
    """Yield each line that has points, with the keywords that give it its label, colour and dashes."""
    for line, colour, dashes in zip(lines, itertools.cycle(_COLOURS), itertools.cycle(_DASHES)):
        if len(line.x):
            yield line, {"gid": line.label, "color": colour, "linestyle": dashes}


def _plain_numbers(axes: Any, written: Callable[[float], str]) -> None:
    """Label a logarithmic x axis with plain numbers. Matplotlib would write its powers of ten as formulas."""
    axes.xaxis.set_major_formatter(lambda value, _: written(value))
    axes.xaxis.set_minor_formatter("")
