"""Store in each run what an export has taken from it. This is an export's last step, once nothing can refuse it."""

import contextlib
import logging
from collections.abc import Iterator, Sequence

import pandas as pd

from curate.cleaning.catalogue.loading import load_catalogue, store_catalogue
from curate.errors import CurateError
from curate.exports.contents import RunPart
from curate.files.names import positions
from curate.runs import export_log
from curate.runs.export_log import LoggedExport
from curate.runs.lock import locked
from curate.runs.run import IMAGES, Run

log = logging.getLogger(__name__)

_LOCK_WAIT_SECONDS = 60


@contextlib.contextmanager
def all_locked(parts: Sequence[RunPart]) -> Iterator[None]:
    """Hold the locks of all the runs, and raise `CurateError` if one has changed since it was opened."""
    with contextlib.ExitStack() as stack:
        for part in sorted(parts, key=lambda part: part.run.url):
            with contextlib.suppress(OSError):  # nobody can change a run that cannot be written to
                stack.enter_context(locked(part.run, wait=_LOCK_WAIT_SECONDS))
            if part.run.record() != part.record:
                raise CurateError(f"{part.run} changed during the export; run it again")
        yield


@contextlib.contextmanager
def if_writable(run: Run) -> Iterator[None]:
    """Turn a failure to write to the run into a warning, so that a run on a read-only disk can still be exported."""
    try:
        yield
    except (OSError, CurateError) as error:
        if not isinstance(error.__cause__ or error, OSError):
            raise
        log.warning(f"{run} cannot remember this export ({error}); for the next release, give this one as --since")


def record(part: RunPart, export: LoggedExport, ear_ids: pd.Series | None = None, final: bool = False) -> None:
    """Store which photos the part has given to an export, and the copies of them that the other runs have.

    `ear_ids` has the exported ears if they are only some of the part's. With the copies in its catalogue, the run can
    recognise them after a removal has erased its own thumbnails.
    """
    ears = part.table(["ear_id", "photo"], final).to_pandas()
    photos = ears.photo if ear_ids is None else ears.photo[positions(ears.ear_id, ear_ids) >= 0]
    export_log.add(part.run, export, part.run.frame(IMAGES, ["content_hash"]).content_hash.take(photos.unique()))
    if part.copies_elsewhere.empty:
        return
    known, copies = load_catalogue(part.run), part.copies_elsewhere.drop_duplicates("content_hash")
    copies = copies[known.pictures_of(copies.content_hash) < 0]
    if len(copies):
        present = known.photos[known.photos.is_present]
        originals = present[["folder", "file_img", "subject", "picture"]].iloc[
            positions(copies.copy_of, present.content_hash)
        ]
        store_catalogue(part.run, known.with_absent(copies.join(originals.set_axis(copies.index))))
