"""Start MongoDB and the App on loopback, and record decisions until the reviewer stops."""

import atexit
import contextlib
import importlib.util
import itertools
import logging
import os
import shutil
import signal
import socket
import tempfile
import time
import webbrowser
from collections.abc import Iterator
from pathlib import Path

from curate.errors import InputError
from curate.reviewing import mongo
from curate.reviewing.queue import load_queue
from curate.reviewing.settings import ReviewSettings
from curate.runs.decision_import import import_csv
from curate.runs.lock import locked
from curate.runs.opening import open_run
from curate.runs.record import DecidedRecord
from curate.runs.run import REVIEW_CACHE, REVIEW_LOCK, Run

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 0.25
_SWEEPS_PER_LOOK = 8  # at the run, for new exclusions


def review(settings: ReviewSettings) -> None:
    """Serve the App until Ctrl-C, or import a file of decisions. Either way, the run's verdicts then follow them."""
    run = open_run(settings.run)
    if settings.import_csv:
        log.info(f"Recorded {import_csv(run, settings.import_csv)} decisions.")
    else:
        with locked(run, REVIEW_LOCK), _cache(run) as cache:
            _serve(run, settings, cache)
    open_run(settings.run)


@contextlib.contextmanager
def _cache(run: Run) -> Iterator[Path]:
    """Inside a local run, so that what a killed review leaves is cleared by the next, or by an exclusion."""
    folder = Path(run.join(REVIEW_CACHE) if run.is_local else tempfile.mkdtemp(prefix="curate-review-"))
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(mode=0o700)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _serve(run: Run, settings: ReviewSettings, cache: Path) -> None:
    package = importlib.util.find_spec("fiftyone")
    if package is None:
        raise InputError('the App needs FiftyOne; in the clone, run: pip install ".[review]"')
    excluded = run.funnel["dropped"]["excluded"]
    queue = load_queue(run, settings.limit, settings.subject)
    uri = settings.database_uri or os.environ.get("FIFTYONE_DATABASE_URI")
    with _listen(settings.port) as listener, contextlib.ExitStack() as stack:
        os.environ.update(
            FIFTYONE_DATABASE_URI=uri or stack.enter_context(mongo.server(Path(str(package.origin)).parent, cache)),
            FIFTYONE_DATABASE_ADMIN="false",  # or FiftyOne would migrate a user's own database to its version
            FIFTYONE_DO_NOT_TRACK="true",
            FIFTYONE_PLUGINS_DIR=str(Path(__file__).with_name("plugins")),
            FIFTYONE_PLUGINS_CACHE_ENABLED="true",
            FIFTYONE_APP_DEFAULT_QUERY_PERFORMANCE="false",  # it hides the range of a field without an index
            FIFTYONE_LOGGING_LEVEL="ERROR",
        )
        mongo.check(os.environ["FIFTYONE_DATABASE_URI"])
        try:
            from fiftyone.core.odm import database  # FiftyOne reads its settings on import

            database.get_db_conn()
        except OSError as error:
            raise InputError(f"{error}; leave out --database-uri to have a private database") from error

        from curate.reviewing import dataset, recording, server

        samples = dataset.create(run, *queue, cache)
        stack.callback(samples.delete)
        # That hook would wait for a database that has stopped, or clear other people's datasets from a shared one.
        atexit.unregister(database._delete_non_persistent_datasets_if_allowed)
        stack.enter_context(server.serving(listener, f"/datasets/{samples.name}?view=all-ears"))
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        if settings.browser:
            webbrowser.open(address)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with contextlib.suppress(KeyboardInterrupt):
            # As a warning, it reaches a program that has not set up logging too.
            log.warning(f"{len(queue[0]):,} ears to review at {address} (Ctrl-C to stop)")
            for turn in itertools.count():
                recording.sweep_tags(samples)
                if turn % _SWEEPS_PER_LOOK == 0 and (now := _excluded_ears(run, excluded)) != excluded:
                    dataset.drop_excluded(samples, run)
                    excluded = now
                time.sleep(_SWEEP_SECONDS)
        recording.sweep_tags(samples)


def _excluded_ears(run: Run, known: int) -> int:
    """How many there are; `known` while a build is at work."""
    record = run.record()
    return record.funnel["dropped"]["excluded"] if isinstance(record, DecidedRecord) else known


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InputError(f"port {port} is in use; choose another --port, or 0") from error
