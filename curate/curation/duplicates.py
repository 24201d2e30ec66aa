"""Find the same picture again: rescaled, recompressed, mirrored, or cut a little differently.

A perceptual hash proposes pairs. Unless the hashes are nearly equal, thumbnails decide: a hash cannot tell a
recut copy from a studio's next shot of the same person.
"""

from collections.abc import Callable

import cv2
import numpy as np
import pandas as pd
import pyarrow as pa

from curate.curation.geometry import resize

# Differing bits, of 256: a copy for sure; worth a closer look within a subject; and across subjects.
SURE_DISTANCE, SUBJECT_DISTANCE, SET_DISTANCE = 12, 64, 40
# Up to FAR_DISTANCE and beyond it. Different photos of one person in the London Set reach 0.79 and 0.89.
MIN_AGREEMENT, MIN_FAR_AGREEMENT, FAR_DISTANCE = 0.82, 0.92, 56
_ODD_COLUMNS = np.uint64(0x5555555555555555)  # mirroring negates the odd horizontal frequencies
_BANDS, _BAND_BITS, _SUBJECT_BAND_BITS, _NEIGHBOURS = 16, 24, 8, 8
# For pairs of photo numbers, and whether each second one is mirrored: the `agreement` of their thumbnails.
Confirm = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def thumbnail(pixels: np.ndarray) -> np.ndarray:
    return resize(cv2.cvtColor(resize(pixels, 128, 128), cv2.COLOR_RGB2GRAY), 64, 64)


def perceptual_hash(small: np.ndarray) -> str:
    """The signs of a thumbnail's 16×16 lowest frequencies, as 64 hex digits."""
    return np.packbits(cv2.dct(small.astype(np.float32))[:16, :16] > 0).tobytes().hex()


def agreement(first: np.ndarray, second: np.ndarray) -> float:
    """Lay one thumbnail over the other, and say how well their fine detail agrees where it agrees least; 1 is fully."""

    def blurred(values: np.ndarray, sigma: float) -> np.ndarray:
        return cv2.GaussianBlur(values, (0, 0), sigma)

    first, second, shift = first.astype(np.float32), second.astype(np.float32), np.eye(2, 3, dtype=np.float32)
    stop = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 15, 1e-4)
    try:
        _, matrix = cv2.findTransformECC(first, second, shift, cv2.MOTION_AFFINE, stop, np.ones((64, 64), np.uint8), 3)
    except cv2.error:  # they do not line up at all
        return 0.0
    second = cv2.warpAffine(
        second, matrix, (64, 64), flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP, borderMode=cv2.BORDER_REPLICATE
    )
    one, other = (blurred(picture, 0.7) - blurred(picture, 1.5) for picture in (first, second))
    inner = np.s_[8:-8, 8:-8]
    other = other * one[inner].std() / max(other[inner].std(), 1e-3)
    residue = blurred((one - other) ** 2, 2.5) / (blurred(one**2 + other**2, 2.5) + 8)
    return float(1 - residue[inner].max())


def as_words(hashes: pd.Series) -> np.ndarray:
    """(hashes, 4) unsigned 64-bit words."""
    texts = pa.array(hashes, pa.large_string())
    parts = [bytes.fromhex("".join(texts[start : start + 2**16].to_pylist())) for start in range(0, len(texts), 2**16)]
    return np.frombuffer(b"".join(parts), np.uint64).reshape(-1, 4)


def distance(first: np.ndarray, second: np.ndarray, mirrored: bool = True) -> np.ndarray:
    """Differing bits between hashes as words; with `mirrored`, the fewer of as is and mirrored."""
    differing = first ^ second
    plain = np.bitwise_count(differing).sum(-1, dtype=np.uint16)
    return np.minimum(plain, np.bitwise_count(differing ^ _ODD_COLUMNS).sum(-1, dtype=np.uint16)) if mirrored else plain


def copy_groups(words: np.ndarray, subjects: np.ndarray, confirm: Confirm | None = None) -> np.ndarray:
    """A group number for each photo that has a copy, else -1.

    Photos are sorted by a sample of the bits that mirroring leaves alone, and compared with their next
    few neighbours only. That is repeated with other samples, over the whole set and within each subject.
    """
    order = np.lexsort(words.T)  # so that the result does not depend on the photos' order
    words, subjects = words[order], subjects[order].astype(np.uint64)
    same = np.flatnonzero((words[1:] == words[:-1]).all(1))
    links: list[tuple[np.ndarray, np.ndarray]] = [(same, same + 1)]
    octets = np.ascontiguousarray(words.view(np.uint8).T)
    even = [row * 16 + column for row in range(14) for column in range(0, 16, 2) if row + column > 1]
    rng = np.random.default_rng(0)
    for band in range(2 * _BANDS):
        within_subject = band % 2
        sample = np.zeros(len(words), np.uint32)
        for bit in rng.choice(even, _SUBJECT_BAND_BITS if within_subject else _BAND_BITS, replace=False).tolist():
            sample = sample << 1 | (octets[bit // 8] >> (7 - bit % 8)) & 1
        keys = subjects << _SUBJECT_BAND_BITS | sample if within_subject else sample.astype(np.uint64)
        packed = np.sort(keys << 32 | np.arange(len(words), dtype=np.uint64))
        keys, ranked = packed >> 32, packed.astype(np.uint32)
        for step in range(1, _NEIGHBOURS + 1):
            pairs = np.flatnonzero(keys[step:] == keys[:-step])
            first, second = ranked[pairs], ranked[pairs + step]
            close = distance(words[first], words[second]) <= (SUBJECT_DISTANCE if within_subject else SET_DISTANCE)
            links.append((first[close], second[close]))
        if band % 4 == 3:
            links = [_unique_links(links)]
    first, second = _unique_links(links)
    apart = distance(words[first], words[second])
    copies = apart <= SURE_DISTANCE
    labels = _components(len(words), first[copies], second[copies])
    if confirm:  # one look at each pair of groups is enough
        ends = pd.DataFrame({"apart": apart, "first": first, "second": second, "a": labels[first], "b": labels[second]})
        looks = ends[ends.a != ends.b].sort_values(["apart", "first", "second"]).drop_duplicates(["a", "b"]).index
        mirrored = distance(words[first[looks]], words[second[looks]], mirrored=False) > apart[looks]
        needed = np.where(apart[looks] <= FAR_DISTANCE, MIN_AGREEMENT, MIN_FAR_AGREEMENT)
        copies[looks] = confirm(order[first[looks]], order[second[looks]], mirrored) >= needed
        labels = _components(len(words), first[copies], second[copies])
    groups = np.empty(len(words), np.int32)
    groups[order] = np.where(np.bincount(labels)[labels] > 1, labels, -1)
    return groups


def _unique_links(links: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    first, second = (np.concatenate(ends).astype(np.int64) for ends in zip(*links, strict=True))
    packed = pd.unique(first << 32 | second)
    return packed >> 32, packed & 0xFFFFFFFF


def _components(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    from scipy.sparse import coo_array, csgraph  # workers import this module, and never need SciPy

    if not len(first):
        return np.arange(count)
    labels = csgraph.connected_components(
        coo_array((np.ones(len(first), bool), (first, second)), (count, count)), False
    )[1]
    return labels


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
