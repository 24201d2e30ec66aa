"""Open a run for reading, and make sure that its verdicts are up to date.

People edit a run's decisions and exclusion list between commands. If such a file has changed, the verdicts are made
again before anything reads them.
"""

from pathlib import Path

from curate.cleaning.catalogue.loading import load_catalogue
from curate.cleaning.deciding import decide, digests_of_edited_files
from curate.cleaning.exclusions.exclusion_list import ExclusionList
from curate.cleaning.judging import find_removals
from curate.runs import catalogue, migrations
from curate.runs.lock import locked
from curate.runs.record import DecidedRecord, State
from curate.runs.run import Run

_WAIT_SECONDS = 600  # the processes of one training job all arrive here together


def open_run(url: str | Path) -> Run:
    """Return a finished run, with its tables brought up to date with its decisions and exclusion list."""
    run = Run(url)
    if not _is_current(run):
        with locked(run, wait=_WAIT_SECONDS):
            if not _is_current(run):
                decide(run, run.record())
    return run


def _is_current(run: Run) -> bool:
    """Return whether the stored verdicts reflect the edited files. Raise an error if the build is unfinished."""
    record = run.record()
    if record.state == State.MEASURING:
        raise run.unfinished()
    if not isinstance(record, DecidedRecord):
        return False
    if record.applied != digests_of_edited_files(run) or migrations.keeps_conflicts(record):
        return False
    return run.exists(catalogue.FILE) or not _removed_too_little(run, record)


def _removed_too_little(run: Run, record: DecidedRecord) -> bool:
    """Return whether a run of an earlier format still has photos that its exclusion list removes today.

    Those formats did not remove copies under another subject, nor subjects whom a reviewer had joined.
    """
    if not record.exclusions:
        return False
    known = load_catalogue(run)
    return not find_removals(run, known, ExclusionList.read(run, record, known.photos)).newly_removed.empty
