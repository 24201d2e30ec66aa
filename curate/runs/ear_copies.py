"""Add the copies that are found through their ears to the photos' copy groups."""

import numpy as np
import pandas as pd
import pyarrow as pa
from joblib import Parallel, cpu_count, delayed

from curate.curation import duplicates, ear_copies
from curate.curation.columns import BOX
from curate.curation.duplicates import Links
from curate.curation.identity import PLAUSIBLE_EAR_SCORE, picture_numbers
from curate.runs import gathering, shards, tables, wide_shots
from curate.runs.embeddings import Embeddings
from curate.runs.run import EARS, IMAGES, Run

_PAIRS_AT_ONCE = 20_000
_LEAST_PAIRS, _MOST_WORKERS = 200, 8  # processes take a second to start, so fewer pairs than one part go to threads


def add_to_photos(run: Run, embeddings: Embeddings) -> None:
    photos = run.frame(IMAGES, ["folder", "source_split", "copy_group"])
    pictures = picture_numbers(photos)
    first, second = _confirmed(run, *_proposed(run, photos, pictures, embeddings))
    labels = duplicates.components(pictures.max() + 1, pictures[first], pictures[second])[pictures]
    joined = np.where(np.bincount(labels)[labels] > 1, labels, -1)
    groups = wide_shots.parted(run, joined, embeddings)
    if not len(first) and np.array_equal(groups, joined):
        return
    columns = gathering.copy_columns(groups, photos.folder, photos.source_split)
    tables.replace_columns(run, IMAGES, pd.DataFrame(columns))


def _proposed(run: Run, photos: pd.DataFrame, pictures: np.ndarray, embeddings: Embeddings) -> Links:
    """Pairs of rows of the ears table."""
    ears = run.frame(EARS, ["photo", "ear_nonear"])
    plausible = np.flatnonzero((ears.ear_nonear >= PLAUSIBLE_EAR_SCORE) & ~np.isnan(embeddings.quality))
    photo = ears.photo.to_numpy()
    subjects = pd.factorize(photos.folder)[0][photo[plausible]]
    pairs = [np.zeros((2, 0), np.intp)]
    for places in pd.Series(subjects).groupby(subjects).indices.values():
        if len(rows := plausible[places]) > 1:
            pairs.append(rows[np.stack(ear_copies.proposals(embeddings.packed[rows], pictures[photo[rows]]))])
    first, second = np.concatenate(pairs, axis=1)
    return first, second


def _confirmed(run: Run, first: np.ndarray, second: np.ndarray) -> Links:
    """The photos of those pairs of ears that show one picture."""
    ears = run.rows(EARS, np.union1d(first, second), ["photo", *BOX, "aligned_height", "angle", "model_side"])
    photos = run.arrow(IMAGES, ["path", "shard", "width", "height", "faces"])
    in_turn = np.column_stack([first, second])
    workers, is_large = min(cpu_count(), _MOST_WORKERS), len(first) > _PAIRS_AT_ONCE
    count = max(min(workers, len(first) // _LEAST_PAIRS), len(first) // _PAIRS_AT_ONCE + 1)
    parts = [ears.loc[pairs.ravel()] for pairs in np.array_split(in_turn, count)]
    tasks = (delayed(_are_copies)(run.url, part, photos.take(part.photo.to_numpy())) for part in parts)
    is_copy = np.concatenate(Parallel(min(count, workers), prefer="processes" if is_large else "threads")(tasks))
    return ears.photo[first[is_copy]].to_numpy(), ears.photo[second[is_copy]].to_numpy()


def _are_copies(run_url: str, ears: pd.DataFrame, photos: pa.Table) -> np.ndarray:
    """The rows of both tables come in pairs, and this has an answer for each pair."""
    sizes = zip(photos["width"].to_pylist(), photos["height"].to_pylist(), strict=True)
    about_photos = (sizes, photos["faces"].to_pylist(), shards.thumbnails(Run(run_url), photos))
    placed = (
        ear_copies.EarInPhoto(
            np.asarray(thumbnail),
            size,
            (ear.x, ear.y, ear.x2, ear.y2),
            ear.aligned_height,
            ear.angle,
            ear.model_side == "left",
            is_close_up=faces == 0,
        )
        for ear, size, faces, thumbnail in zip(ears.itertuples(), *about_photos, strict=True)
    )
    return np.array([ear_copies.are_copies(one, other) for one, other in zip(placed, placed, strict=True)], bool)
