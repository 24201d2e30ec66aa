"""Recognise pictures and subjects of which only fingerprints remain.

A photo that is gone or erased has no thumbnail to compare, so its perceptual hash alone must tell.
"""

import numpy as np
import pandas as pd

from curate.cleaning.duplicates import hash_search
from curate.files.names import loose_name, positions
from curate.runs.catalogue import MIN_SHARED_PICTURES


def nearest_photos(photos: pd.DataFrame, remembered: pd.DataFrame) -> np.ndarray:
    """Return, for each of `photos`, the position of the `remembered` photo that shows the same picture, or -1.

    Both tables have `folder`, `file_img`, `content_hash` and `perceptual_hash`, and `photos` also has `is_wide`. All
    wide shots of one room have nearly the same hash, so a wide shot must have the same bytes or the same name.
    """
    found = positions(photos.content_hash, remembered.content_hash)
    queries = np.flatnonzero((found < 0) & photos.perceptual_hash.notna().to_numpy())
    targets = np.flatnonzero(remembered.perceptual_hash.notna())
    if not len(queries) or not len(targets):
        return found
    photos, remembered = photos.iloc[queries], remembered.iloc[targets]
    words, target_words = (hash_search.as_words(table.perceptual_hash) for table in (photos, remembered))

    namesakes = positions(photos.folder + "/" + photos.file_img, remembered.folder + "/" + remembered.file_img)
    has_namesake, is_close_shot = np.flatnonzero(namesakes >= 0), np.flatnonzero(~photos.is_wide.to_numpy())
    first, second = hash_search.close_pairs_between(words[is_close_shot], target_words)
    first, second = np.append(has_namesake, is_close_shot[first]), np.append(namesakes[has_namesake], second)
    pairs = pd.DataFrame({"query": first, "target": second})
    pairs["distance"] = hash_search.distance(words[first], target_words[second])
    pairs = pairs[pairs.distance <= hash_search.MAX_SAME_PICTURE_DISTANCE]
    nearest = pairs.sort_values("distance", kind="stable").drop_duplicates("query")
    found[queries[nearest["query"]]] = targets[nearest.target]
    return found


def new_subject_names(before: pd.DataFrame, now: pd.DataFrame) -> dict[str, str]:
    """Return the name that each subject of `before` has in `now`, for those whose name changes.

    Both tables have `subject` and `picture`. A subject goes where their pictures have gone, or else keeps their name.
    If someone else has taken that name, the subject is called "NAME (former)". An empty name is nobody's.
    """
    before, now = (table.loc[table.subject != "", ["subject", "picture"]].drop_duplicates() for table in (before, now))
    names_before, names_now = set(before.subject.unique()), set(now.subject.unique())
    successors = _successors_by_pictures(before, now)
    taken = set(successors.values())
    new_spellings = {loose_name(name): name for name in sorted(names_now - names_before - taken)}
    in_use = names_before | names_now
    for name in sorted(names_before - successors.keys()):
        if name in taken:
            successors[name] = _former_name(name, in_use)
            in_use.add(successors[name])
        elif name not in names_now:
            successors[name] = new_spellings.pop(loose_name(name), name)
    return {name: successor for name, successor in successors.items() if name != successor}


def _successors_by_pictures(before: pd.DataFrame, now: pd.DataFrame) -> dict[str, str]:
    """Return the present subject who has the pictures of each earlier subject. None of them is named twice.

    A subject stays who still has half of those of their pictures that are anywhere. The others are paired by the
    number of pictures that they share. It must be `MIN_SHARED_PICTURES`, or most of the smaller subject's.
    """
    (codes_before, names_before), (codes_now, names_now) = (pd.factorize(table.subject) for table in (before, now))
    old = pd.DataFrame({"before": codes_before, "picture": before.picture.to_numpy()})
    new = pd.DataFrame({"now": codes_now, "picture": now.picture.to_numpy()})
    sizes_before, sizes_now = np.bincount(codes_before), np.bincount(codes_now)
    surviving = np.bincount(codes_before[old.picture.isin(new.picture)], minlength=len(names_before))

    own = old.assign(now=names_now.get_indexer(names_before)[codes_before]).merge(new)
    kept = np.bincount(own.before, minlength=len(names_before))
    staying = names_before[(kept > 0) & (2 * kept >= surviving)]
    successors = {name: name for name in staying}

    old, new = old[~names_before.isin(staying)[codes_before]], new[~names_now.isin(staying)[codes_now]]
    pairs = old.merge(new).groupby(["before", "now"]).size().reset_index(name="shared")
    pairs["size_before"] = sizes_before[pairs.before]
    smaller = np.minimum(pairs.size_before, sizes_now[pairs.now])
    pairs = pairs[(pairs.shared >= MIN_SHARED_PICTURES) | (2 * pairs.shared > smaller)]
    pairs = pairs.sort_values(["shared", "size_before"], ascending=False, kind="stable")
    taken: set[str] = set()
    for name, successor in zip(names_before[pairs.before], names_now[pairs.now], strict=True):
        if name not in successors and successor not in taken:
            successors[name] = successor
            taken.add(successor)
    return successors


def _former_name(name: str, in_use: set[str]) -> str:
    """Return a name that is not `in_use`, for a subject who has lost theirs to someone else."""
    while name in in_use:
        name += " (former)"
    return name
