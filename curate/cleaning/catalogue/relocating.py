"""Find the ear that a released place or a decision is about, after photos or boxes have changed.

An ear's id comes from its photo's name and its box, so it changes with either. The ear is found again as the box at
the same place in a photo of the same picture.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from curate.cleaning.duplicates import hash_search
from curate.curation.columns import BOX
from curate.curation.geometry import MIN_IOU_OF_SAME_EAR, paired_overlaps
from curate.files.names import positions, renamed
from curate.runs.catalogue import FINGERPRINT_COLUMNS, Catalogue
from curate.runs.run import EARS, IMAGES, Run

EAR_NAME = ["ear_id", "folder", "file_img", *BOX]  # the columns by which a line names its ear
_GONE_SUFFIX = "-gone"  # added to a released id that an ear of another picture now has


def relocated_places(run: Run, catalogue: Catalogue, lines: pd.DataFrame, new_names: Mapping[str, str]) -> pd.DataFrame:
    """Return released `lines` with the names, ids and boxes that their ears have in the run now.

    A place stays with its subject, and goes to no ear that has one already. A line whose ear is gone stays as it is.
    """
    lines = lines.assign(folder=renamed(lines.folder, new_names)).reset_index(drop=True)
    ears = run.frame(EARS, ["ear_id", "photo"])
    rows = positions(lines.ear_id, ears.ear_id)
    has_same_id = rows >= 0
    contents_now = run.frame(IMAGES, ["content_hash"]).content_hash.take(ears.photo.to_numpy()[rows[has_same_id]])
    is_in_place = has_same_id.copy()
    contents_then = lines.content_hash[has_same_id]
    is_in_place[has_same_id] = (contents_then == contents_now.array) | contents_then.isna()
    if is_in_place.all():
        return lines

    lost = lines[~is_in_place]
    pairs = same_ears(run, catalogue, lost, positions(lost.content_hash, catalogue.photos.content_hash))
    pairs = pairs[pairs.is_same_subject & ~pairs.row.isin(rows[is_in_place])]
    moves = pairs.drop_duplicates("line").drop_duplicates("row").set_index("line")
    lines.loc[has_same_id & ~is_in_place, "ear_id"] += _GONE_SUFFIX
    return moved(lines, moves, [*EAR_NAME, "content_hash"])


def same_ears(run: Run, catalogue: Catalogue, lines: pd.DataFrame, known_rows: np.ndarray) -> pd.DataFrame:
    """Return each `line` paired with the `row` of each ear that it may be about, the likeliest pairs first.

    `known_rows` gives each line's photo in the catalogue, or -1. The pairs have the columns of the ear and its photo.
    """
    then = catalogue.photos[["picture", *FINGERPRINT_COLUMNS]].take(known_rows[known_rows >= 0])
    then = then.reset_index(names="known_row").set_axis(lines.index[known_rows >= 0])
    then = then.join(lines[["folder", "file_img", *BOX]]).dropna(subset="perceptual_hash").reset_index(names="line")
    pairs = _ears_in(run, catalogue, then.picture).merge(then, on="picture", suffixes=("", "_then"))

    def relative_boxes(suffix: str) -> np.ndarray:
        sizes = pairs[[f"{name}{suffix}" for name in ("width", "height", "width", "height")]].to_numpy(float)
        return pairs[[f"{name}{suffix}" for name in BOX]].to_numpy(float) / sizes

    hashes, hashes_then = hash_search.as_words(pairs.perceptual_hash), hash_search.as_words(pairs.perceptual_hash_then)
    is_mirrored = hash_search.distance(hashes, hashes_then, mirrored=False) > hash_search.distance(hashes, hashes_then)
    preferences = {
        "is_same_subject": pairs.folder == pairs.folder_then,
        "is_same_file": pairs.content_hash == pairs.content_hash_then,
        "has_same_name": pairs.file_img == pairs.file_img_then,
        "overlap": paired_overlaps(relative_boxes(""), relative_boxes("_then")),
    }
    pairs = pairs.assign(**preferences)[~is_mirrored & (preferences["overlap"] >= MIN_IOU_OF_SAME_EAR)]
    return pairs.sort_values(list(preferences), ascending=False, kind="stable")


def _ears_in(run: Run, catalogue: Catalogue, pictures: pd.Series) -> pd.DataFrame:
    """Return the run's ears in these pictures, each with its `row`, its `picture` and its photo's fingerprint."""
    picture_of_photo = catalogue.pictures_of(run.frame(IMAGES, ["content_hash"]).content_hash)
    picture_of_ear = picture_of_photo[run.frame(EARS, ["photo"]).photo]
    ears = run.rows(EARS, np.flatnonzero(np.isin(picture_of_ear, pictures)), [*EAR_NAME, "photo"])
    ears = ears.join(run.rows(IMAGES, ears.photo, FINGERPRINT_COLUMNS), on="photo")
    return ears.assign(picture=picture_of_ear[ears.index]).reset_index(names="row")


def moved(lines: pd.DataFrame, moves: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """Return the lines with these columns taken from `moves`, which is indexed by line."""
    if moves.empty:
        return lines
    changed = lines.loc[moves.index].assign(**{name: moves[name] for name in columns})
    return pd.concat([lines.drop(moves.index), changed]).sort_index()
