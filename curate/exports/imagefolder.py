"""Write an export as a folder of PNG files per class, for torchvision, with a `metadata.csv` for Hugging Face."""

import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from curate.ear_sets.exported import FILE, MEASURES, SESSION_PREFIX, UNKNOWN
from curate.exports.contents import RunPart
from curate.files.pixels import to_png
from curate.files.spreadsheet import NOT_READ_AS_TEXT, as_csv, guard
from curate.runs.ear_crops import ear_pixels
from curate.runs.schema import VIEW_COLUMNS

_READ_AS_MISSING = r"None|NULL|null|<NA>|NA|N/A|n/a|#N/A|#NA|NaN|nan"
_UNSAFE_IN_A_PATH = re.compile(r'[\x00-\x1f%/\\:*?"<>|]|^\.|^_(?=_)|[. ]$')  # some loaders skip a folder named __x
# The first letter of a word by which Hugging Face's loader would take a class's folder for a split.
_START_OF_A_SPLIT_WORD = re.compile(
    r"(?<![^-._ 0-9])(?=(train(ing)?|val(id(ation)?)?|dev|test(ing)?|eval(uation)?)([-._ 0-9]|$))."
)


def class_name(subject: str, side: str, classes: str) -> str:
    """Return the name of an ear's class: its subject, followed by its side unless `classes` is "subject".

    Characters that a file system or a loader could misread are percent-encoded.
    """
    name = subject
    for misread in (_UNSAFE_IN_A_PATH, _START_OF_A_SPLIT_WORD):
        name = misread.sub(lambda match: f"%{ord(match[0]):02X}", name)
    return name if classes == "subject" else f"{name}_{side}"


def write_imagefolder(parts: Sequence[RunPart], out: Path, final: bool, aligned: bool, classes: str) -> int:
    """Write each crop as `SPLIT/CLASS/EAR_ID.png`, write each split's metadata, and return the number of ears."""
    for part in parts:
        for ear, png in part.crops(final):
            folder = out / ear.split / class_name(ear.subject, ear.side, classes)
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{ear.ear_id}.png").write_bytes(to_png(ear_pixels(ear, png, aligned)))
    ears = pd.concat([_metadata(part, final, classes) for part in parts], ignore_index=True).assign(aligned=aligned)
    ears["subject"] = _as_text(guard(ears.subject), ears.split)
    for split, own in ears.groupby("split"):
        own = own.sort_values("file_name")
        labels = pd.factorize(own.file_name.str.replace(r"^\./|/.*", "", regex=True), sort=True)[0]
        lines = own.drop(columns="split").assign(label=labels)
        (out / split / FILE).write_bytes(as_csv(lines, guarded=["subject"]))
    return len(ears)


def _metadata(part: RunPart, final: bool, classes: str) -> pd.DataFrame:
    """Return the rows of `metadata.csv` for one part's ears."""
    columns = ["subject", "side", "ear_id", "split", "folder", "file_img", "quality", "identity_doubtful", *MEASURES]
    columns += VIEW_COLUMNS
    ears, described = part.table(columns, final).to_pandas(), part.attributes()
    folders = pd.Series(map(class_name, ears.subject, ears.side, [classes] * len(ears)), dtype="str")
    paths = folders + "/" + ears.ear_id + ".png"
    # "./" goes before a path that a spreadsheet would run as a formula.
    ears.insert(0, "file_name", paths.where(guard(paths) == paths, "./" + paths))
    for name in ("gender", "ethnicity"):
        ears[name] = ears.folder.map(described.get(name, {})).astype("str").fillna(UNKNOWN)
    ears["session"] = (SESSION_PREFIX + ears.session).fillna(UNKNOWN)
    ears["photo"] = (f"{part.name}: " if part.name else "") + ears.pop("folder") + "/" + ears.pop("file_img")
    return ears.assign(aligner=f"sha256:{part.record.weights['aligner']}")


def _as_text(subjects: pd.Series, splits: pd.Series) -> pd.Series:
    """Return the subjects' names, with an apostrophe before those that Hugging Face's loader would lose or confuse.

    The loader guesses the column's type in each split, and refuses splits that disagree. It reads NA as a missing
    value, and 007 as 7. If all names are different whole numbers, they stay as they are.
    """
    names = pd.Series(subjects.unique(), dtype="str")
    if names.str.fullmatch(r"[0-9]{1,18}").all() and names.str.lstrip("0").is_unique:
        return subjects
    is_ambiguous = subjects.str.fullmatch(NOT_READ_AS_TEXT)
    is_lost = subjects.str.fullmatch(_READ_AS_MISSING)
    return subjects.mask(is_lost | is_ambiguous.groupby(splits).transform("all"), "'" + subjects)
