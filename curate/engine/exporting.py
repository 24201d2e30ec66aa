"""Export a run."""

from pathlib import Path
from typing import Any

from curate.engine.export_settings import ExportSettings
from curate.errors import CurateError, InputError
from curate.exports import export_folder
from curate.exports.coco import write_coco
from curate.exports.imagefolder import write_imagefolder
from curate.exports.release_writing import write_release
from curate.exports.webdataset import write_webdataset
from curate.runs.opening import open_run
from curate.runs.run import Run


def export(settings: ExportSettings) -> tuple[int, dict[str, Any]]:
    """Write the export, and return the number of ears in it and the run's `run.json`."""
    if settings.format in ("csv", "coco") and (settings.aligned or settings.classes != "subject"):
        raise InputError("--aligned and --classes are for the formats imagefolder and webdataset")
    out = settings.out.expanduser().resolve()
    export_folder.check_replaceable(out)
    run = open_run(settings.run)
    record = run.decided()
    problem = record.selection["problem"]
    if settings.final and problem:
        raise InputError(f"{run} has no final release: {problem}")
    if (out / "final").is_dir() and (problem or settings.format != "csv"):
        cause = f"{run} has none: {problem}" if problem else f"{settings.format} has none"
        raise InputError(f"{settings.out} holds a final release, which would be lost as {cause}; choose another --out")
    with export_folder.replacing(out) as staged:
        count = _write(run, settings, staged)
        if run.record() != record:
            raise CurateError(f"{run} changed during the export; run it again")
    return count, record.as_json()


def _write(run: Run, settings: ExportSettings, folder: Path) -> int:
    if settings.format == "csv":
        return write_release(run, folder)
    if settings.format == "coco":
        return write_coco(run, folder, settings.final)
    write_crops = write_imagefolder if settings.format == "imagefolder" else write_webdataset
    return write_crops(run, folder, settings.final, settings.aligned, settings.classes)
