"""Compare a source with the run that was built from it."""

import logging
from collections.abc import Iterator, Mapping

import pandas as pd

from curate.cleaning.splits import assign_splits, moved_subjects
from curate.engine.measuring import was_refused
from curate.engine.settings import BuildSettings
from curate.errors import CurateError, InputError
from curate.files.pixels import is_note
from curate.files.text import counted
from curate.files.video import VIDEO_SUFFIXES, files_of
from curate.runs.released import Released
from curate.runs.run import IMAGES, Run
from curate.runs.settings import Rules
from curate.sources.layouts import WHOLE_FOLDER
from curate.sources.photos import PhotoFile, Source
from curate.sources.vggface2_tables import VGGFace2Tables

log = logging.getLogger(__name__)

MAX_LOST_PHOTOS = 5  # this many may vanish without --accept-missing, if they are at most half of the run
_MAX_NAMES_SHOWN = 4


def log_subjects(photos: pd.DataFrame, is_whole: bool) -> None:
    """Log the number of photos and the first subjects, so that a misread folder tree shows at once."""
    subjects = sorted(photos.folder.unique())
    more = ", ..." if len(subjects) > _MAX_NAMES_SHOWN else ""
    names = ", ".join(subjects[:_MAX_NAMES_SHOWN])
    clips = int(photos.file_img.str.lower().str.endswith(VIDEO_SUFFIXES).sum()) if "file_img" in photos else 0
    counts = [counted(count, noun) for count, noun in ((len(photos) - clips, "photo"), (clips, "video")) if count]
    log.info(f"{' and '.join(counts)} of {counted(len(subjects), 'subject')}: {names}{more}")
    if is_whole and len(subjects) == 1 and len(photos) > 1:
        log.warning("all of them count as one person's; if they are not, give --subject-pattern or a manifest")


def check_photos(run: Run, now: pd.DataFrame, settings: BuildSettings, moved: bool) -> None:
    """Refuse a source that has lost more than a few photos. Where the root has `moved`, sizes must agree too."""
    before = run.frame(IMAGES, ["path", "folder", "file_img", "bytes", "status", "excluded"])
    before = before[before.file_img != WHOLE_FOLDER]
    before = before.assign(path=files_of(before.path), file_img=files_of(before.file_img))  # a clip counts once
    before = before[~before.path.duplicated()]
    before = before.drop([row for row, path in before.path[before.status != "ok"].items() if is_note(path)])
    present = now[now.bytes >= 0]
    old, new = _keys(before, with_size=moved), _keys(present, with_size=moved)
    gone = before[~old.isin(new) & (before.status != "unreadable")]
    if settings.names_the_subjects and not moved and len(relabelled := gone[gone.path.isin(present.path)]):
        log.warning(
            f"the subject or name changes for {counted(len(relabelled), 'photo')}, such as {relabelled.path.iloc[0]}"
        )
        gone = gone.drop(relabelled.index)
    came = 0 if settings.annotations else (~new.isin(old)).sum()  # a rebuild takes only the release's photos
    log.info(f"since the last build: {counted(came, 'photo')} came and {len(gone):,} went")
    lost = gone[~gone.excluded.fillna(False).astype(bool)]  # deleting those is what their owners asked for
    if lost.empty or settings.accept_missing:
        return
    if settings.limit:
        raise InputError(
            f"--limit {settings.limit} would drop {len(lost):,} of the photos in {run}; "
            "leave it out, or choose another --out"
        )
    if len(lost) > min(MAX_LOST_PHOTOS, len(before) / 2) or _is_behind_a_closed_folder(lost, now):
        verb = "is" if len(lost) == 1 else "are"
        raise InputError(
            f"{len(lost):,} of the {counted(len(before), 'photo')} of {run} {verb} not in {settings.root_url}, such as "
            f"{lost.path.iloc[0]}; bring them back, or give --accept-missing to drop them from the run"
        )


def check_splits(
    run: Run, now: pd.DataFrame, tables: VGGFace2Tables, stored: Rules, first_names: Mapping[str, str]
) -> None:
    """Refuse a source whose own splits have changed so that a subject would move under the same rules."""
    before = run.frame(IMAGES, ["folder", "split", "source_split"]).drop_duplicates()
    subjects = now[["folder", "split"]].drop_duplicates(ignore_index=True)
    subjects["source_split"] = tables.splits(subjects).astype("str")
    subjects["split"] = assign_splits(subjects, stored, Released.read(run).splits, first_names)
    compared = subjects.merge(before[["folder", "source_split"]], how="left", indicator=True)
    changed = subjects[subjects.folder.isin(compared.folder[compared["_merge"] == "left_only"])]
    if len(moved := moved_subjects(before, changed)):
        raise InputError(
            f"the source would put {counted(moved.folder.nunique(), 'subject')} of {run} into another split, such as "
            f"{moved.folder.iloc[0]} into {moved.split.iloc[0]}; put it back as it was, or give --accept-missing"
        )


def none_lost_on_the_way(files: Iterator[PhotoFile], expected: int) -> Iterator[PhotoFile]:
    """Yield the files, and then raise an InputError if fewer than `expected` could be reached.

    A long build lists them hours after it checked them, and by then a login or a disk may have gone.
    """
    count = 0
    for file in files:
        if file.size >= 0:
            count += 1
        yield file
    if count < expected:
        raise InputError(f"{counted(expected - count, 'photo')} went out of reach during the build; run it again")


def check_access(run: Run, source: Source) -> None:
    """Raise a CurateError if a remote store refused any photos.

    A local file that cannot be opened is a fact about that file. A store that refuses more likely has an expired login.
    """
    if source.root is None or source.root.is_local or source.is_archive:
        return
    photos = run.frame(IMAGES, ["path", "file_img", "status", "bytes"])
    refused = photos[was_refused(photos) | (photos.file_img == WHOLE_FOLDER)]
    if len(refused):
        raise CurateError(
            f"{source.root} refused access to {counted(len(refused), 'photo')}, such as {refused.path.iloc[0]}; "
            "the run holds the rest, and the next build tries them again"
        )


def _keys(photos: pd.DataFrame, with_size: bool) -> pd.Series:
    """Return the text by which each photo is recognised from one build to the next."""
    names = photos.folder + "/" + photos.file_img
    return names + "/" + photos.bytes.astype("str") if with_size else names


def _is_behind_a_closed_folder(lost: pd.DataFrame, now: pd.DataFrame) -> bool:
    """Return whether any lost photo lies under a broken link or a folder that cannot be opened.

    That seldom means that the user wants those photos dropped.
    """
    closed = tuple(f"{path.removesuffix(f'/{WHOLE_FOLDER}')}/" for path in now.path[now.bytes < 0])
    return bool(lost.path.str.startswith(closed).any())
