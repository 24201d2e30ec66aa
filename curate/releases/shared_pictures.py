"""Find the pictures that several runs have in common.

Photos are compared as they are within one run: by their hashes and by their ears, with the thumbnails to confirm. A
photo that is gone or erased has only its fingerprint in its run's catalogue, and is recognised by that.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from curate.cleaning.catalogue.recognising import nearest_photos
from curate.cleaning.duplicates import hash_search, shared_ear
from curate.cleaning.duplicates.by_hash import agreements
from curate.cleaning.duplicates.groups import IndexPairs
from curate.curation.columns import BOX
from curate.curation.components import connected_components
from curate.ear_sets.people import name_key
from curate.exports.contents import RunPart
from curate.inference.models import runtime_for
from curate.inference.quality import load_embedder, shipped_digest
from curate.parallel import slices
from curate.runs import embeddings, shards
from curate.runs.run import EARS

_MAX_PAIRS_IN_MEMORY = 20_000


def picture_numbers(parts: Sequence[RunPart], photos: pd.DataFrame) -> pd.Series:
    """Return a picture number for each photo that has a copy in another run. Copies have the same number.

    `photos` has the photos of all parts, with their `part`, and their `own_picture` in that part's catalogue. Those
    that have a thumbnail have a row number as `photo`, and the others have -1.
    """
    stored = photos[photos.photo >= 0]
    links = [_equal(photos[["part", "own_picture"]]), _equal(photos[["content_hash"]]), _by_hash(parts, stored)]
    links.append(_by_ear(parts, stored, _groups(len(photos), links)))
    links += _by_fingerprint(photos, _groups(len(photos), links))
    groups = pd.Series(_groups(len(photos), links))
    return groups[photos.part.groupby(groups).transform("nunique") > 1]


def _groups(count: int, links: Sequence[IndexPairs]) -> np.ndarray:
    first, second = (np.concatenate(ends).astype(np.int64) for ends in zip(*links, strict=True))
    return connected_components(count, first, second)


def _equal(keys: pd.DataFrame) -> IndexPairs:
    """Return pairs of index labels that join the rows with equal keys. A null is equal to nothing."""
    keys = keys.dropna()
    labels = keys.index.to_series()
    first = labels.groupby([keys[name] for name in keys]).transform("first")
    return labels[labels != first].to_numpy(), first[labels != first].to_numpy()


def _by_hash(parts: Sequence[RunPart], photos: pd.DataFrame) -> IndexPairs:
    """Return the copies that perceptual hashes propose and the thumbnails confirm."""
    photos = photos.dropna(subset="perceptual_hash")
    name_groups = pd.factorize(photos.subject.map(name_key))[0]  # photos under similar names are compared more closely
    part_of_photo, is_faceless = photos.part.to_numpy(), (photos.faces == 0).to_numpy()

    def confirm(first: np.ndarray, second: np.ndarray, mirrored: np.ndarray) -> np.ndarray:
        between = part_of_photo[first] != part_of_photo[second]  # a run's own build has compared the other pairs
        scores = np.zeros(len(first))
        thumbnails = partial(_thumbnails, parts, photos)
        scores[between] = agreements(thumbnails, is_faceless, first[between], second[between], mirrored[between])
        return scores

    groups = hash_search.copy_groups(hash_search.as_words(photos.perceptual_hash), name_groups, confirm)
    return _equal(pd.DataFrame({"group": groups}, photos.index)[groups >= 0])


def _by_ear(parts: Sequence[RunPart], photos: pd.DataFrame, groups: np.ndarray) -> IndexPairs:
    """Return the copies that similar ears propose and the thumbnails confirm. `groups` has those known already."""
    tables, packed = zip(*_ears_with_embeddings(parts, photos), strict=True)
    ears = pd.concat(tables, ignore_index=True)
    if ears.empty:
        return np.zeros(0, int), np.zeros(0, int)
    pairs = np.column_stack(shared_ear.proposals(np.concatenate(packed), ears.part.to_numpy()))
    labels = ears.label.to_numpy()
    pairs = pairs[groups[labels[pairs[:, 0]]] != groups[labels[pairs[:, 1]]]]
    is_copy = np.zeros(len(pairs), bool)
    for some in slices(len(pairs), _MAX_PAIRS_IN_MEMORY):
        placed = _in_their_photos(parts, photos, ears.take(np.unique(pairs[some])))
        is_copy[some] = [shared_ear.are_copies(placed[one], placed[other]) for one, other in pairs[some].tolist()]
    first, second = labels[pairs[is_copy]].T
    return first, second


def _ears_with_embeddings(parts: Sequence[RunPart], photos: pd.DataFrame) -> Iterator[tuple[pd.DataFrame, np.ndarray]]:
    """Yield each part's kept and rejected ears, with their photo's `label` in `photos`, and their packed embeddings.

    Embeddings of two models cannot be compared. So if the runs differ in that, older ones are embedded again.
    """
    embedders = {part.record.embedder for part in parts}
    are_comparable = len(embedders) == 1 and None not in embedders
    for number, part in enumerate(parts):
        is_usable = are_comparable or part.record.embedder == shipped_digest()
        packed = embeddings.read(part.run, embedder=None if is_usable else load_embedder(runtime_for("cpu"))).packed
        ears = part.run.frame(EARS, ["photo", *BOX, "aligned_height", "angle", "model_side", "kept", "reason"])
        labels = photos.loc[photos.part == number, ["photo"]].reset_index(names="label").set_index("photo")
        ears = ears[ears.kept | (ears.reason == "review")].join(labels, on="photo", how="inner")
        yield ears.assign(part=number), packed[ears.index]


def _in_their_photos(
    parts: Sequence[RunPart], photos: pd.DataFrame, ears: pd.DataFrame
) -> dict[int, shared_ear.EarInPhoto]:
    """Return these ears, each with its photo's thumbnail, by their index."""
    own = photos.loc[ears.label]
    thumbnails = _thumbnails(parts, own, np.arange(len(own)))
    return {
        ear.Index: shared_ear.EarInPhoto(
            np.asarray(thumbnail),
            (photo.width, photo.height),
            (ear.x, ear.y, ear.x2, ear.y2),
            ear.aligned_height,
            ear.angle,
            is_left=ear.model_side == "left",
            is_close_up=photo.faces == 0,
        )
        for ear, photo, thumbnail in zip(ears.itertuples(), own.itertuples(), thumbnails, strict=True)
    }


