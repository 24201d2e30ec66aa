"""Erase the pixels of excluded photos from wherever a run holds them.

Dropping an ear from the tables is not enough, since its crop is still stored. So the photo is erased from its shard,
also from a shard that the tables do not use at present, and a review's leftover cache is deleted.
"""

import contextlib
import shutil

import numpy as np
import pandas as pd

from curate.cleaning.exclusions.removals import Removals
from curate.errors import InputError
from curate.runs import shards
from curate.runs.lock import locked
from curate.runs.run import IMAGES, REVIEW_LOCK, Run


def paths_by_shard(run: Run, photos: pd.DataFrame, removals: Removals) -> dict[str, set[str]]:
    """Return the paths of the photos to erase, by shard name. `photos` is the run's table, with the new `excluded`."""
    excluded = run.rows(IMAGES, np.flatnonzero(photos.excluded), ["path", "shard"])
    paths = {name: set(group.path) for name, group in excluded.groupby("shard")}
    return paths | _in_unused_shards(run, removals) if removals.understood else paths


def _in_unused_shards(run: Run, removals: Removals) -> dict[str, set[str]]:
    """Return the paths of excluded photos in the shards that the tables do not use, and delete any damaged one.

    Such shards remain when a trial with --limit follows a larger build.
    """
    paths = {}
    for name in shards.stamps(run).keys() - set(run.frame(IMAGES, ["shard"]).shard.unique()):
        try:
            rows = shards.read(run, name, ["path", "folder", "file_img", "content_hash"]).to_pandas()
        except shards.DamagedShardError:  # of no use to a later build, and it may hold these photos
            shards.remove(run, name)
            continue
        if excluded := set(rows.path[removals.covers(rows)]):
            paths[name] = excluded
    return paths


def erase_from_shards(run: Run, paths: dict[str, set[str]]) -> None:
    """Erase these photos from their shards, and delete half-written shards, which may hold them too."""
    for name, excluded in paths.items():
        shards.erase(run, name, excluded)
    if paths:
        run.remove_partials(shards.FOLDER)


def erase_review_leftovers(run: Run) -> None:
    """Delete the cached pictures of a review that was killed.

    A running review holds the lock, and removes excluded ears itself.
    """
    if run.review_cache().exists():
        with contextlib.suppress(InputError), locked(run, REVIEW_LOCK):
            shutil.rmtree(run.review_cache(), ignore_errors=True)
