"""Apply what people said to the ears as they are now: review decisions, and the exclusion list."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from curate.curation import duplicates
from curate.sources.layouts import split_named
from curate.store.schema import BOX

MIN_OVERLAP = 0.5
_SAME_PICTURE = 24  # differing bits of the perceptual hash, as after saving a photo again


def match_decisions(lines: pd.DataFrame, ears: pd.DataFrame, photos: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The standing `decision` and `side` by ear row, and the lines that fit no ear.

    A line fits the ear that it overlaps most in the same picture, so it follows a box that new weights moved.
    """
    folder_known = ears.folder.isin(lines.folder.unique())
    candidates = ears.loc[folder_known, ["ear_id", "folder", "file_img", "photo", *BOX]].reset_index(names="row")
    named = lines.reset_index(names="line")
    by_id = named.drop(columns=["folder", "file_img"]).merge(
        ears.loc[ears.ear_id.isin(lines.ear_id.unique()), ["ear_id", "photo", *BOX]].reset_index(names="row"),
        on="ear_id",
        suffixes=("", "_now"),
    )
    by_name = named[~named.line.isin(by_id.line)].merge(candidates, on=["folder", "file_img"], suffixes=("", "_now"))
    pairs = pd.concat([by_id, by_name], ignore_index=True)
    then, now = pairs[BOX].to_numpy(float), pairs[[f"{name}_now" for name in BOX]].to_numpy(float)
    shared = (np.minimum(then[:, 2:], now[:, 2:]) - np.maximum(then[:, :2], now[:, :2])).clip(0).prod(1)
    pairs["overlap"] = shared / ((then[:, 2:] - then[:, :2]).prod(1) + (now[:, 2:] - now[:, :2]).prod(1) - shared)
    decided, present = map(duplicates.as_words, (pairs.perceptual_hash, photos.perceptual_hash.take(pairs.photo)))
    same_picture = duplicates.distance(decided, present, mirrored=False) <= _SAME_PICTURE
    pairs = pairs[same_picture & (pairs.overlap >= MIN_OVERLAP)]
    pairs = pairs.sort_values(["line", "overlap"]).drop_duplicates("line", keep="last")
    undone = pairs.line.where(pairs.decision == "undo").groupby(pairs.row).transform("max")
    standing = pairs[~(pairs.line <= undone)].set_index("row")[["decision", "side"]].replace("", None)
    return standing.groupby(level=0).last(), lines.drop(pairs.line)


def match_exclusions(readings: Mapping[str, Sequence[str]], photos: pd.DataFrame) -> tuple[np.ndarray, list[str]]:
    """Which photos are excluded, and the entries that name nothing. An entry takes its first reading that fits.

    A subject's copies of an excluded photo go with it, or one of them would take its place.
    """
    excluded = np.zeros(len(photos), bool)
    unmatched: list[str] = []
    if not readings:
        return excluded, unmatched
    rows = photos.groupby("folder").indices
    alike = defaultdict(list)
    for folder in rows:
        alike[_loose(folder)].append(folder)

    def find(name: str) -> list[np.ndarray]:
        parts = [part for part in re.split(r"[/\\]", name) if part]
        for index, part in enumerate(parts):  # a longer path may start with a split or a wrapper
            if 0 < index == len(parts) - 1 and not split_named(parts[index - 1]):
                break  # a photo of an unknown subject, not a subject
            found = [rows[folder] for folder in ([part] if part in rows else alike.get(_loose(part), []))]
            if found and (wanted := _loose("/".join(parts[index + 1 :]))):
                names = [photos.file_img.iloc[group].map(_loose) for group in found]
                found = [
                    group[(files == wanted) | (files.str.replace(r"\.[^./]*$", "", regex=True).map(_loose) == wanted)]
                    for group, files in zip(found, names, strict=True)
                ]
            if any(map(len, found)):
                return found
        return []

    for entry, names in readings.items():
        if entry.startswith("#") and entry.partition("/")[0] not in rows:
            continue
        groups = next(filter(None, map(find, names)), [])
        cells = [cell.strip(' "') for cell in re.split("[,;\t]", entry)]
        if groups and entry not in rows and not any("/" in name for name in names):  # several subjects on a line
            groups += [rows[cell] for cell in cells[1:] if cell in rows]
        for group in groups:
            excluded[group] = True
        if not groups:
            unmatched.append(entry)
    copies = photos[["copy_group", "folder"]].assign(excluded=excluded)[photos.copy_group.notna()]
    excluded[copies.index] = copies.groupby(["copy_group", "folder"]).excluded.transform("any")
    return excluded, unmatched


def _loose(name: str) -> str:
    """A name as a person or a spreadsheet may have changed it: case, accents' encoding, leading zeros."""
    name = unicodedata.normalize("NFC", name).strip().casefold()
    return name.lstrip("0") or "0" if name.isdigit() else name
