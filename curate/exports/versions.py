"""A release's place among its runs' earlier ones: its version, and what the runs remember of it."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from curate.curation.columns import BOX
from curate.errors import CurateError, InputError
from curate.exports.contents import Part
from curate.exports.release_folder import ReleaseFolder, ReleaseInfo
from curate.runs.lock import locked
from curate.runs.released import History, Place, Released
from curate.runs.run import EARS, IMAGES
from curate.runs.verdicts import decide

log = logging.getLogger(__name__)

_WAIT_SECONDS = 60


def adopt(parts: Sequence[Part], earlier: ReleaseFolder, ears: pd.DataFrame) -> list[Part]:
    """Let the `ears` of a release keep their places, also in runs that do not remember it."""
    shares = [_share_of(part, earlier, ears) for part in parts]
    if len(ears) and all(share.empty for share in shares):
        raise InputError(f"--since {earlier.path} has no subject in common with {parts[0].run}")
    adopted = []
    for part, share in zip(parts, shares, strict=True):
        history = Released.read(part.run).history
        if len(share) and earlier.info.digest not in (*history.versions.values(), *history.adopted):
            log.info(f"{part.run} takes over the subjects and ears of {earlier.path}")
            rules = next(run.rules for run in earlier.info.runs if run.name == share.run.iloc[0])
            with locked(part.run, wait=_WAIT_SECONDS):
                released = Released.read(part.run).adopting(share, rules)
                released.write(part.run)
                part = replace(part, record=decide(part.run, part.run.record()))
        adopted.append(part)
    return adopted


def _share_of(part: Part, earlier: ReleaseFolder, ears: pd.DataFrame) -> pd.DataFrame:
    """Subjects of other runs may have the same names, so the release's run that fits this one best is taken."""
    photos = part.run.frame(IMAGES, ["folder", "file_img"])
    own = ears[ears.folder.isin(photos.folder.unique())]
    if own.empty or (len(earlier.info.runs) == 1 and not part.name):
        return own
    shared = own.merge(photos.drop_duplicates(), on=["folder", "file_img"]).run.value_counts()
    best = part.name if part.name in shared.index else next(iter(shared.index), None)
    return own[own.run == best]


def choose_version(
    parts: Sequence[Part], digest: str, asked: str | None, earlier: ReleaseInfo | None, may_replace: bool
) -> str:
    """The one that is `asked` for, or that these same lists have already, or else the next whole number."""
    known = {earlier.version: earlier.digest} if earlier else {}
    for part in parts:
        known = Released.read(part.run).history.versions | known
    if asked and known.get(asked, digest) != digest and not may_replace:
        raise InputError(f"version {asked} has been released with other ears; give another --version, or --replace")
    same = [version for version, its_digest in known.items() if its_digest == digest]
    numbers = [int(match[0]) for version in known if (match := re.search(r"\d+", version))]
    return asked or (same[-1] if same else str(max(numbers, default=0) + 1))


def earlier_folds(parts: Sequence[Part], earlier: ReleaseFolder | None) -> dict[str, int]:
    folds = earlier.folds() if earlier else {}
    for part in parts:
        folds = Released.read(part.run).history.folds | folds
    return folds


def remember(part: Part, info: ReleaseInfo, earlier: ReleaseInfo | None, folds: dict[str, int]) -> None:
    """A run that cannot be written to can still be released."""
    columns = ["ear_id", "split", "folder", "file_img", *BOX, "identity_doubtful", "reason", "kept", "selected"]
    ears = part.run.frame(EARS, columns)
    is_in = ears.kept & ~ears.index.isin(part.left_out.index)
    ears["place"] = pd.Categorical.from_codes(np.where(is_in, ears.selected, -1), [Place.AUTOMATIC, Place.FINAL])
    ears["place"] = ears.place.astype("str")
    try:
        with locked(part.run, wait=_WAIT_SECONDS):
            released = Released.read(part.run)
            before = released.history
            history = History(
                rules=part.record.rules,
                versions=({earlier.version: earlier.digest} if earlier else {})
                | before.versions
                | {info.version: info.digest},
                adopted=sorted({*before.adopted, *([earlier.digest] if earlier else [])}),
                folds=before.folds | folds,
            )
            released.after(ears, history).write(part.run)
    except (OSError, CurateError) as error:
        if isinstance(error, InputError):  # another process is changing the run
            raise
        log.warning(f"{part.run} cannot remember this release ({error}); give it as --since to the next export")
