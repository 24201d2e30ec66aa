"""What a model was trained on, and whether a test set shares any of it."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from curate.curation.duplicates import copy_groups
from curate.errors import InputError

FILE = "trained_on.safetensors"
# UERC 2023 holds VGGFace-Ear's subjects under new numbers, and the earlier UERC sets hold AWE's and AWEx's.
_OVERLAPPING = (
    ("vggface2", "uerc2023"),
    ("uerc", "awe"),
    ("uerc", "awex"),
    ("uerc", "uerc2023"),
    ("awex", "uerc2023"),
)


def _digests(names: Iterable[str]) -> np.ndarray:
    return np.frombuffer(b"".join(hashlib.sha256(name.encode()).digest()[:8] for name in sorted(set(names))), np.uint64)


@dataclass(frozen=True)
class Provenance:
    """Hashes only: of the datasets, of the subjects' labels, and perceptual ones of the crops."""

    origins: np.ndarray
    subjects: np.ndarray
    crops: np.ndarray

    @classmethod
    def of(cls, origins: Iterable[str], identities: Iterable[str], crops: np.ndarray) -> "Provenance":
        identities = set(identities)
        from_vggface2 = ["vggface2"] * any(name.startswith("vggface2/") for name in identities)
        return cls(_digests([*origins, *from_vggface2]), _digests(identities), crops)

    @classmethod
    def read(cls, folder: Path) -> "Provenance":
        if not (folder / FILE).is_file():
            raise InputError(f"{folder} lacks {FILE}; copy the whole model folder")
        return cls(**load_file(folder / FILE))

    def write(self, folder: Path) -> None:
        save_file({name: np.ascontiguousarray(value) for name, value in vars(self).items()}, folder / FILE)

    def __or__(self, other: "Provenance") -> "Provenance":
        return Provenance(*(np.concatenate([value, getattr(other, name)]) for name, value in vars(self).items()))

    def shared_with(self, test: "Provenance") -> list[str]:
        """What training and test have in common, in words. Empty for a cross-dataset result."""
        groups = copy_groups(np.concatenate([test.crops, self.crops]), np.arange(len(test.crops) + len(self.crops)))
        tested, trained = groups[: len(test.crops)], groups[len(test.crops) :]
        images, subjects = (
            np.isin(tested, trained[trained >= 0]).sum(),
            np.isin(test.subjects, self.subjects).sum(),
        )
        found = [f"{count} {what}" for count, what in ((images, "images"), (subjects, "subjects")) if count]
        if np.isin(test.origins, self.origins).any():
            found.append("their source")
        for pair in _OVERLAPPING:
            if any(
                _digests([one])[0] in self.origins and _digests([other])[0] in test.origins
                for one, other in (pair, pair[::-1])
            ):
                found.append(f"people who are in both {pair[0]} and {pair[1]}")
        return found
