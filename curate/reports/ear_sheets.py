"""Choose the ears for the sheets of the build report, with their captions and the pictures shown beside them."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from curate.inference.quality import QUALITY_BANDS
from curate.runs.reasons import REASONS
from curate.runs.settings import Rules

_EARS_PER_SHEET = 60
_EARS_PER_QUALITY_BAND = 20
_CASES_PER_SHEET = 18  # on a sheet that shows each ear beside its photo
_BEST_EARS_PER_CASE = 3
_MAX_SAMPLED_EARS = 5000
_REASONS_SHOWN_WITH_PHOTO = ("owner", "duplicate", "conflict", "identity")


class Tile(NamedTuple):
    """One ear on a sheet, with the pictures that are shown beside it."""

    row: int  # in the ears table
    caption: str
    photos: Sequence[int] = ()  # rows of the photos table: the ear's own photo, then a copy of it
    others: Sequence[int] = ()  # rows of the ears to compare it with


class EarSheet(NamedTuple):
    """A sample of the ears of one kind. `total` counts all ears of that kind."""

    title: str
    note: str
    total: int
    tiles: list[Tile]


class _Measure(NamedTuple):
    """The values that a rule compares with its threshold."""

    name: str
    values: pd.Series
    number_format: str = ".2f"
    nearness: pd.Series | None = None  # higher is nearer the threshold; None if the values themselves say that


def kept_sheets(ears: pd.DataFrame) -> list[EarSheet]:
    """Return a sheet of all kept ears, and then one for each band of quality, the best first."""

    def sheet(title: str, chosen: pd.Series, column: str, count: int) -> EarSheet:
        tiles = _with_sides(ears, chosen, column, count)
        return EarSheet(title, f"at random, with side and {column}", int(chosen.sum()), tiles)

    sheets = [sheet("Kept", ears.kept, "ear_nonear", _EARS_PER_SHEET)] if ears.kept.any() else []
    quality = ears.quality.clip(upper=np.nextafter(1, 0))  # so that a quality of 1 is in the best band
    for low, high in reversed(list(itertools.pairwise(QUALITY_BANDS))):
        in_band = ears.kept & quality.between(low, high, "left")
        if in_band.any():
            sheets.append(sheet(f"Kept, quality {low:g} to {high:g}", in_band, "quality", _EARS_PER_QUALITY_BAND))
    return sheets


def dropped_sheets(ears: pd.DataFrame, photos: pd.DataFrame, rules: Rules) -> list[EarSheet]:
    """Return a sheet of the kept ears that may be someone else's, and then one for each reason for a drop."""
    groups = [("Kept, but may be someone else's", "identity", ears.identity_doubtful)] + [
        (f"Dropped: {reason} ({text})", reason, ears.reason == reason)
        for reason, text in REASONS.items()
        if reason != "excluded"
    ]
    return [_sheet(title, reason, ears, chosen, photos, rules) for title, reason, chosen in groups if chosen.any()]


def _best_ears(ears: pd.DataFrame, subjects: Sequence[str]) -> dict[str, list[int]]:
    """Return the rows of each subject's ears of the highest quality. Ears that are unlike the subject come last."""
    columns = ["folder", "quality", "identity_score", "reason"]
    own = ears.loc[ears.folder.isin(subjects), columns].query("reason != 'excluded'")
    own = own.assign(fits=~(own.identity_score < 0)).sort_values(["fits", "quality"], ascending=False)
    return {subject: rows.index[: _BEST_EARS_PER_CASE + 1].tolist() for subject, rows in own.groupby("folder")}


def _with_sides(ears: pd.DataFrame, chosen: pd.Series, column: str, count: int) -> list[Tile]:
    """Return tiles for a sample of the `chosen` ears, each with its side and its value in `column` as the caption."""
    rows = _across_subjects(ears, chosen, count)
    return [Tile(row, f"{ears.side[row][0].upper()} {ears[column][row]:.2f}") for row in rows]


