"""A release in numbers: the paper's Table 4, and the same by each attribute of the subjects."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from curate.exports.contents import Part
from curate.runs.released import Place

WHOLE, BY_ATTRIBUTE = "statistics.csv", "statistics_by_attribute.csv"
_MOST_VALUES = 20
_POOLED, _UNKNOWN = "other", "unknown"


def whole(ears: pd.DataFrame) -> pd.DataFrame:
    """`ears` are the release's, each with its `place`. Sizes are width x height."""
    rows = [where | _described(own) for where, own in _lists(ears)]
    return pd.DataFrame(rows, columns=rows[0] if rows else ["release", "split"])


def by_attribute(ears: pd.DataFrame, parts: Sequence[Part]) -> pd.DataFrame:
    known = pd.concat([part.attributes().reset_index().assign(run=part.name) for part in parts])
    subjects = (
        ears[["run", "folder", "subject"]].drop_duplicates().merge(known.drop(columns="subject", errors="ignore"))
    )
    described = subjects.drop(columns=["run", "folder"]).groupby("subject").first()
    balanced = {part.record.rules.balance for part in parts}
    groupings = {name: _groups(values, name in ("gender", *balanced)) for name, values in described.items()}
    rows = [
        where | {"attribute": name, "value": value} | _counted(members)
        for where, own in _lists(ears)
        for name, groups in groupings.items()
        if groups is not None
        for value, members in own.groupby(own.subject.map(groups))
    ]
    return pd.DataFrame(rows, columns=rows[0] if rows else ["release", "split", "attribute", "value"])


def _groups(values: pd.Series, is_public: bool) -> pd.Series | None:
    """None for a column such as an address, whose values would single people out. A value that one has is pooled."""
    counts = values.value_counts()
    if counts.empty or not (is_public or len(counts) <= min(_MOST_VALUES, counts.sum() / 2)):
        return None
    rare = [] if is_public else counts.index[counts == 1]
    return values.mask(values.isin(rare), _POOLED).fillna(_UNKNOWN)


def _lists(ears: pd.DataFrame) -> Iterator[tuple[dict[str, str], pd.DataFrame]]:
    ears = ears[["place", "split", "subject", "side", "height", "width", "quality"]]
    for place, listed in ((Place.AUTOMATIC, ears), (Place.FINAL, ears[ears.place == Place.FINAL])):
        for split, own in listed.groupby("split"):
            yield {"release": place.value, "split": split}, own


def _described(ears: pd.DataFrame) -> dict[str, Any]:
    counts = ears.subject.value_counts()
    height, width = (ears[name].to_numpy(np.int64) for name in ("height", "width"))
    by_area = height * width * 2**20 + height  # the height breaks ties
    smallest, largest = by_area.argmin(), by_area.argmax()
    return {
        "subjects": len(counts),
        "ears": len(ears),
        "mean_per_subject": round(float(counts.mean()), 1),
        "min_per_subject": int(counts.min()),
        "max_per_subject": int(counts.max()),
        "mean_ratio": round(float((height / width).mean()), 2),
        "mean_height": round(float(height.mean()), 1),
        "mean_width": round(float(width.mean()), 1),
        "smallest": f"{width[smallest]}x{height[smallest]}",
        "largest": f"{width[largest]}x{height[largest]}",
    }


def _counted(ears: pd.DataFrame) -> dict[str, Any]:
    subjects = ears.subject.nunique()
    return {
        "subjects": subjects,
        "ears": len(ears),
        "mean_per_subject": round(len(ears) / subjects, 1),
        "left": int((ears.side == "left").sum()),
        "right": int((ears.side == "right").sum()),
        "median_height": float(ears.height.median()),
        "mean_quality": round(float(ears.quality.mean()), 2),
    }
