"""Group copies of a picture (rescaled, recompressed, mirrored or slightly cropped) among millions of photos.

A search of the perceptual hashes proposes candidate pairs. Unless two hashes are nearly equal, the thumbnails decide: a
hash cannot tell a cropped copy from a studio's next shot of the same person. The copy groups are the connected
components of the confirmed pairs.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from joblib import cpu_count

from curate.cleaning.duplicates.comparison import FAR_DISTANCE, MIN_AGREEMENT, MIN_FAR_AGREEMENT
from curate.cleaning.duplicates.groups import IndexPairs
from curate.curation.components import connected_components
from curate.parallel import slices

# Hamming distances between two hashes, in bits of 256.
MAX_CERTAIN_COPY_DISTANCE = 12  # such a pair is a copy without a look at its thumbnails
# Cutting 1% off each edge rarely changes more than this; two people of the London Set differ by 34.
MAX_SAME_PICTURE_DISTANCE = 28
MAX_DISTANCE_WITHIN_SUBJECT = 64  # such a pair of one subject's photos is a candidate
MAX_DISTANCE_ACROSS_SUBJECTS = 40  # such a pair of any photos is a candidate

_BAND_COUNT = 16
_BAND_BITS_ACROSS_SUBJECTS = 24
_BAND_BITS_WITHIN_SUBJECT = 8
_NEIGHBOURS_COMPARED = 8  # the photos after each one in its bucket
_MAX_THREADS = 4  # each holds several arrays as long as the hashes
_HASHES_PER_BATCH = 2**16
_MAX_PAIRS_TO_COMPARE_ALL = 10**8

# A hash has a bit for each of 16 x 16 frequencies, row by row.
_ODD_COLUMNS = np.uint64(0x5555555555555555)  # mirroring negates the odd horizontal frequencies
# The even horizontal frequencies, without the lowest, which most faces share, and the highest, which noise flips.
_STABLE_BITS = [row * 16 + column for row in range(14) for column in range(0, 16, 2) if row + column > 1]

# Takes the first and second photo numbers of some pairs, and whether each second photo is mirrored.
# Returns the `agreement` of each pair's thumbnails.
Confirm = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


class _Band(NamedTuple):
    """The positions of the bits that put hashes into buckets, in one round of the search."""

    across_subjects: list[int]
    within_subject: list[int]


def as_words(hashes: pd.Series) -> np.ndarray:
    """Return hexadecimal hashes as an array with four unsigned 64-bit words for each."""
    texts = pa.array(hashes, pa.large_string())
    batches = (texts[start : start + _HASHES_PER_BATCH] for start in range(0, len(texts), _HASHES_PER_BATCH))
    parts = [bytes.fromhex("".join(batch.to_pylist())) for batch in batches]
    return np.frombuffer(b"".join(parts), np.uint64).reshape(-1, 4)


def distance(first: np.ndarray, second: np.ndarray, mirrored: bool = True) -> np.ndarray:
    """Return the Hamming distance of each pair of hashes, given as words.

    With `mirrored`, a pair is also compared with one picture mirrored, and the smaller distance counts.
    """
    differing = first ^ second
    plain = _count_set_bits(differing)
    return np.minimum(plain, _count_set_bits(differing ^ _ODD_COLUMNS)) if mirrored else plain


def _count_set_bits(words: np.ndarray) -> np.ndarray:
    counts = np.bitwise_count(words).astype(np.uint16)
    return counts[..., 0] + counts[..., 1] + counts[..., 2] + counts[..., 3]  # far faster than a sum along so few


def copy_groups(words: np.ndarray, subjects: np.ndarray, confirm: Confirm | None = None) -> np.ndarray:
    """Return a group number for each photo that has a copy, and -1 for the others.

    `words` comes from `as_words`, and `subjects` has a number for each photo. Without `confirm`, only nearly equal
    hashes count as copies.
    """
    order = np.lexsort(words.T)  # so that the result does not depend on the photos' order
    words = words[order]
    first, second = _candidate_pairs(words, subjects[order].astype(np.uint64))
    distances = distance(words[first], words[second])
    is_copy = distances <= MAX_CERTAIN_COPY_DISTANCE
    labels = connected_components(len(words), first[is_copy], second[is_copy])
    if confirm:
        to_confirm = _closest_between_groups(first, second, distances, labels)
        one, other = first[to_confirm], second[to_confirm]
        is_mirrored = distance(words[one], words[other], mirrored=False) > distances[to_confirm]
        min_agreement = np.where(distances[to_confirm] <= FAR_DISTANCE, MIN_AGREEMENT, MIN_FAR_AGREEMENT)
        is_copy[to_confirm] = confirm(order[one], order[other], is_mirrored) >= min_agreement
        labels = connected_components(len(words), first[is_copy], second[is_copy])
    groups = np.empty(len(words), np.int32)
    groups[order] = np.where(np.bincount(labels)[labels] > 1, labels, -1)
    return groups


def close_pairs_between(words: np.ndarray, others: np.ndarray) -> IndexPairs:
    """Return pairs of a row of `words` and a row of `others` that are within `MAX_DISTANCE_ACROSS_SUBJECTS`.

    Few hashes are all compared with each other. Many are searched by buckets, which may miss the farther pairs.
    """
    if len(words) * len(others) <= _MAX_PAIRS_TO_COMPARE_ALL:
        pairs: list[IndexPairs] = [(np.zeros(0, int), np.zeros(0, int))]
        for some in slices(len(words), max(1, _HASHES_PER_BATCH // max(1, len(others)))):
            first, second = np.nonzero(distance(words[some, None], others) <= MAX_DISTANCE_ACROSS_SUBJECTS)
            pairs.append((some.start + first, second))
        return _unique_pairs(pairs)
    both = np.concatenate([words, others])
    order = np.lexsort(both.T)
    each_alone = np.arange(len(both), dtype=np.uint64)
    first, second = np.sort(order[np.stack(_candidate_pairs(both[order], each_alone))], axis=0)
    is_between = (first < len(words)) & (second >= len(words))
    return first[is_between], second[is_between] - len(words)


def _candidate_pairs(words: np.ndarray, subjects: np.ndarray) -> IndexPairs:
    """Return pairs of close hashes, without comparing all pairs. `words` must be sorted.

    This is locality-sensitive hashing by bit sampling (Indyk and Motwani 1998). A band is a random sample of the bits
    that mirroring does not change. Photos that agree in those bits share a bucket, and each is compared with the next
    few in its bucket. That is repeated for several bands, both over the whole set and within each subject.
    """
    same = np.flatnonzero((words[1:] == words[:-1]).all(1))
    pairs: IndexPairs = (same, same + 1)
    octets = np.ascontiguousarray(words.view(np.uint8).T)
    rng = np.random.default_rng(0)

    def draw_bits(count: int) -> list[int]:
        return rng.choice(_STABLE_BITS, count, replace=False).tolist()

    bands = [
        _Band(draw_bits(_BAND_BITS_ACROSS_SUBJECTS), draw_bits(_BAND_BITS_WITHIN_SUBJECT)) for _ in range(_BAND_COUNT)
    ]

    def close_pairs(band: _Band) -> IndexPairs:
        across = _close_neighbours(words, _bucket_keys(octets, band.across_subjects), MAX_DISTANCE_ACROSS_SUBJECTS)
        subject_keys = _keys_within_subjects(subjects, _bucket_keys(octets, band.within_subject))
        within = _close_neighbours(words, subject_keys, MAX_DISTANCE_WITHIN_SUBJECT)
        return _unique_pairs(across + within)

    # Threads share the hashes, which workers would each have to be sent. NumPy frees the GIL.
    with ThreadPoolExecutor(min(cpu_count(), _MAX_THREADS)) as threads:
        for found in threads.map(close_pairs, bands):
            pairs = _unique_pairs([pairs, found])  # the same pairs keep coming, and would fill the memory
    return pairs


def _bucket_keys(octets: np.ndarray, bits: list[int]) -> np.ndarray:
    """Return these bits of each hash as a number. `octets` has a row for each byte of the hashes."""
    keys = np.zeros(octets.shape[1], np.uint32)
    for bit in bits:
        keys <<= 1
        keys |= (octets[bit // 8] >> (7 - bit % 8)) & 1
    return keys.astype(np.uint64)


def _keys_within_subjects(subjects: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return the keys with the subject's number in front of their bits, so that no two subjects share a bucket."""
    return subjects << _BAND_BITS_WITHIN_SUBJECT | keys


