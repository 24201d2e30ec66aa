"""The report's histograms, as the numbers that its template draws."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from curate.inference.quality import PROFILE_YAW_DEGREES
from curate.runs.settings import Rules

_BARS = 40
_TICKS = 5
_SVG_WIDTH = 240  # in the units of the template's SVG
_HEIGHT_AXIS_PERCENTILE = 99  # where the axis of heights ends
_COUNT_AXIS_PERCENTILE = 98  # where the axis of ears per subject ends


class Chart(NamedTuple):
    """One histogram, ready for the template to draw."""

    title: str
    peak: int  # the count of the tallest bar
    bars: list[tuple[float, float]]  # all and kept, in per cent of the peak
    ticks: list[str]
    thresholds: list[float]  # their x positions in the SVG


def charts(
    ears: pd.DataFrame, kept_by_subject: pd.Series, rules: Rules, min_identity_score: float | None
) -> list[Chart]:
    """Return a histogram of each measurement of the ears, and one of the kept ears per subject."""
    kept = ears.kept.to_numpy()
    tallest = float(np.percentile(ears.height, _HEIGHT_AXIS_PERCENTILE)) if len(ears) else 100
    max_ears = _BARS * np.ceil((np.percentile([0, *kept_by_subject], _COUNT_AXIS_PERCENTILE) + 1) / _BARS)
    without_ears = (kept_by_subject == 0).sum()
    subjects_title = f"Kept ears per subject; none for {without_ears:,} of {len(kept_by_subject):,}"
    found = [
        _histogram("Detector score", ears.score, kept, 0, 1),
        _histogram("Ear classifier score", ears.ear_nonear, kept, 0, 1, rules.min_ear_score),
        _histogram("Height, pixels", ears.height, kept, 0, _BARS * np.ceil(tallest / _BARS), rules.min_size),
        _histogram("Width, pixels", ears.width, kept, 0, _BARS * np.ceil(tallest / _BARS / 2), rules.min_size),
        _histogram("Mask share of the box", ears.mask_per, kept, 0, 1, rules.min_mask),
        _histogram("Height / width", ears.ratio, kept, 0, 6, rules.min_ratio, rules.max_ratio),
        _histogram("Angle, degrees", ears.angle, kept, -60, 60),
        _histogram(subjects_title, kept_by_subject, kept_by_subject.to_numpy() > 0, 0, max_ears),
    ]
    if ears.quality.notna().any():
        limits = [rules.min_quality] if rules.min_quality else []
        found.append(_histogram("Quality", ears.quality, kept, 0, 1, *limits))
    if ears.yaw.notna().any():
        limits = [rules.min_yaw] if rules.min_yaw else []
        found.append(_histogram("Yaw, degrees", ears.yaw, kept, 0, PROFILE_YAW_DEGREES, *limits))
    if ears.identity_score.notna().any():
        limits = [] if min_identity_score is None else [min_identity_score]
        found.append(_histogram("Identity score", ears.identity_score, kept, -20, 20, *limits))
    return found


def _histogram(title: str, values: pd.Series, kept: np.ndarray, low: float, high: float, *thresholds: float) -> Chart:
    """Return the histogram of `values` from `low` to `high`. Values beyond that range count in the end bars."""
    clipped = np.asarray(values, float).clip(low, high)
    every, passed = (np.histogram(part, _BARS, (low, high))[0] for part in (clipped, clipped[kept]))
    peak = max(1, int(every.max()))
    return Chart(
        title,
        peak,
        bars=list(zip((100 * every / peak).round(1), (100 * passed / peak).round(1), strict=True)),
        ticks=[f"{tick:g}" for tick in np.linspace(low, high, _TICKS)],
        thresholds=[
            round(_SVG_WIDTH * (value - low) / (high - low), 1) for value in thresholds if low <= value <= high
        ],
    )
