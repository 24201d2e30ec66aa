"""Keep decisions on their ears when photos are renamed, resized or copied."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from curate.cleaning.catalogue.relocating import EAR_NAME, moved, same_ears
from curate.cleaning.decisions import decision_file
from curate.cleaning.decisions.matching import fitting_ears, match_decisions
from curate.files.names import positions
from curate.runs.catalogue import Catalogue
from curate.runs.run import EARS, IMAGES, Run

_MOVED_COLUMNS = [*EAR_NAME, "perceptual_hash"]


def moved_decisions(
    run: Run, catalogue: Catalogue, lines: pd.DataFrame, new_contents: pd.Series, of_best_copies: Collection[str] = ()
) -> pd.DataFrame:
    """Return the `lines` of a decisions file, with those whose ear is gone moved to another photo of its picture.

    That photo must be new, which `new_contents` tells by its content hash. Only lines on the ear ids in
    `of_best_copies` move to an older photo too. No line moves to an ear that has lines already.
    """
    fits = fitting_ears(lines, *_ears_and_photos(run))
    lost = lines.drop(fits.line)
    pairs = _undecided_copies(run, catalogue, lost, fits.row)
    is_new = positions(pairs.content_hash, new_contents) >= 0
    is_of_a_best_copy = pairs.line.isin(lost.index[lost.ear_id.isin(list(of_best_copies))])
    moves = pairs[is_new | is_of_a_best_copy].drop_duplicates("line")
    is_from_likeliest_photo = moves.known_row == moves.groupby("row").known_row.transform("first")
    return moved(lines, moves[is_from_likeliest_photo].set_index("line"), _MOVED_COLUMNS)


def with_rejections_repeated(
    run: Run, catalogue: Catalogue, lines: pd.DataFrame, new_contents: pd.Series
) -> pd.DataFrame:
    """Return the `lines` with one more for each rejected or corrected ear in each new copy of its photo.

    A better copy takes the place of its subject's older one, and would otherwise bring a rejected ear back.
    """
    ears, photos = _ears_and_photos(run)
    fits, (standing, _) = fitting_ears(lines, ears, photos), match_decisions(lines, ears, photos)
    standing = standing[(standing.decision == "reject") | standing.side.notna()]
    last_lines = lines.loc[fits.groupby("row").line.max()[standing.index]].assign(
        decision=np.where(standing.decision == "reject", "reject", ""), side=standing.side.fillna("").array
    )
    pairs = _undecided_copies(run, catalogue, last_lines, fits.row)
    pairs = pairs[pairs.is_same_subject & (positions(pairs.content_hash, new_contents) >= 0)]
    if pairs.empty:
        return lines
    pairs = pairs.drop_duplicates("row", ignore_index=True)
    repeated = moved(last_lines.loc[pairs.line].reset_index(drop=True), pairs, _MOVED_COLUMNS)
    return decision_file.in_order(pd.concat([lines, repeated]))


def _ears_and_photos(run: Run) -> tuple[pd.DataFrame, pd.DataFrame]:
    return run.frame(EARS, [*EAR_NAME, "photo"]), run.frame(IMAGES, ["perceptual_hash"])


def _undecided_copies(run: Run, catalogue: Catalogue, lines: pd.DataFrame, decided_rows: pd.Series) -> pd.DataFrame:
    """Return the pairs of `same_ears` for these lines, without the ears in `decided_rows`."""
    known = catalogue.photos
    known = known[positions(known.perceptual_hash, lines.perceptual_hash) >= 0]
    by_name = positions(_names_and_hashes(lines), _names_and_hashes(known))
    found = np.where(by_name >= 0, by_name, positions(lines.perceptual_hash, known.perceptual_hash))
    known_rows = np.append(known.index, -1)[found]
    subjects = catalogue.photos.subject.reindex(known_rows).array
    pairs = same_ears(run, catalogue, lines.assign(folder=subjects), known_rows)
    return pairs[~pairs.row.isin(decided_rows)]


def _names_and_hashes(photos: pd.DataFrame) -> pd.Series:
    return photos.folder + "/" + photos.file_img + "/" + photos.perceptual_hash
