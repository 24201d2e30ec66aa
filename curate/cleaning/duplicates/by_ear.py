"""Find the copies that are cropped too differently for a perceptual hash, and add them to a run's copy groups.

Within each subject, ears with very similar embeddings propose pairs of photos, and `shared_ear` confirms them. The work
is shared among the workers by subject. Last, `wide_shots` and `chains` split the groups that only look like copies.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from curate.cleaning.duplicates import chains, shared_ear, wide_shots
from curate.cleaning.duplicates.groups import IndexPairs, copy_columns, picture_numbers
from curate.curation.columns import BOX
from curate.curation.components import connected_components
from curate.inference.classifiers import MIN_PLAUSIBLE_EAR_SCORE
from curate.parallel import MapTasks, task_size, whole_groups
from curate.runs import shards, tables
from curate.runs.embeddings import Embeddings
from curate.runs.run import EARS, IMAGES, Run

_MIN_EARS_PER_TASK = 500
_MAX_EARS_PER_TASK = 10_000


class _EarsOfSubjects(NamedTuple):
    """The plausible ears of some whole subjects. Each field has a row for each ear."""

    ears: pd.DataFrame  # `subject`, `picture`, `photo`, and where the ear is
    photos: pa.Table  # the ear's photo
    packed: np.ndarray  # the embeddings, as `vectors.pack` stores them


def add_to_photos(run: Run, embeddings: Embeddings, map_tasks: MapTasks) -> None:
    """Update `copy_group` and `copy_elsewhere` in the run's photos table with what the ears show."""
    photos = run.frame(IMAGES, ["folder", "source_split", "copy_group"])
    pictures = picture_numbers(photos)
    first, second = _copies(run, pd.factorize(photos.folder)[0], pictures, embeddings, map_tasks)
    labels = connected_components(pictures.max() + 1, pictures[first], pictures[second])[pictures]
    joined = np.where(np.bincount(labels)[labels] > 1, labels, -1)
    groups = chains.split_chains(run, wide_shots.split_false_groups(run, joined, embeddings), embeddings)
    if not len(first) and np.array_equal(groups, joined):
        return
    columns = copy_columns(groups, photos.folder, photos.source_split)
    tables.replace_columns(run, IMAGES, pd.DataFrame(columns))


def _copies(
    run: Run, subjects: np.ndarray, pictures: np.ndarray, embeddings: Embeddings, map_tasks: MapTasks
) -> IndexPairs:
    """Return the pairs of photos that show one picture. `subjects` and `pictures` have a number for each photo."""
    ears = run.frame(EARS, ["photo", "ear_nonear", *BOX, "aligned_height", "angle", "model_side"])
    ears["is_left"] = ears.pop("model_side") == "left"
    plausible = np.flatnonzero((ears.pop("ear_nonear") >= MIN_PLAUSIBLE_EAR_SCORE) & ~np.isnan(embeddings.quality))
    photos = run.arrow(IMAGES, ["path", "shard", "width", "height", "faces"]).combine_chunks()

    def task(rows: np.ndarray) -> _EarsOfSubjects:
        own = ears.take(rows)
        photo = own.photo.to_numpy()
        own = own.assign(subject=subjects[photo], picture=pictures[photo])
        return _EarsOfSubjects(own, photos.take(photo), embeddings.packed[rows])

    ears_per_task = task_size(len(plausible), _MIN_EARS_PER_TASK, _MAX_EARS_PER_TASK)
    parts = whole_groups(subjects[ears.photo.to_numpy()[plausible]], ears_per_task)
    found = map_tasks(partial(_copies_within, run.url), (task(plausible[part]) for part in parts))
    first, second = np.concatenate([np.zeros((0, 2), np.intp), *found]).T
    return first, second


def _copies_within(run_url: str, subjects: _EarsOfSubjects) -> np.ndarray:
    """Return a row of two photo numbers for each pair of similar ears whose photos show one picture."""
    pictures = subjects.ears.picture.to_numpy()
    proposed = [
        rows[np.column_stack(shared_ear.proposals(subjects.packed[rows], pictures[rows]))]
        for rows in subjects.ears.groupby("subject").indices.values()
        if len(rows) > 1
    ]
    pairs = np.concatenate([np.zeros((0, 2), np.intp), *proposed])
    placed = _in_their_photos(Run(run_url), subjects, np.unique(pairs))
    is_copy = [shared_ear.are_copies(placed[one], placed[other]) for one, other in pairs.tolist()]
    return subjects.ears.photo.to_numpy()[pairs[np.array(is_copy, bool)]]


def _in_their_photos(run: Run, subjects: _EarsOfSubjects, rows: np.ndarray) -> dict[int, shared_ear.EarInPhoto]:
    """Return the ears in these rows, each with its photo's thumbnail, by row."""
    photos = subjects.photos.take(rows)
    about_ears = (subjects.ears.take(rows).itertuples(), photos.to_pylist(), shards.thumbnails(run, photos))
    return {
        row: shared_ear.EarInPhoto(
            np.asarray(thumbnail),
            (photo["width"], photo["height"]),
            (ear.x, ear.y, ear.x2, ear.y2),
            ear.aligned_height,
            ear.angle,
            ear.is_left,
            is_close_up=photo["faces"] == 0,
        )
        for row, ear, photo, thumbnail in zip(rows.tolist(), *about_ears, strict=True)
    }
