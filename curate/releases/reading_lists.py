"""Read a release's lists of ears, and find the photos that they name.

A release holds no pixels, so its ears must be matched with the reader's own photos before they can be cropped.
`read_lists` reads and checks the CSV files. They may be earcurate's or the original VGGFace-Ear's, and a spreadsheet
may have saved them again. `ListedEars` then matches the ears with photos by folder and file name.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from curate.curation.columns import ALIGNMENT, BOX, SIDES
from curate.errors import InputError
from curate.files.names import portable_name
from curate.files.spreadsheet import read_sheet
from curate.files.video import files_of
from curate.sources.layouts import split_named
from curate.sources.photos import PhotoFile

WHY_MISSING = "check --root and --source, and that no spreadsheet has changed names such as 007"
FLAGS = ["identity_doubtful", "reviewed", "copy_elsewhere"]
_OPTIONAL_TEXT_COLUMNS = ["same_as", "run", "ear_id"]
_RECOMPUTED_COLUMNS = [*FLAGS, *_OPTIONAL_TEXT_COLUMNS, "quality", "yaw"]  # a rebuild computes these columns again
_BOOLEAN_SPELLINGS = {"true": "true", "false": "false", "1": "true", "0": "false"}


class ListedEars:
    """The ears of a release's lists, with a record of which of their photos have not been found yet."""

    def __init__(self, ears: pd.DataFrame) -> None:
        # The folder, file, x and y of each ear that may be someone else's.
        self.doubtful = list(ears.loc[ears.identity_doubtful, ["folder", "file_img", "x", "y"]].itertuples(False, None))
        # The pairs of folders that the release gives as one person.
        self.joined = ears.loc[ears.same_as.isin(ears.folder.unique()), ["folder", "same_as"]].drop_duplicates()
        self.ears = ears.drop(columns=_RECOMPUTED_COLUMNS)
        photo_names = [self.ears.folder.map(portable_name), files_of(self.ears.file_img).map(portable_name)]
        self._rows_of_unfound_photos = self.ears.groupby(photo_names).indices
        self.photos = len(self._rows_of_unfound_photos)

    def attach(self, files: Iterable[PhotoFile]) -> Iterator[PhotoFile]:
        """Yield each of the `files` that the lists name, with its ears in its field `released`."""
        for file, ears in self.find(files):
            rows = ({name: value for name, value in row.items() if pd.notna(value)} for row in ears.to_dict("records"))
            yield replace(file, released=tuple(rows), session=ears.session.iloc[0] or file.session)

    def find(self, files: Iterable[PhotoFile]) -> Iterator[tuple[PhotoFile, pd.DataFrame]]:
        """Yield each of the `files` that the lists name together with its ears, and mark that photo as found."""
        unfound = self._rows_of_unfound_photos
        for file in files:
            folder, name = portable_name(file.place.folder), portable_name(file.place.file_img)
            key = (folder, name)
            if key not in unfound:  # the original release may give names without their extension
                key = (folder, name.rpartition(".")[0])
            if key not in unfound:
                continue
            rows = unfound.pop(key)
            splits = self.ears.split.iloc[rows]
            if file.place.split and splits.nunique() > 1:  # the same names in two splits are two photos
                unfound[key] = rows[splits != file.place.split]
                rows = rows[splits == file.place.split]
            if len(rows):
                yield file, self.ears.iloc[rows]

    def missing(self) -> pd.DataFrame:
        """Return the `folder` and `file_img` of each listed photo that has not been found."""
        return pd.DataFrame(list(self._rows_of_unfound_photos), columns=["folder", "file_img"], dtype="str")

    def none_in(self, root: object) -> InputError:
        """Return the error to raise when `root` holds none of the listed photos."""
        example = "/".join(self.missing().iloc[0])
        return InputError(f"none of the release's photos, such as {example}, is in {root}; {WHY_MISSING}")


def read_lists(paths: Sequence[Path], run: str | None = None) -> pd.DataFrame:
    """Return the ears of these lists, each ear once.

    If the release was made from several runs, `run` must name one of them, and only its ears are returned.
    """
    ears = pd.concat([read_list(path) for path in paths], ignore_index=True)
    if ears.empty:
        raise InputError(f"{paths[0]} lists no ear")
    names = sorted(ears.run.unique())
    if run not in names and (run or len(names) > 1):
        held = f"the runs {', '.join(names)}" if any(names) else "one run, without a name"
        raise InputError(f"{paths[0]} lists the ears of {held}; --released-run says whose photos these are")
    ears = ears[ears.run == run] if run else ears
    return ears.drop_duplicates(["split", "folder", "file_img", *BOX], ignore_index=True)


def read_list(path: Path) -> pd.DataFrame:
    """Return the ears of one CSV file, or raise `InputError` if a value is not valid.

    The column `side` is returned as `model_side`. A list without the column `split` takes the split from its file name.
    """
    sheet = read_sheet(path, str(path), [("folder", "file_img", "num_object", "score", *BOX, "mask_per", "ear_nonear")])
    ears = pd.DataFrame({column: sheet.text(column) for column in ("folder", "file_img")})
    for column in ("num_object", *BOX, "height", "width", "photo_width", "photo_height"):
        if column in sheet:
            ears[column] = sheet.integers(column)
    for column in ("score", "mask_per", "ear_nonear", "side_score", "angle", *ALIGNMENT):
        if column in sheet:
            ears[column] = sheet.numbers(column)
    for start, end, extent in (("x", "x2", "width"), ("y", "y2", "height")):
        sheet.refuse(end, (ears[end] <= ears[start]) | (ears[start] < 0), f"and {start} do not make a box")
        if extent in ears:
            sheet.refuse(extent, np.abs(ears[end] - ears[start] - ears.pop(extent)) > 1, f"is not {end} - {start}")
    if (ears.mask_per > 1).any():  # the original release may give it as a percentage
        ears["mask_per"] /= 100
    for column in ("quality", "yaw"):
        ears[column] = sheet.numbers(column, required=False) if column in sheet else np.nan
    ears["model_side"] = sheet.choice("side", SIDES).replace("", None)
    for column in FLAGS:
        ears[column] = sheet.choice(column, _BOOLEAN_SPELLINGS) == "true"
    for column in (*_OPTIONAL_TEXT_COLUMNS, "session"):
        ears[column] = sheet.text(column, required=False) if column in sheet else ""
    ears["split"] = sheet.text("split").str.lower() if "split" in sheet else split_named(path.stem)
    if "split" in sheet:
        sheet.refuse("split", ~ears.split.isin(["train", "val", "test"]), "is not train, val or test")
    return ears
