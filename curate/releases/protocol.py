"""Make a release's evaluation protocol, so that everyone who tests on the release uses the same comparisons.

For verification, the protocol has lists of genuine pairs (two ears of one subject) and impostor pairs (ears of two
subjects), in folds that share no subject. For identification, it has a gallery of known ears and a list of probes.

No random generator is used. Each ear gets a *seeded hash*, a number in [0, 1) that depends only on its id and the seed,
and every random choice follows the order of these hashes. So a later release keeps most of the pairs.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from curate.curation.seeded import seeded_hashes
from curate.files.spreadsheet import as_csv

FOLDER = "protocol"
FOLDS = "folds.csv"
GALLERY = "gallery.csv"
PROBES = "probes.csv"
PAIR_FILES = {"same_side": "pairs_same_side.csv", "opposite_side": "pairs_opposite_side.csv"}
MAX_FOLDS = 5
_MIN_SUBJECTS_PER_FOLD = 5  # with fewer, a fold's errors say more of its few people than of the recogniser
MIN_SUBJECTS = 2 * _MIN_SUBJECTS_PER_FOLD  # fewer fill only one fold, which shows no spread
_MAX_EARS_PER_SUBJECT = 150
_MAX_GENUINE_PAIRS_PER_SUBJECT = 300  # in one list
_MAX_MULTIPLE_OF_MEDIAN = 3  # no subject gives more than this many times the median subject's genuine pairs
_IMPOSTORS_PER_GENUINE = 10
_CANDIDATES_PER_IMPOSTOR = 8  # many candidate pairs are of one subject, or of the wrong sides
_PAIR_HASH_MULTIPLIER = 104_729.0  # large, so that a pair's hash is unrelated to the order of its ears' hashes


@dataclass(frozen=True)
class Protocol:
    """The lists in a release's `protocol/` folder."""

    folds: pd.Series  # each subject's fold, counted from 1
    pairs: dict[str, pd.DataFrame]  # under the keys of `PAIR_FILES`
    gallery: pd.DataFrame
    probes: pd.DataFrame

    @classmethod
    def draw(cls, ears: pd.DataFrame, seed: int, earlier_folds: Mapping[str, int]) -> Self:
        """Return the protocol for these ears. Subjects in `earlier_folds` keep their folds.

        `ears` has the columns `ear_id`, `subject`, `side` and `session`. `session` is any text that identifies the
        ear's session, or its photo if it has none.
        """
        ears = ears.assign(seeded_hash=seeded_hashes(ears.ear_id, seed)).sort_values(["seeded_hash", "ear_id"])
        ears = ears.groupby("subject").head(_MAX_EARS_PER_SUBJECT).reset_index(drop=True)
        folds = _folds(ears.subject.unique().tolist(), seed, earlier_folds)
        ears["fold"] = ears.subject.map(folds)
        pairs = {kind: _pairs(ears, same_side=kind == "same_side") for kind in PAIR_FILES}
        in_gallery = _in_gallery(ears)
        listed = ears[["ear_id", "subject", "side"]].sort_values(["subject", "ear_id"])
        return cls(folds, pairs, listed[in_gallery[listed.index]], listed[~in_gallery[listed.index]])

    def write(self, release: Path) -> None:
        """Write the lists as CSV files, into `protocol/` in the folder `release`."""
        tables = {
            FOLDS: self.folds.rename_axis("subject").reset_index(name="fold"),
            GALLERY: self.gallery,
            PROBES: self.probes,
            **{PAIR_FILES[kind]: pairs for kind, pairs in self.pairs.items()},
        }
        (release / FOLDER).mkdir()
        for name, table in tables.items():
            (release / FOLDER / name).write_bytes(as_csv(table))


def _folds(subjects: list[str], seed: int, earlier: Mapping[str, int]) -> pd.Series:
    """Return each subject's fold. A subject in `earlier` keeps their fold, and each new one joins the smallest."""
    folds = {subject: earlier[subject] for subject in subjects if subject in earlier}
    shuffled = [subject for _, subject in sorted(zip(seeded_hashes(subjects, seed), subjects, strict=True))]
    new = [subject for subject in shuffled if subject not in folds]
    sizes = _open_folds(Counter(folds.values()), len(new))
    for subject in new:
        smallest = min(sorted(sizes), key=sizes.__getitem__)
        folds[subject] = smallest
        sizes[smallest] += 1
    return pd.Series(folds, dtype=int).sort_index()


def _open_folds(sizes: Mapping[int, int], new_subjects: int) -> dict[int, int]:
    """Return the size of each fold that new subjects may join, given the `sizes` of the folds that are in use.

    An empty fold is opened only if enough new subjects are left to fill it, after filling the folds that are too small.
    """
    lacking = sum(max(0, _MIN_SUBJECTS_PER_FOLD - size) for size in sizes.values())
    fillable = max(0, new_subjects - lacking) // _MIN_SUBJECTS_PER_FOLD
    empty = [fold for fold in range(1, MAX_FOLDS + 1) if fold not in sizes]
    return {**sizes, **dict.fromkeys(empty[:fillable], 0)} or {1: 0}


