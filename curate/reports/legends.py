"""Put a legend below a figure, for labels of any length and in any script."""

import math
import textwrap
from collections.abc import Sequence
from functools import cache
from typing import Any

from matplotlib import font_manager, patheffects
from matplotlib.figure import Figure
from matplotlib.textpath import text_to_path

_USUAL_FONT = "DejaVu Sans"  # it comes with Matplotlib
_FONT_OF_BOXES = "Last Resort"  # so does this one, which has a box for every letter
_FONT_POINTS = 7
_LINE_POINTS = 1.7 * _FONT_POINTS  # with the space between two entries
_HANDLE_POINTS = 5 * _FONT_POINTS  # an entry's sample of its line, with the space around it
_POINTS_PER_INCH = 72
_WRAP_STEP = 0.9  # the length of a line shrinks by this factor until it fits


def drawable(name: str, substitute: str) -> str:
    """Return the name if the fonts of this machine have all its letters, and otherwise the substitute."""
    return name if all(map(_font_with, name)) else substitute


def add_below(figure: Figure, handles: Sequence[Any], labels: Sequence[str]) -> None:
    """Add a legend below the axes, and make the figure taller by its height. Long labels are wrapped."""
    families = list(dict.fromkeys(filter(None, [_USUAL_FONT, *map(_font_with, "".join(labels))])))
    font = font_manager.FontProperties(family=families, size=_FONT_POINTS)
    figure_points = _POINTS_PER_INCH * figure.get_figwidth()
    wrapped = [_wrapped(label, font, figure_points - _HANDLE_POINTS) for label in labels]
    widest = max(_width(line, font) for lines in wrapped for line in lines)
    columns = max(1, int(figure_points / (widest + _HANDLE_POINTS)))
    line_count = sum(map(len, wrapped)) if columns == 1 else math.ceil(len(labels) / columns)
    figure.set_figheight(figure.get_figheight() + line_count * _LINE_POINTS / _POINTS_PER_INCH)
    texts = ["\n".join(lines) for lines in wrapped]
    legend = figure.legend(handles, texts, loc="outside lower center", ncols=columns, prop=font)
    if len(families) > 1:  # many such fonts cannot be embedded as TrueType, so their letters are drawn as outlines
        for text in legend.get_texts():
            text.set_path_effects([patheffects.Normal()])


def _wrapped(label: str, font: font_manager.FontProperties, max_points: float) -> list[str]:
    """Return the label in the fewest lines that are no wider than `max_points`."""
    letters, lines = len(label), [label]
    while letters > 1 and max(_width(line, font) for line in lines) > max_points:
        letters = int(_WRAP_STEP * letters)
        lines = textwrap.wrap(label, letters)
    return lines


def _width(line: str, font: font_manager.FontProperties) -> float:
    return text_to_path.get_text_width_height_descent(line, font, ismath=False)[0]


@cache
def _font_with(letter: str) -> str | None:
    """Return the family of an installed font that has this letter: the usual one if it does."""
    upright = (font for font in font_manager.fontManager.ttflist if font.style == "normal")
    for font in sorted(upright, key=lambda font: (font.name != _USUAL_FONT, font.name)):
        if not font.name.startswith(_FONT_OF_BOXES) and font_manager.get_font(font.fname).get_char_index(ord(letter)):
            return font.name
    return None
