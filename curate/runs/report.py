"""`report.html`: one self-contained page about a run."""

import base64
from typing import Any

import cv2
import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader

from curate.curation import crops
from curate.curation.columns import REASONS
from curate.curation.geometry import resize
from curate.runs import shards
from curate.runs.funnel import warnings
from curate.runs.record import DecidedRecord
from curate.runs.run import EARS, REPORT, Run
from curate.runs.schema import StoredEar

_SHEET, _THUMBNAIL = 60, 96


def write_report(run: Run, record: DecidedRecord, ears: pd.DataFrame) -> None:
    kept, rules = ears.kept.to_numpy(), record.rules
    per_subject = ears.folder[kept].value_counts().to_numpy()
    tallest = float(np.percentile(ears.height, 99)) if len(ears) else 100
    charts = [
        _histogram("Detector score", ears.score, kept, 0, 1),
        _histogram("Ear classifier score", ears.ear_nonear, kept, 0, 1, rules.min_ear_score),
        _histogram("Height, pixels", ears.height, kept, 0, 40 * np.ceil(tallest / 40), rules.min_size),
        _histogram("Width, pixels", ears.width, kept, 0, 40 * np.ceil(tallest / 80), rules.min_size),
        _histogram("Mask share of the box", ears.mask_per, kept, 0, 1, rules.min_mask),
        _histogram("Height / width", ears.ratio, kept, 0, 6, rules.min_ratio, rules.max_ratio),
        _histogram("Angle, degrees", ears.angle, kept, -60, 60),
        _histogram(
            "Kept ears per subject",
            per_subject,
            per_subject > 0,
            0,
            40 * np.ceil(per_subject.max(initial=1) / 40),
        ),
    ]
    groups = {"Kept": kept} | {
        f"Dropped: {reason} ({text})": (ears.reason == reason).to_numpy()
        for reason, text in REASONS.items()
        if reason != "excluded"
    }
    samples = {
        title: _across_subjects(ears, np.flatnonzero(chosen)) for title, chosen in groups.items() if chosen.any()
    }
    shown = run.rows(
        EARS,
        [row for rows in samples.values() for row in rows],
        ["ear_id", "shard", "folder", "file_img", "side", "ear_nonear", "height", "width"],
    )
    tiles = {ear.Index: {"ear": ear, "jpeg": _thumbnail(png, ear)} for ear, png in shards.crops(run, shown)}
    sheets = [(title, int(groups[title].sum()), [tiles[row] for row in rows]) for title, rows in samples.items()]
    template = Environment(loader=PackageLoader("curate.runs", "."), autoescape=True).get_template("report.html")
    page = template.render(
        info=record.as_json(),
        funnel=record.funnel,
        reasons=REASONS,
        charts=charts,
        sheets=sheets,
        warnings=warnings(record),
    )
    run.write(REPORT, page.encode())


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


def _across_subjects(ears: pd.DataFrame, rows: np.ndarray) -> list[int]:
    """A random few, taking a second from a subject only when every subject has given one."""
    drawn = np.random.default_rng(0).choice(rows, min(len(rows), 5000), replace=False)
    folders = ears.folder.iloc[drawn]
    return drawn[np.argsort(folders.groupby(folders).cumcount().to_numpy(), kind="stable")[:_SHEET]].tolist()


def _thumbnail(png: bytes, ear: StoredEar) -> str:
    crop = crops.bare(crops.from_png(png), ear.height, ear.width)
    scale = _THUMBNAIL / max(crop.shape[:2])
    small = resize(crop, max(1, round(ear.height * scale)), max(1, round(ear.width * scale)))
    return base64.b64encode(
        cv2.imencode(".jpg", small[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()
    ).decode()
