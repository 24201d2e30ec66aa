"""Keep each release consistent with the earlier releases of the same runs.

Results on two versions of a dataset can be compared only if subjects keep their split and fold, and ears keep their
*place*: in the final lists, or in the automatic lists only. So each run stores what it has released, in
`released.parquet` (see `curate.runs.released`). An export uses this module in two steps:

- `choose_version`, `first_written` and `earlier_folds` give the new release its version, its date, and the folds that
  its subjects had before.
- `remember` stores the new release in each run.

A *part* is one run's contribution to the release. A release's *digest* is the SHA-256 of its lists of ears, so equal
digests mean equal lists.
"""

import datetime
import re
from collections.abc import Sequence
from typing import cast

import pandas as pd

from curate.cleaning.catalogue.loading import load_catalogue, load_released
from curate.curation.columns import BOX
from curate.errors import InputError
from curate.exports.contents import RunPart
from curate.files.names import positions
from curate.releases.release_folder import ReleaseInfo
from curate.runs.released import FILE, LINES, History, Place, Released
from curate.runs.run import EARS, IMAGES

_REASONS_GIVEN_BY_A_PERSON = ["excluded", "review"]


def choose_version(
    parts: Sequence[RunPart], digest: str, asked: str | None, earlier: ReleaseInfo | None, may_replace: bool
) -> str:
    """Return the version of the release whose lists have this `digest`.

    It is the version that the user `asked` for. Without one, it is the version that the same lists already have, unless
    that is older than `earlier`. Otherwise it is the next whole number.
    """
    known = {earlier.version: earlier.digest} if earlier else {}
    for part in parts:
        known = Released.read(part.run).history.versions | known
    if asked and known.get(asked, digest) != digest and not may_replace:
        raise InputError(f"version {asked} has been released with other ears; give another --version, or --replace")
    if asked:
        return asked

    versions = list(known)
    if earlier:
        versions = versions[versions.index(earlier.version) :]
    with_same_lists = [version for version in versions if known[version] == digest]
    if with_same_lists:
        return with_same_lists[-1]

    numbers = [int(match[0]) for version in known if (match := re.search(r"\d+", version))]
    return str(max(numbers, default=0) + 1)


def first_written(parts: Sequence[RunPart], digest: str) -> datetime.date:
    """Return the day on which the lists with this digest were first written, which is today for new ones."""
    known = (Released.read(part.run).history.dates.get(digest) for part in parts)
    return next(filter(None, known), datetime.date.today())


def earlier_folds(parts: Sequence[RunPart]) -> dict[str, int]:
    """Return the protocol fold of each subject that has had one."""
    folds: dict[str, int] = {}
    for part in parts:
        folds = Released.read(part.run).history.folds | folds
    return folds


def remember(
    part: RunPart, info: ReleaseInfo, earlier: ReleaseInfo | None, folds: dict[str, int], date: datetime.date
) -> None:
    """Store a new release in the part's run: its version, its folds and the place of each ear.

    The caller must hold the run's lock.
    """
    released = load_released(part.run, load_catalogue(part.run))
    before = released.history
    adopted_version = {earlier.version: earlier.digest} if earlier else {}
    history = History(
        rules=part.record.rules,
        versions=adopted_version | before.versions | {info.version: info.digest},
        dates=before.dates | {info.digest: date},
        last=info.digest,
        forgotten=[digest for digest in before.forgotten if digest != info.digest],
        folds=before.folds | folds,
    )
    part.run.write(FILE, _with_release(released, _ears_with_places(part), history).as_bytes())


def _ears_with_places(part: RunPart) -> pd.DataFrame:
    """Return all ears of the part's run, with their photo's `content_hash` and two more columns.

    `place` is null for an ear that is not in the release. `is_chosen` says whether the ear's subject was selected
    for the final lists.
    """
    columns = ["ear_id", "split", "folder", "file_img", *BOX, "identity_doubtful", "reason", "kept", "selected"]
    ears = part.run.frame(EARS, [*columns, "same_as", "photo"])
    ears["content_hash"] = part.run.frame(IMAGES, ["content_hash"]).content_hash.take(ears.photo).array
    chosen = cast(dict[str, list[str]], part.record.selection)
    subjects = [subject for split in ("train", "val", "test") for subject in chosen.get(split, [])]
    ears["is_chosen"] = ears.same_as.fillna(ears.folder).isin(subjects) | ears.selected
    is_in_release = ears.kept & ~ears.index.isin(part.left_out.index)
    places = pd.Series(Place.AUTOMATIC.value, ears.index, dtype="str").mask(ears.selected, Place.FINAL.value)
    ears["place"] = places.where(is_in_release)
    return ears


def _with_release(released: Released, ears: pd.DataFrame, history: History) -> Released:
    """Return what a run has released, updated with a new release. `ears` come from `_ears_with_places`.

    Each ear of the new release gets a new line. Ears that were only in earlier releases keep their old lines.
    """
    line_of_ear = positions(ears.ear_id, released.lines.ear_id)
    has_line = line_of_ear >= 0
    is_in_release = ears.place.notna().to_numpy()
    old = released.lines.assign(is_replaced=False)
    old.loc[line_of_ear[has_line & is_in_release], "is_replaced"] = True

    # An ear that a rule has dropped loses its place. An ear that a person has taken out keeps it.
    old.loc[line_of_ear[has_line & ~ears.reason.isin(_REASONS_GIVEN_BY_A_PERSON)], "place"] = Place.REMOVED
    old = old[~old.is_replaced]

    # A subject who is no longer selected keeps no place in the final lists.
    unselected = ears.folder[is_in_release & ~ears.is_chosen].unique()
    old.loc[(old.place == Place.FINAL) & old.folder.isin(list(unselected)), "place"] = Place.AUTOMATIC
    new = ears.loc[is_in_release, LINES.names]
    return Released(history, pd.concat([new, old[LINES.names]], ignore_index=True))
