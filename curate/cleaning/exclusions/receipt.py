"""Say what an exclusion has erased, what remains of it, and which exports must be made again.

The receipt is printed, and added to the run's `removals.csv`, so that a person's request can be answered later.
"""

import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from curate.cleaning.exclusions.removals import Removals
from curate.files.names import positions
from curate.files.spreadsheet import FOR_EXCEL, as_csv
from curate.files.text import counted, read_text
from curate.runs import export_log
from curate.runs.released import Released
from curate.runs.run import Run

log = logging.getLogger(__name__)

FILE = "removals.csv"
_MAX_ENTRIES_PRINTED = 12  # of each kind
_ERASED, _REMAINS, _HELD = "erased", "remains", "held"
_HEADINGS = {_ERASED: "Erased from the run:", _HELD: "Still held by:", _REMAINS: "What remains:"}
_ALWAYS_REMAINING = {
    "names, boxes and hashes in the run": "they keep these pictures out under any name",
    "the photos in the source": "earcurate never changes them; you may delete them",
    "trained models, and the embeddings and reports of verify and overlap": "biometric data too; delete or redo them",
}


class _Entry(NamedTuple):
    """A line of the receipt."""

    request: str  # the line of the exclusion list
    subject: str
    state: str  # erased, held or remains
    what: str
    why: str


def issue(
    run: Run, removals: Removals, released: Released, photos: pd.DataFrame, lookalikes: Sequence[tuple[str, str]]
) -> None:
    """Print and store the receipt for the pictures that are newly removed, if there are any.

    `photos` is the run's table with its new `excluded`, and `lookalikes` are the undecided pairs of subjects.
    """
    removed = removals.newly_removed
    if removed.empty:
        return
    entries = [
        *_erased(removed, photos),
        *_held(run, removals, removed, released),
        *_lookalikes(removals, removed, lookalikes),
        *(_Entry("", "", _REMAINS, what, why) for what, why in _ALWAYS_REMAINING.items()),
    ]
    _store(run, entries)
    for state, heading in _HEADINGS.items():
        lines = [_in_words(entry) for entry in entries if entry.state == state]
        if len(lines) > _MAX_ENTRIES_PRINTED:
            lines[_MAX_ENTRIES_PRINTED:] = [f"and {len(lines) - _MAX_ENTRIES_PRINTED:,} more"]
        log.info("\n  ".join([heading, *(lines or ["no release or export that this run has recorded"])]))
    log.info(f"Receipt: {run}/{FILE}")


def _erased(removed: pd.DataFrame, photos: pd.DataFrame) -> Iterator[_Entry]:
    """Yield an entry for each request, subject and cause, which counts the photos and ears that are erased."""
    excluded = photos[photos.excluded]
    rows = positions(removed.folder + "/" + removed.file_img, excluded.folder + "/" + excluded.file_img)
    ear_counts = excluded.detections.reset_index(drop=True).reindex(rows).fillna(0).to_numpy(int)
    counts = removed.assign(ears=ear_counts * removed.is_present).groupby(["line", "subject", "why"], sort=False)
    lines_with_photos = set(removed.line[removed.is_present])
    for (line, subject, why), photo_count, ears in counts[["is_present", "ears"]].sum().itertuples():
        if not photo_count and line in lines_with_photos:
            continue
        what = f"the thumbnails of {counted(photo_count, 'photo')}; the crops, masks and embeddings of "
        what = what + counted(ears, "ear") if photo_count else "nothing, since the run no longer has these photos"
        yield _Entry(line, subject, _ERASED, what, why)


def _held(run: Run, removals: Removals, removed: pd.DataFrame, released: Released) -> Iterator[_Entry]:
    """Yield an entry for each request and subject, and each release or export that holds their removed pictures."""

    def entries(content_hashes: pd.Series, where: str, advice: str) -> Iterator[_Entry]:
        held = removed[removed.picture.isin(removals.catalogue.pictures_of(content_hashes))]
        for (line, subject), count in held.groupby(["line", "subject"], sort=False).picture.nunique().items():
            yield _Entry(line, subject, _HELD, where, f"it has {counted(count, 'picture')}; {advice}")

    new_version = "publish a new version, with --since"
    logged_versions = set()
    for export, content_hashes in export_log.read(run):
        logged_versions.add(export.version)
        if export.version:
            yield from entries(
                content_hashes, f"version {export.version} of the release, in {export.path}", new_version
            )
        else:
            yield from entries(content_hashes, f"the {export.format} export in {export.path}", "make it again")
    if unlogged := [version for version in released.history.versions if version not in logged_versions]:
        where = f"an earlier release (of the versions {', '.join(unlogged)})"
        yield from entries(released.lines.content_hash, where, new_version)


def _lookalikes(removals: Removals, removed: pd.DataFrame, lookalikes: Sequence[tuple[str, str]]) -> Iterator[_Entry]:
    """Yield an entry for each subject who stays, though they are suspected to be a newly removed person."""
    subjects = set(removed.subject.unique()) & removals.people.keys()
    for pair in lookalikes:
        for subject, other in (pair, pair[::-1]):
            if subject in subjects and other not in removals.people:
                why = "it is only a guess that they are one person; if they are, exclude both"
                yield _Entry(removals.people[subject].line, subject, _REMAINS, f"the subject {other}", why)


def _in_words(entry: _Entry) -> str:
    subject = f"{entry.subject}: " if entry.subject else ""
    return f"{subject}{entry.what} ({entry.why})"


def _store(run: Run, entries: Sequence[_Entry]) -> None:
    """Add the entries to the end of the run's file."""
    table = pd.DataFrame(entries, dtype="str")
    table.insert(0, "time", pd.Timestamp.now("UTC").strftime("%Y-%m-%dT%H:%M:%SZ"))
    header, _, rows = as_csv(table).decode().partition("\n")
    earlier = read_text(run.read(FILE), f"{run}/{FILE}").rstrip() if run.exists(FILE) else ""
    run.write(FILE, f"{earlier or header}\n{rows}".encode(FOR_EXCEL))
