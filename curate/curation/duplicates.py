"""Find the same picture again: rescaled, recompressed or mirrored."""

import cv2
import numpy as np
import pandas as pd
import pyarrow as pa

from curate.curation.geometry import resize

MAX_DISTANCE = 28  # differing bits, of 256
_ODD_COLUMNS = np.uint64(0x5555555555555555)  # mirroring negates the odd horizontal frequencies
_BANDS, _BAND_BITS, _SUBJECT_BAND_BITS, _NEIGHBOURS = 16, 24, 8, 8


def perceptual_hash(pixels: np.ndarray) -> str:
    """The signs of the 16×16 lowest frequencies of the grey picture, as 64 hex digits."""
    grey = cv2.cvtColor(resize(pixels, 128, 128), cv2.COLOR_RGB2GRAY).astype(np.float32)
    return np.packbits(cv2.dct(resize(grey, 64, 64))[:16, :16] > 0).tobytes().hex()


def as_words(hashes: pd.Series) -> np.ndarray:
    """(hashes, 4) unsigned 64-bit words."""
    texts = pa.array(hashes, pa.large_string())
    parts = [
        bytes.fromhex("".join(texts[start : start + 2**16].to_pylist()))
        for start in range(0, len(texts), 2**16)
    ]
    return np.frombuffer(b"".join(parts), np.uint64).reshape(-1, 4)


def distance(first: np.ndarray, second: np.ndarray, mirrored: bool = True) -> np.ndarray:
    """Differing bits between hashes as words; with `mirrored`, the fewer of as is and mirrored."""
    differing = first ^ second
    plain = np.bitwise_count(differing).sum(-1, dtype=np.uint16)
    return (
        np.minimum(plain, np.bitwise_count(differing ^ _ODD_COLUMNS).sum(-1, dtype=np.uint16))
        if mirrored
        else plain
    )


def copy_groups(words: np.ndarray, subjects: np.ndarray) -> np.ndarray:
    """A group number for each photo that has a copy, else -1.

    Photos are sorted by a sample of the bits that mirroring leaves alone, and compared with their next
    few neighbours only. That is repeated with other samples, over the whole set and within each subject.
    """
    order = np.lexsort(words.T)  # so that the result does not depend on the photos' order
    words, subjects = words[order], subjects[order].astype(np.uint64)
    same = np.flatnonzero((words[1:] == words[:-1]).all(1))
    links = [(same, same + 1)]
    octets = np.ascontiguousarray(words.view(np.uint8).T)
    even = [row * 16 + column for row in range(14) for column in range(0, 16, 2) if row + column > 1]
    rng = np.random.default_rng(0)
    for band in range(2 * _BANDS):
        within_subject = band % 2
        sample = np.zeros(len(words), np.uint32)
        for bit in rng.choice(
            even, _SUBJECT_BAND_BITS if within_subject else _BAND_BITS, replace=False
        ).tolist():
            sample = sample << 1 | (octets[bit // 8] >> (7 - bit % 8)) & 1
        keys = subjects << _SUBJECT_BAND_BITS | sample if within_subject else sample.astype(np.uint64)
        packed = np.sort(keys << 32 | np.arange(len(words), dtype=np.uint64))
        keys, ranked = packed >> 32, packed.astype(np.uint32)
        for step in range(1, _NEIGHBOURS + 1):
            pairs = np.flatnonzero(keys[step:] == keys[:-step])
            first, second = ranked[pairs], ranked[pairs + step]
            close = distance(words[first], words[second]) <= MAX_DISTANCE
            links.append((first[close], second[close]))
        if band % 4 == 3:
            links = [_unique_links(links)]
    groups = np.empty(len(words), np.int32)
    groups[order] = _components(len(words), *_unique_links(links))
    return groups


def _unique_links(links: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    first, second = (np.concatenate(ends).astype(np.int64) for ends in zip(*links, strict=True))
    packed = pd.unique(first << 32 | second)
    return packed >> 32, packed & 0xFFFFFFFF


def _components(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    from scipy.sparse import coo_array, csgraph  # workers import this module, and never need SciPy

    if not len(first):
        return np.full(count, -1)
    labels = csgraph.connected_components(
        coo_array((np.ones(len(first), bool), (first, second)), (count, count)), False
    )[1]
    return np.where(np.bincount(labels)[labels] > 1, labels, -1)


def worse_copies(photos: pd.DataFrame, usable_ears: np.ndarray) -> np.ndarray:
    """Whether each photo loses to a copy of the same subject with more usable ears, pixels or bytes."""
    copies = photos.loc[
        photos.copy_group.notna(), ["copy_group", "folder", "file_img", "split", "width", "height", "bytes"]
    ]
    copies = copies.assign(ears=usable_ears[copies.index], area=copies.width.astype(float) * copies.height)
    ranked = copies.sort_values(
        ["ears", "area", "bytes", "file_img", "split"], ascending=[False, False, False, True, True]
    )
    worse = np.zeros(len(photos), bool)
    worse[ranked.index[ranked.duplicated(["copy_group", "folder"])]] = True
    return worse