def _close_neighbours(words: np.ndarray, keys: np.ndarray, max_distance: int) -> list[IndexPairs]:
    """Return the pairs within `max_distance`, comparing each photo with the next few that have the same key."""
    sorted_keys, photos = _sorted_with_positions(keys)
    pairs = []
    for step in range(1, _NEIGHBOURS_COMPARED + 1):
        sharing = np.flatnonzero(sorted_keys[step:] == sorted_keys[:-step])
        first, second = photos[sharing], photos[sharing + step]
        is_close = distance(words.take(first, axis=0), words.take(second, axis=0)) <= max_distance
        pairs.append((first[is_close], second[is_close]))
    return pairs


def _sorted_with_positions(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return 32-bit keys in ascending order, and the position that each came from.

    Each key is packed with its position into one 64-bit integer. For millions of photos, sorting those is far quicker
    than an `argsort`.
    """
    packed = np.sort(keys << 32 | np.arange(len(keys), dtype=np.uint64))
    return packed >> 32, packed.astype(np.uint32)


def _closest_between_groups(
    first: np.ndarray, second: np.ndarray, distances: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Return the indices of the pairs to confirm. The closest pair between two groups stands for all of theirs."""
    pairs = pd.DataFrame({"distance": distances, "first": first, "second": second})
    pairs = pairs.assign(first_group=labels[first], second_group=labels[second])
    between = pairs[pairs.first_group != pairs.second_group].sort_values(["distance", "first", "second"])
    return between.drop_duplicates(["first_group", "second_group"]).index.to_numpy()


def _unique_pairs(parts: list[IndexPairs]) -> IndexPairs:
    """Return the pairs of all the parts, each once.

    There can be millions, so each pair is packed into one 64-bit integer, whose repeats are quick to find.
    """
    first, second = (np.concatenate(ends).astype(np.int64) for ends in zip(*parts, strict=True))
    packed = pd.unique(first << 32 | second)
    return packed >> 32, packed & 0xFFFFFFFF