def _sheet(
    title: str, reason: str, ears: pd.DataFrame, chosen: pd.Series, photos: pd.DataFrame, rules: Rules
) -> EarSheet:
    """Return the sheet of the `chosen` ears, which the rule `reason` has dropped or marked."""
    count = _CASES_PER_SHEET if reason in _REASONS_SHOWN_WITH_PHOTO else _EARS_PER_SHEET
    measure = _measure(reason, ears, chosen, rules)
    if measure is None:
        note, tiles = "at random", [Tile(row, "") for row in _across_subjects(ears, chosen, count)]
    else:
        note = f"with {measure.name}: those nearest the threshold, then an even spread"
        nearness = measure.values if measure.nearness is None else measure.nearness
        tiles = [
            Tile(row, format(measure.values[row], measure.number_format)) for row in _nearest_first(nearness, count)
        ]
    if reason in _REASONS_SHOWN_WITH_PHOTO:
        tiles = [tile._replace(photos=[ears.photo[tile.row]]) for tile in tiles]
    if reason == "identity":
        best = _best_ears(ears, [ears.folder[tile.row] for tile in tiles])
        tiles = [
            tile._replace(others=[row for row in best[ears.folder[tile.row]] if row != tile.row][:_BEST_EARS_PER_CASE])
            for tile in tiles
        ]
        note += "; each beside its photo and its subject's best ears"
    elif reason in ("duplicate", "conflict"):
        tiles = [tile._replace(photos=_with_a_copy(tile.photos[0], reason, ears, photos)) for tile in tiles]
        note += ", each beside its photo and the other copy"
    return EarSheet(title, note, int(chosen.sum()), tiles)


def _measure(reason: str, ears: pd.DataFrame, chosen: pd.Series, rules: Rules) -> _Measure | None:
    """Return the values of the `chosen` ears that the rule `reason` judged, or None if it has no such value."""

    def of(column: str) -> pd.Series:
        return ears[column][chosen]

    match reason:
        case "ear_score":
            return _Measure("the ear score", of("ear_nonear"), ".3f")
        case "size":
            return _Measure("the shorter side in pixels", np.minimum(of("height"), of("width")), "d")
        case "mask":
            return _Measure("the mask's share", of("mask_per"), ".3f")
        case "ratio":
            nearness = np.minimum(of("ratio") / max(rules.min_ratio, 1e-9), rules.max_ratio / of("ratio"))
            return _Measure("height / width", of("ratio"), nearness=nearness)
        case "quality":
            return _Measure("the quality", of("quality"), ".3f")
        case "yaw":
            return _Measure("the yaw in degrees", of("yaw"), ".0f")
        case "identity" if of("identity_score").notna().all():
            return _Measure("the identity score", of("identity_score"), ".1f")
        case "owner" if of("head_lead").notna().all():
            return _Measure("the prominence of their head, where the subject's has over 1", of("head_lead"))
    return None


def _nearest_first(nearness: pd.Series, count: int) -> list[int]:
    """Return `count` rows: a third that are nearest the threshold, and then an even spread of the rest.

    The spread is needed because, in a large run, the nearest ears all have almost the threshold's own value.
    """
    rows, nearest = nearness.sort_values(ascending=False, kind="stable").index, count // 3
    if len(rows) <= count:
        return rows.tolist()
    return [*rows[:nearest], *rows[np.linspace(nearest, len(rows) - 1, count - nearest).round().astype(int)]]


def _with_a_copy(photo: int, reason: str, ears: pd.DataFrame, photos: pd.DataFrame) -> list[int]:
    """Return the photo's row, followed by that of one copy of it.

    For a duplicate, that is the copy which is kept. For a conflict, it is a copy under another subject or split.
    """
    group = photos.loc[(photos.copy_group == photos.copy_group[photo]) & ~photos.excluded, ["folder", "split"]]
    is_filed_alike = (group == group.loc[photo]).all(axis=1).drop(photo)
    copies = is_filed_alike.sort_values(ascending=reason == "conflict", kind="stable").index
    if reason == "duplicate":
        copies = copies[np.argsort(~copies.isin(ears.photo[ears.kept & ears.photo.isin(copies)]), kind="stable")]
    return [photo, *copies[:1]]


def _across_subjects(ears: pd.DataFrame, chosen: pd.Series, count: int) -> list[int]:
    """Return the rows of a random sample of the `chosen` ears. No subject gives a second before all have given one."""
    rows = np.flatnonzero(chosen)
    drawn = np.random.default_rng(0).choice(rows, min(len(rows), _MAX_SAMPLED_EARS), replace=False)
    folders = ears.folder.iloc[drawn]
    return drawn[np.argsort(folders.groupby(folders).cumcount().to_numpy(), kind="stable")[:count]].tolist()
