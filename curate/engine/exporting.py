"""Export one or more runs."""

import logging
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from curate.cleaning.deciding import decide, draft
from curate.cleaning.judging import Pending
from curate.engine.export_settings import ExportSettings
from curate.errors import InputError
from curate.exports import export_folder
from curate.exports.coco import write_coco
from curate.exports.contact_sheets import write_sheets
from curate.exports.contents import RunPart
from curate.exports.imagefolder import write_imagefolder
from curate.exports.webdataset import write_webdataset
from curate.files.location import printable
from curate.files.spreadsheet import as_csv
from curate.releases import combining, history, recording, releasing
from curate.releases.adopting import EarlierRelease, adoptions
from curate.releases.release_folder import CHECKSUMS, ReleaseFolder, is_release
from curate.runs.export_log import LoggedExport
from curate.runs.run import EARS

log = logging.getLogger(__name__)

LEFT_OUT = "left_out.csv"


def export(settings: ExportSettings) -> tuple[int, dict[str, Any]]:
    """Write the export, and return the number of ears in it and the first run's `run.json`."""
    out = settings.out.expanduser().resolve()
    export_folder.check_replaceable(out)
    if is_release(out) and settings.format != "csv" and not settings.replace:
        raise _would_replace(settings, "which would be lost")
    since = ReleaseFolder.open(settings.since) if settings.since else None
    parts = combining.open_parts(settings.run)
    for part in parts if settings.final else ():
        if problem := part.record.selection["problem"]:
            raise InputError(f"{part.run} has no final release: {problem}")
    if settings.format == "csv":
        count = _write_release(parts, settings, since, out)
    else:
        count = _write_other_format(parts, settings, out)
    return count, parts[0].run.decided().as_json()


def _write_release(parts: list[RunPart], settings: ExportSettings, since: ReleaseFolder | None, out: Path) -> int:
    """Write a release, record it in each run's history, and return its number of ears.

    The release is made from drafts of the runs that take something over from `since`. The runs themselves change only
    once the release has passed every check.
    """
    earlier = EarlierRelease(since, since.ears()) if since else None
    adopted = adoptions(parts, earlier) if earlier else []
    pending = [adoption.pending for adoption in adopted] or [None] * len(parts)
    with export_folder.replacing(out) as staged:
        drafts = [_drafted(part, changes, staged.parent) for part, changes in zip(parts, pending, strict=True)]
        drafts = combining.combine(drafts)
        _list_left_out(drafts, staged)
        written = releasing.write_release(drafts, settings, earlier and earlier.with_ids_now(drafts, adopted), staged)
        is_other = is_release(out) and (out / CHECKSUMS).read_bytes() != (staged / CHECKSUMS).read_bytes()
        if is_other and not settings.replace:
            raise _would_replace(settings, "with other content")
        del earlier, adopted
        logged = LoggedExport(path=printable(str(out)), format=settings.format, version=written.info.version)
        with recording.all_locked(parts):
            for part, drafted, changes in zip(parts, drafts, pending, strict=True):
                with recording.if_writable(part.run):
                    if changes:
                        log.info(f"{part.run} takes over the splits, places and removals of {settings.since}")
                        decide(part.run, part.record, changes)
                    exported = replace(drafted, run=part.run)
                    history.remember(exported, written.info, since.info if since else None, written.folds, written.date)
                    recording.record(exported, logged)
    releasing.announce(written, settings)
    return written.ears


def _drafted(part: RunPart, changes: Pending | None, scratch: Path) -> RunPart:
    """Return the part as it will be after these changes. Its draft is kept in a new folder inside `scratch`."""
    if changes is None:
        return part
    drafted = draft(part.run, changes, Path(tempfile.mkdtemp(dir=scratch)))
    return replace(part, run=drafted, record=drafted.decided())


def _write_other_format(parts: list[RunPart], settings: ExportSettings, out: Path) -> int:
    """Write any format but a release, and return the number of ears written."""
    parts = combining.combine(parts)
    with export_folder.replacing(out) as staged:
        _list_left_out(parts, staged)
        shown = None
        if settings.format == "coco":
            count = write_coco(parts, staged, settings.final)
        elif settings.format == "sheets":
            shown = write_sheets(parts, staged, settings.final, settings.aligned)
            count = len(shown)
        else:
            write_crops = write_imagefolder if settings.format == "imagefolder" else write_webdataset
            count = write_crops(parts, staged, settings.final, settings.aligned, settings.classes)
        logged = LoggedExport(path=printable(str(out)), format=settings.format)
        with recording.all_locked(parts):
            for part in parts:
                with recording.if_writable(part.run):
                    recording.record(part, logged, shown, settings.final)
    return count


def _would_replace(settings: ExportSettings, detail: str) -> InputError:
    kind = "a final release" if (settings.out.expanduser() / "final").is_dir() else "a release"
    return InputError(f"{settings.out} holds {kind}, {detail}; choose another --out, or give --replace")


def _list_left_out(parts: Sequence[RunPart], out: Path) -> None:
    """Write the list of ears that were left out in favour of another run's.

    People who asked to be removed are not named in it.
    """
    lines = [
        part.run.rows(EARS, listed.index, ["ear_id", "folder", "file_img"]).assign(run=part.name).join(listed)
        for part in parts
        if len(listed := part.left_out[part.left_out.reason != "excluded"])
    ]
    if lines:
        (out / LEFT_OUT).write_bytes(as_csv(pd.concat(lines).sort_values(["run", "folder", "file_img", "ear_id"])))