def _by_fingerprint(photos: pd.DataFrame, groups: np.ndarray) -> Iterator[IndexPairs]:
    """Yield, for each run, the other runs' copies of its photos that are gone or erased.

    A photo that is a copy of one that the run still has is not looked for, since it may only be a similar shot.
    """
    has_thumbnail = photos.photo >= 0
    for number, remembered in photos[~has_thumbnail].groupby("part"):
        is_matched = np.isin(groups, groups[photos.part == number])
        others = photos[has_thumbnail & ~is_matched]
        nearest = nearest_photos(others.astype({"is_wide": bool}), remembered)
        yield others.index[nearest >= 0].to_numpy(), remembered.index[nearest[nearest >= 0]].to_numpy()


def _thumbnails(parts: Sequence[RunPart], photos: pd.DataFrame, rows: np.ndarray) -> list[np.ndarray | None]:
    """Return the thumbnails of the photos at these positions."""
    found: dict[int, np.ndarray | None] = {}
    for number, own in photos.iloc[rows].reset_index(drop=True).groupby("part"):
        locations = pa.Table.from_pandas(own[["path", "shard"]], preserve_index=False)
        found |= dict(zip(own.index, shards.thumbnails(parts[number].run, locations), strict=True))
    return [found[position] for position in range(len(rows))]
