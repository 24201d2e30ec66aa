"""Check that a run which was rebuilt from a release has the release's photos.

To *rebuild* is to cut a release's crops from one's own copy of the photos, with `curate build --annotations`. If any
are gone, the run is not the released dataset. So the build fails, unless the user accepts that.
"""

import logging

from curate.errors import CurateError
from curate.files.spreadsheet import as_csv
from curate.files.text import counted
from curate.releases.reading_lists import WHY_MISSING, ListedEars
from curate.runs.record import DecidedRecord
from curate.runs.run import Run

log = logging.getLogger(__name__)

MISSING = "missing_photos.csv"
_MAX_NAMES_SHOWN = 5


def check(run: Run, release: ListedEars, record: DecidedRecord, accept_missing: bool) -> None:
    """List the release's missing photos in the run's `missing_photos.csv`, and warn of them.

    Raise `CurateError` if any are missing, unless `accept_missing` is set. Also raise it if a photo was found but
    cannot be read or is not the one that was released.
    """
    missing = release.missing()
    if len(missing):
        run.write(MISSING, as_csv(missing))
        names = ", ".join((missing.folder + "/" + missing.file_img)[:_MAX_NAMES_SHOWN])
        verb = "is" if len(missing) == 1 else "are"
        message = f"{len(missing):,} of the release's {counted(release.photos, 'photo')} {verb} gone, such as {names}"
        message += f"; {run}/{MISSING} lists them, and the run holds the rest"
        if not accept_missing:
            raise CurateError(f"{message}; {WHY_MISSING}, or give --accept-missing")
        log.warning(message)
    elif run.exists(MISSING):
        run.fs.rm_file(run.join(MISSING))
    if unreadable := record.funnel["unreadable"]:
        counts = ", ".join(f"{count} {status}" for status, count in unreadable.items())
        raise CurateError(
            f"the run lacks the ears of photos that are not as released ({counts}); images.parquet names them"
        )
