"""Export a run. The output appears whole or not at all."""

import hashlib
import shutil
import tempfile
from pathlib import Path
from typing import Any

from curate.engine import export_formats
from curate.engine.deciding import open_run
from curate.engine.export_settings import ExportSettings
from curate.errors import CurateError, InputError
from curate.sources.pixels import is_litter
from curate.store.releases import write_release

_MARK = ".curate-export"


def export(settings: ExportSettings) -> tuple[int, dict[str, Any]]:
    """Write the export, and return the number of ears in it and the run's `run.json`."""
    if settings.format in ("csv", "coco") and (settings.aligned or settings.classes != "subject"):
        raise InputError("--aligned and --classes are for the formats imagefolder and webdataset")
    out = settings.out.expanduser().resolve()
    if out.exists() and not _replaceable(out):
        raise InputError(f"{settings.out} holds something other than an unchanged export; choose another --out")
    run = open_run(settings.run)
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{out.name}-", dir=out.parent) as scratch:
        info = run.info()
        if info["state"] != "complete":
            raise InputError(f"the build of {run} is not finished; run the same curate build command to finish it")
        if settings.final and info["selection"]["problem"]:
            raise InputError(f"{run} has no final release: {info['selection']['problem']}")
        staged = Path(scratch, "new")
        staged.mkdir()
        count = (
            write_release(run, staged)
            if settings.format == "csv"
            else export_formats.WRITERS[settings.format](run, settings, staged)
        )
        if run.info() != info:
            raise CurateError(f"{run} changed during the export; run it again")
        (staged / _MARK).write_text(_inventory(staged))
        out.mkdir(exist_ok=True)  # the folder itself stays: it may be a mount point or the working directory
        for old in [path for path in out.iterdir() if path.name == _MARK or not is_litter(path.name)]:
            shutil.move(old, Path(scratch, f"old-{old.name}"))
        for new in staged.iterdir():
            shutil.move(new, out / new.name)
    return count, info


def _replaceable(out: Path) -> bool:
    if not out.is_dir():
        return False
    empty = all(is_litter(path.name) for path in out.iterdir())
    return empty or ((out / _MARK).is_file() and (out / _MARK).read_text() == _inventory(out))


def _inventory(folder: Path) -> str:
    """A digest of the files' names and sizes, and of the content of those that a person would edit."""
    total = 0
    for path in folder.rglob("*"):
        name = path.relative_to(folder).as_posix()
        if path.is_file() and not is_litter(name):
            digest = hashlib.sha256()
            if path.suffix in (".csv", ".md", ".json"):
                with path.open("rb") as file:
                    digest = hashlib.file_digest(file, "sha256")
            digest.update(f"{name}:{path.stat().st_size}".encode())
            total ^= int.from_bytes(digest.digest())
    return f"{total:064x}\n"
