"""What a model was trained on, and whether a test set shares any of it."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from safetensors.numpy import load_file, save

from curate.cleaning.duplicates.hash_search import copy_groups
from curate.ear_sets.ear_set import EarSet
from curate.errors import InputError
from curate.files.location import Location
from curate.files.text import counted
from curate.nets.folder import SHIPPED, ModelFolder, packaged

FILE = "trained_on.safetensors"
UNKNOWN_ORIGIN = "an outside checkpoint"
# UERC 2023 holds VGGFace-Ear's subjects under new numbers, and the earlier UERC sets hold AWE's and AWEx's.
_OVERLAPPING = (
    ("vggface2", "uerc2023"),
    ("uerc", "awe"),
    ("uerc", "awex"),
    ("uerc", "uerc2023"),
    ("awex", "uerc2023"),
)
_LABORATORY_SETS = ("ami", "iitd")  # of their makers' own students and staff, who are in no public face set
_FINGERPRINT_DIGITS = 8  # hex digits for each subject


class Search(NamedTuple):
    """A search of a model's training data for the people of another set, as its config lists it under `without`."""

    name: str
    fingerprint: str  # of the other set
    left_out: int  # people


class Overlap(NamedTuple):
    """What is known of the overlap between a model's training data and a test set."""

    is_cross_dataset: bool | None  # None if that is not known
    evidence: str  # in words

    def __str__(self) -> str:
        verdict = {True: "cross-dataset", False: "NOT cross-dataset", None: "overlap unknown"}[self.is_cross_dataset]
        return f"{verdict}: {self.evidence}"


def _digests(names: Iterable[str]) -> np.ndarray:
    """Return the first 64 bits of each name's SHA-256."""
    return np.frombuffer(b"".join(hashlib.sha256(name.encode()).digest()[:8] for name in names), np.uint64)


@dataclass(frozen=True)
class Provenance:
    """A record of training data: hashes of the datasets and of the subjects' labels, and the crops' perceptual hashes.

    The hashes save space and keep no secret: anyone with a list of names can test it against them.
    """

    origins: np.ndarray
    subjects: np.ndarray
    crops: np.ndarray

    @classmethod
    def of(cls, origins: Iterable[str], ears: pd.DataFrame, crops: np.ndarray) -> "Provenance":
        """Return the record of these datasets, ears and crop hashes. `ears` has `identity` and `person`."""
        datasets = set(origins)
        if ears.identity.str.startswith("vggface2/").any():
            datasets.add("vggface2")
        labels = {*ears.identity, *ears.person}
        return cls(np.sort(_digests(datasets)), np.sort(_digests(labels)), crops)

    @classmethod
    def read(cls, folder: Path) -> "Provenance":
        if not (folder / FILE).is_file():
            raise InputError(f"{folder} lacks {FILE}; copy the whole model folder")
        return cls(**load_file(folder / FILE))

    @property
    def is_complete(self) -> bool:
        """Whether all the training data is known. It is not if the model began as someone else's checkpoint."""
        return _digests([UNKNOWN_ORIGIN])[0] not in self.origins

    def write(self, folder: Path) -> None:
        Location(folder).write(FILE, save({name: np.ascontiguousarray(value) for name, value in vars(self).items()}))

    def __or__(self, other: "Provenance") -> "Provenance":
        return Provenance(*(np.concatenate([value, getattr(other, name)]) for name, value in vars(self).items()))

    def has_labels(self, ears: pd.DataFrame) -> np.ndarray:
        """Return which ears have the `identity` or the `person` of a subject in the training data."""
        return np.isin(_digests(ears.identity), self.subjects) | np.isin(_digests(ears.person), self.subjects)

    def has_crops(self, crops: np.ndarray) -> np.ndarray:
        """Return which of these perceptual hashes are of a crop in the training data."""
        groups = copy_groups(np.concatenate([crops, self.crops]), np.arange(len(crops) + len(self.crops)))
        tested, trained = groups[: len(crops)], groups[len(crops) :]
        return np.isin(tested, trained[trained >= 0])

    def shared_with(self, origins: Iterable[str], ears: pd.DataFrame, crops: np.ndarray) -> list[str]:
        """Return, in words, what the training data has in common with a test set.

        The arguments describe the test set, as for `of`. An empty list does not rule out shared people.
        """
        test = Provenance.of(origins, ears, crops)
        images = self.has_crops(crops).sum()
        subjects = self.has_labels(ears.drop_duplicates("identity")).sum()
        found = [counted(count, noun) for count, noun in ((images, "image"), (subjects, "subject")) if count]
        if np.isin(test.origins, self.origins).any():
            found.append("the source of their photos")
        for pair in _OVERLAPPING:
            if any(
                _digests([one])[0] in self.origins and _digests([other])[0] in test.origins
                for one, other in (pair, pair[::-1])
            ):
                found.append(f"people who are in both {pair[0]} and {pair[1]}")
        return found


def fingerprint(ears: EarSet) -> str:
    """Return a short hash of each subject's label, by which a set that was searched for is recognised later."""
    return " ".join(
        sorted({f"{digest:016x}"[:_FINGERPRINT_DIGITS] for digest in _digests(ears.table.identity.unique())})
    )


def searches_of(model: ModelFolder) -> list[Search]:
    return [Search(**entry) for entry in model.config.get("without", [])]


def overlap(trained_on: Provenance | None, searches: Iterable[Search], tested: EarSet, shared: list[str]) -> Overlap:
    """Return whether a result is cross-dataset. `shared` is what `Provenance.shared_with` has found.

    To have found nothing is not enough, since one person may be in both sets under two labels and in other photos.
    """
    if shared:
        return Overlap(False, f"training and test share {'; '.join(shared)}")
    if trained_on is None or not trained_on.is_complete:
        return Overlap(None, "the model's training data is not known")
    subjects = set(fingerprint(tested).split())
    for search in searches:
        if subjects <= set(search.fingerprint.split()):
            left_out = counted(search.left_out, "person", "people")
            return Overlap(True, f"a search by ears for this set's people left {left_out} out of the training")
    public_origins = Provenance.read(packaged("models") / SHIPPED).origins
    if tested.origin in _LABORATORY_SETS and np.isin(trained_on.origins, public_origins).all():
        return Overlap(True, "this is a laboratory's set, and the model learned only from public face sets")
    return Overlap(
        None,
        "not all of the training data was searched for this set's people. "
        f"`curate overlap RUN --dataset {tested.name}=PATH` searches a run, "
        f"and `curate train --without {tested.name}=PATH` leaves them out and records it",
    )