def _pairs(ears: pd.DataFrame, same_side: bool) -> pd.DataFrame:
    """Return one list of genuine and impostor pairs, whose two ears are of the same side or of opposite sides."""
    genuine = _genuine_pairs(ears, same_side)
    wanted_by_fold = _IMPOSTORS_PER_GENUINE * ears.fold.take(genuine[:, 0]).value_counts()
    impostors = [
        _impostor_pairs(ears_of_fold, same_side, wanted_by_fold.get(fold, 0))
        for fold, ears_of_fold in ears.groupby("fold")
    ]
    rows = np.concatenate([genuine, *impostors])
    first = ears.take(rows[:, 0]).reset_index(drop=True)
    second = ears.take(rows[:, 1]).reset_index(drop=True)
    pairs = {
        "fold": first.fold,
        "ear_id_1": first.ear_id,
        "ear_id_2": second.ear_id,
        "genuine": (first.subject == second.subject).astype(int),
    }
    return pd.DataFrame(pairs).sort_values(
        ["fold", "genuine", "ear_id_1", "ear_id_2"], ascending=[True, False, True, True]
    )


def _genuine_pairs(ears: pd.DataFrame, same_side: bool) -> np.ndarray:
    """Return the genuine pairs as row numbers of `ears`, with the shape (pairs, 2). No pair is from one session."""
    sessions = pd.factorize(ears.session)[0]
    is_left = (ears.side == "left").to_numpy()
    hashes = ears.seeded_hash.to_numpy()
    by_subject = []
    for rows in ears.groupby("subject").indices.values():
        first, second = (rows[ends] for ends in np.triu_indices(len(rows), 1))  # every pair of the subject's ears
        is_valid = (sessions[first] != sessions[second]) & ((is_left[first] == is_left[second]) == same_side)
        if is_valid.any():
            candidates = np.column_stack([first[is_valid], second[is_valid]])
            by_subject.append(_sample_pairs(candidates, hashes, _MAX_GENUINE_PAIRS_PER_SUBJECT))
    if not by_subject:
        return np.zeros((0, 2), int)
    max_pairs = int(_MAX_MULTIPLE_OF_MEDIAN * np.median([len(pairs) for pairs in by_subject]))
    return np.concatenate([pairs[:max_pairs] for pairs in by_subject])


def _impostor_pairs(ears: pd.DataFrame, same_side: bool, wanted: int) -> np.ndarray:
    """Return up to `wanted` impostor pairs among one fold's ears, as index labels with the shape (pairs, 2).

    All possible pairs would be too many to list. The ears are sorted by their seeded hashes, so the next few ears
    after each one are random partners for it. Only these pairs are candidates.
    """
    subjects = pd.factorize(ears.subject)[0]
    is_left = (ears.side == "left").to_numpy()
    wanted_per_ear = wanted // len(ears) + 1
    partners_per_ear = min(len(ears) - 1, _CANDIDATES_PER_IMPOSTOR * wanted_per_ear)
    candidates = [np.zeros((0, 2), int)]
    for offset in range(1, partners_per_ear + 1):
        is_valid = (subjects[offset:] != subjects[:-offset]) & ((is_left[offset:] == is_left[:-offset]) == same_side)
        first = np.flatnonzero(is_valid)
        candidates.append(np.column_stack([first, first + offset]))
    pairs = _sample_pairs(np.concatenate(candidates), ears.seeded_hash.to_numpy(), wanted)
    return ears.index.to_numpy()[pairs]


def _sample_pairs(pairs: np.ndarray, ear_hashes: np.ndarray, count: int) -> np.ndarray:
    """Return the `count` pairs with the lowest hashes. A pair's hash depends only on the hashes of its two ears."""
    pair_hashes = (ear_hashes[pairs].sum(axis=1) * _PAIR_HASH_MULTIPLIER) % 1
    return pairs[np.argsort(pair_hashes, kind="stable")[:count]]


def _in_gallery(ears: pd.DataFrame) -> pd.Series:
    """Return whether each ear is in the gallery. The other ears are the probes.

    For each subject, the gallery takes a session with a right ear, and then one with a left ear if it has none yet. All
    the ears of these sessions go in. So each probe can be matched with an ear of the same side, from another session.
    """
    in_gallery = pd.Series(False, ears.index)
    for side in ("right", "left"):
        have_this_side = ears.subject[in_gallery & (ears.side == side)]
        first_ears = ears[(ears.side == side) & ~ears.subject.isin(have_this_side)].drop_duplicates("subject")
        in_gallery |= ears.session.isin(first_ears.session)
    return in_gallery
