"""`report.html`: one self-contained page about a run."""

import itertools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader

from curate.curation.columns import REASONS
from curate.curation.identity import STRANGER_SCORE
from curate.curation.settings import Rules
from curate.runs import shards
from curate.runs.ear_crops import as_tile, ear_pixels
from curate.runs.funnel import warnings
from curate.runs.record import DecidedRecord
from curate.runs.run import EARS, REPORT, Run

_EARS_PER_SHEET, _EARS_PER_BAND, _EARS_PER_LOOKALIKE = 60, 20, 7
_MOST_PAIRS = 30
_QUALITY_BANDS = (0, 0.2, 0.4, 0.6, 0.8, 1)
_ON_A_TILE = ["ear_id", "shard", "folder", "file_img", "side", "height", "width"]
_CAPTIONS = {"quality": "quality", "identity": "identity_score"}  # by reason; for the others, the ear score


class _Sheet(NamedTuple):
    title: str
    total: int
    rows: list[int]  # of the ears that are shown
    caption: str  # the column whose value stands under each


def write_report(run: Run, record: DecidedRecord, ears: pd.DataFrame, pairs: pd.DataFrame) -> None:
    """`pairs` holds the lines of `same_person.csv`."""
    sheets, by_quality = _verdict_sheets(ears), _quality_sheets(ears)
    undecided = pairs[pairs.decision == ""][:_MOST_PAIRS]
    best = best_ears(ears, [*undecided.subject, *undecided.other])
    shown = itertools.chain(*(sheet.rows for sheet in sheets + by_quality), *best.values())
    table = run.rows(EARS, shown, [*_ON_A_TILE, "ear_nonear", *_CAPTIONS.values()])
    tiles = {ear.Index: (ear, as_tile(ear_pixels(ear, png, aligned=False))) for ear, png in shards.crops(run, table)}
    template = Environment(loader=PackageLoader("curate.runs", "."), autoescape=True).get_template("report.html")
    page = template.render(
        info=record.as_json(),
        funnel=record.funnel,
        reasons=REASONS,
        charts=_charts(ears, record.rules),
        sheets=sheets,
        by_quality=by_quality,
        pairs=list(undecided[["subject", "subject_split", "other", "other_split", "score"]].itertuples()),
        best=best,
        tiles=tiles,
        warnings=warnings(record),
    )
    run.write(REPORT, page.encode())


def _verdict_sheets(ears: pd.DataFrame) -> list[_Sheet]:
    groups = [
        ("Kept", ears.kept, "ear_nonear"),
        ("Kept, but may be someone else's", ears.identity_doubtful, "identity_score"),
        *(
            (f"Dropped: {reason} ({text})", ears.reason == reason, _CAPTIONS.get(reason, "ear_nonear"))
            for reason, text in REASONS.items()
            if reason != "excluded"
        ),
    ]
    return [
        _Sheet(title, int(chosen.sum()), _across_subjects(ears, chosen, _EARS_PER_SHEET), caption)
        for title, chosen, caption in groups
        if chosen.any()
    ]


def _quality_sheets(ears: pd.DataFrame) -> list[_Sheet]:
    """The best band first."""
    quality = ears.quality.clip(upper=np.nextafter(1, 0))
    bands = {
        f"{low:g} to {high:g}": ears.kept & quality.between(low, high, "left")
        for low, high in itertools.pairwise(_QUALITY_BANDS)
    }
    return [
        _Sheet(title, int(chosen.sum()), _across_subjects(ears, chosen, _EARS_PER_BAND), "quality")
        for title, chosen in reversed(bands.items())
        if chosen.any()
    ]


def best_ears(ears: pd.DataFrame, subjects: list[str]) -> dict[str, list[int]]:
    """The rows of each subject's best ears, of those that fit it."""
    columns = ["folder", "quality", "identity_score", "reason"]
    own = ears.loc[ears.folder.isin(subjects), columns].query("reason != 'excluded'")
    own = own.assign(fits=~(own.identity_score < 0)).sort_values(["fits", "quality"], ascending=False)
    return {subject: rows.index[:_EARS_PER_LOOKALIKE].tolist() for subject, rows in own.groupby("folder")}


def _charts(ears: pd.DataFrame, rules: Rules) -> list[dict[str, Any]]:
    kept = ears.kept.to_numpy()
    per_subject = ears.folder[kept].value_counts().to_numpy()
    tallest = float(np.percentile(ears.height, 99)) if len(ears) else 100
    most = 40 * np.ceil(per_subject.max(initial=1) / 40)
    charts = [
        _histogram("Detector score", ears.score, kept, 0, 1),
        _histogram("Ear classifier score", ears.ear_nonear, kept, 0, 1, rules.min_ear_score),
        _histogram("Height, pixels", ears.height, kept, 0, 40 * np.ceil(tallest / 40), rules.min_size),
        _histogram("Width, pixels", ears.width, kept, 0, 40 * np.ceil(tallest / 80), rules.min_size),
        _histogram("Mask share of the box", ears.mask_per, kept, 0, 1, rules.min_mask),
        _histogram("Height / width", ears.ratio, kept, 0, 6, rules.min_ratio, rules.max_ratio),
        _histogram("Angle, degrees", ears.angle, kept, -60, 60),
        _histogram("Kept ears per subject", per_subject, per_subject > 0, 0, most),
    ]
    if ears.quality.notna().any():
        charts.append(_histogram("Quality", ears.quality, kept, 0, 1, *filter(None, [rules.min_quality])))
    if ears.identity_score.notna().any():
        limits = [STRANGER_SCORE] * rules.identity
        charts.append(_histogram("Identity score", ears.identity_score, kept, -20, 20, *limits))
    return charts


def _histogram(
    title: str, values: Any, kept: np.ndarray, low: float, high: float, *thresholds: float
) -> dict[str, Any]:
    """Values beyond the range count in its end bins."""
    clipped = np.asarray(values, float).clip(low, high)
    every, passed = (np.histogram(part, 40, (low, high))[0] for part in (clipped, clipped[kept]))
    peak = max(1, int(every.max()))
    return {
        "title": title,
        "peak": peak,
        "bars": list(zip((100 * every / peak).round(1), (100 * passed / peak).round(1), strict=True)),
        "ticks": [f"{tick:g}" for tick in np.linspace(low, high, 5)],
        "thresholds": [round(240 * (value - low) / (high - low), 1) for value in thresholds if low <= value <= high],
    }


def _across_subjects(ears: pd.DataFrame, chosen: pd.Series, count: int) -> list[int]:
    """A random few, taking a second from a subject only when every subject has given one."""
    rows = np.flatnonzero(chosen)
    drawn = np.random.default_rng(0).choice(rows, min(len(rows), 5000), replace=False)
    folders = ears.folder.iloc[drawn]
    return drawn[np.argsort(folders.groupby(folders).cumcount().to_numpy(), kind="stable")[:count]].tolist()
