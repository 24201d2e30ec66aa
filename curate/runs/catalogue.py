"""Read and write `catalogue.parquet`, which lists every photo that a run has ever had.

Files are renamed, saved again and deleted. The catalogue says which *picture* each photo showed and which *subject* it
belonged to, so that removals, decisions and released places outlive the files and names that they were made on.
`curate.cleaning.following` keeps it up to date.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from curate.errors import CurateError
from curate.files.names import positions
from curate.runs.run import Run, as_parquet

FILE = "catalogue.parquet"
MIN_SHARED_PICTURES = 3  # folders that share this many pictures may be taken for one person's
# What a photo is recognised by, without its pixels.
FINGERPRINT = [
    ("content_hash", pa.string()),
    ("perceptual_hash", pa.string()),
    ("width", pa.int32()),
    ("height", pa.int32()),
]
FINGERPRINT_COLUMNS = [name for name, _ in FINGERPRINT]
_FIELDS = pa.schema(
    [
        ("folder", pa.string()),
        ("file_img", pa.string()),
        *FINGERPRINT,
        ("subject", pa.string()),
        ("picture", pa.int64()),
        ("is_present", pa.bool_()),
        ("removal", pa.string()),
    ]
)


class Removed(StrEnum):
    """Whether the exclusion list removes a photo, and how far the removal reaches."""

    NO = ""
    PICTURE = "picture"  # this picture, under any name
    PERSON = "person"  # every picture of its subject
    LIFTED = "lifted"  # it was removed, and the user has taken that back


@dataclass(frozen=True)
class Catalogue:
    """Every photo that a run has had, oldest first.

    `photos` has a row for each content under each name:

    - `folder`, `file_img` and the `FINGERPRINT_COLUMNS` are as they were, and never change.
    - `subject` is the name that the photo's subject has now. It is empty if a release gave the photo without one.
    - `picture` is a number that only the copies of one picture share.
    - `is_present` says whether the last build found the photo.
    - `removal` is a value of `Removed`.
    """

    photos: pd.DataFrame

    @classmethod
    def empty(cls) -> Self:
        return cls(_FIELDS.empty_table().to_pandas())

    @classmethod
    def read(cls, run: Run) -> Self:
        try:
            with run.parquet(FILE) as file:
                return cls(file.read().to_pandas(self_destruct=True, split_blocks=True))
        except CurateError as error:
            raise CurateError(
                f"{FILE} in {run} is damaged; restore it, or delete it and give the last release as --since to the "
                "next export"
            ) from error

    def as_bytes(self) -> bytes:
        return as_parquet(self.photos, _FIELDS)

    @property
    def is_removed(self) -> np.ndarray:
        """Whether the exclusion list removes each photo."""
        return self.photos.removal.isin([Removed.PICTURE, Removed.PERSON]).to_numpy()

    @property
    def first_names(self) -> dict[str, str]:
        """The first name of each subject who has been renamed."""
        first = self.photos[["subject", "folder"]].drop_duplicates("subject")
        return first[first.subject != first.folder].set_index("subject").folder.to_dict()

    def pictures_of(self, content_hashes: pd.Series) -> np.ndarray:
        """Return the picture that each of these contents shows, or -1 for one that the run has never had."""
        rows = positions(content_hashes, self.photos.content_hash)
        return np.append(self.photos.picture.to_numpy(), -1)[rows]

    def with_absent(self, photos: pd.DataFrame) -> Self:
        """Return the catalogue with photos added that the source does not hold.

        `photos` needs `folder`, `subject` and `picture`. A `picture` of -1 stands for a new one.
        """
        added = pd.DataFrame({"file_img": "", "removal": Removed.NO.value} | dict(photos) | {"is_present": False})
        new_numbers = self.photos.picture.to_numpy().max(initial=-1) + 1 + np.arange(len(added))
        added["picture"] = np.where(added.picture < 0, new_numbers, added.picture)
        typed = pa.Table.from_pandas(added.reindex(columns=_FIELDS.names).astype(object), _FIELDS).to_pandas()
        return type(self)(pd.concat([self.photos, typed], ignore_index=True))
