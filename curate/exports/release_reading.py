"""Read a release CSV, ours or the original VGGFace-Ear's, to rebuild its crops."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from curate.curation.columns import ALIGNMENT, BOX, SIDES
from curate.errors import InputError
from curate.files.spreadsheet import read_sheet
from curate.sources.layouts import split_named
from curate.sources.photos import PhotoFile, plain

_MARKS = ["identity_doubtful", "same_as"]
_TRUTHS = {"true": "true", "false": "false", "1": "true", "0": "false"}


class Release:
    def __init__(self, paths: Sequence[Path]) -> None:
        self.ears = pd.concat([_read(path) for path in paths], ignore_index=True)
        self.ears = self.ears.drop_duplicates(["split", "folder", "file_img", *BOX], ignore_index=True)
        if self.ears.empty:
            raise InputError(f"{paths[0]} lists no ear")
        marks, self.ears = self.ears[["folder", "file_img", "x", "y", *_MARKS]], self.ears.drop(columns=_MARKS)
        self.doubtful = list(marks[marks.identity_doubtful == "true"].drop(columns=_MARKS).itertuples(False, None))
        self.joined = marks.loc[marks.same_as != "", ["folder", "same_as"]].drop_duplicates()
        self._waiting = self.ears.groupby([self.ears.folder.map(plain), self.ears.file_img.map(plain)]).indices
        self.photos = len(self._waiting)

    def attach(self, files: Iterable[PhotoFile]) -> Iterator[PhotoFile]:
        """The listed photos, each with its ears. The original release may give names without their extension."""
        for file in files:
            folder, name = plain(file.place.folder), plain(file.place.file_img)
            key = next(
                (key for key in ((folder, name), (folder, name.rpartition(".")[0])) if key in self._waiting),
                None,
            )
            if key is None:
                continue
            ears = self.ears.iloc[self._waiting.pop(key)]
            if file.place.split and ears.split.nunique() > 1:  # the same names in two splits are two photos
                self._waiting[key] = ears.index[ears.split != file.place.split].to_numpy()
                ears = ears[ears.split == file.place.split]
            rows = tuple(
                {name: value for name, value in row.items() if pd.notna(value)} for row in ears.to_dict("records")
            )
            if rows:
                yield replace(file, released=rows)

    def missing(self) -> list[str]:
        return ["/".join(key) for key in self._waiting]


def _read(path: Path) -> pd.DataFrame:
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
    if (ears.mask_per > 1).any():  # the original calls it a percentage
        ears["mask_per"] /= 100
    ears["model_side"] = sheet.choice("side", SIDES).replace("", None)
    ears["identity_doubtful"] = sheet.choice("identity_doubtful", _TRUTHS)
    ears["same_as"] = sheet.text("same_as", required=False) if "same_as" in sheet else ""
    ears["split"] = sheet.text("split").str.lower() if "split" in sheet else split_named(path.stem)
    if "split" in sheet:
        sheet.refuse("split", ~ears.split.isin(["train", "val", "test"]), "is not train, val or test")
    return ears
