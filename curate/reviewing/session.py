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
import time
import webbrowser
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from curate.cleaning.decisions import audit
from curate.cleaning.decisions.importing import import_csv
from curate.cleaning.opening import open_run
from curate.errors import CurateError, InputError
from curate.files.text import counted
from curate.reviewing import mongo
from curate.reviewing.pictures import Pictures
from curate.reviewing.queue import choose_queue
from curate.reviewing.review_session import ReviewSession, RunRebuiltError
from curate.reviewing.settings import ReviewSettings
from curate.runs.lock import locked
from curate.runs.run import REVIEW_LOCK, Run

if TYPE_CHECKING:
    from curate.reviewing.mirror import Mirror

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 0.25
_SWEEPS_PER_RUN_CHECK = 8  # how often to look for other commands' changes, such as new exclusions


def review(settings: ReviewSettings) -> None:
    """Serve the App until Ctrl-C, or import a file of decisions. Either way, the run's verdicts then follow them."""
    run = open_run(settings.run)
    if settings.import_csv:
        log.info(f"Recorded {counted(import_csv(run, settings.import_csv), 'decision')}.")
    else:
        with locked(run, REVIEW_LOCK, busy="stop its other review first"), _cache(run) as cache:
            _serve(run, settings, cache)
    open_run(settings.run)


@contextlib.contextmanager
def _cache(run: Run) -> Iterator[Path]:
    """Yield an empty private folder for the review's pictures and database, and remove it afterwards.

    What a killed review leaves here is removed by the next review, or by an exclusion.
    """
    folder = run.review_cache()
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(mode=0o700, parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _serve(run: Run, settings: ReviewSettings, cache: Path) -> None:
    """Start the database and the App, and record decisions until Ctrl-C or SIGTERM."""
    package = importlib.util.find_spec("fiftyone")
    if package is None:
        raise InputError('the App needs FiftyOne; in the clone, run: pip install ".[review]"')
    uri = settings.database_uri or os.environ.get("FIFTYONE_DATABASE_URI")
    with _listen(settings.port) as listener, contextlib.ExitStack() as stack:
        uri = uri or stack.enter_context(mongo.server(Path(str(package.origin)).parent, cache))
        mongo.check(uri)
        session, pictures = _prepare(run, settings, cache)
        log.info("Starting FiftyOne...")
        _connect(uri)
        from curate.reviewing import api, dataset, mirror, server

        log.info("Loading the ears into the App...")
        samples = dataset.create(session, pictures)
        stack.callback(samples.delete)
        mirrored = mirror.Mirror(samples, session)
        session.on_change = mirrored.show
        stack.enter_context(server.serving(listener, samples.name, api.Api(session, pictures).router()))
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        if settings.browser:
            webbrowser.open(address)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with contextlib.suppress(KeyboardInterrupt):
            # As a warning, it reaches a program that has not set up logging too.
            log.warning(f"{counted(len(session.queue.rows), 'ear')} to review at {address} (Ctrl-C to stop)")
            _keep_in_step(session, mirrored, pictures)
        with session.lock:
            mirrored.sweep_tags()


def _prepare(run: Run, settings: ReviewSettings, cache: Path) -> tuple[ReviewSession, Pictures]:
    """Choose the queue, write its pictures to `cache`, and return the review session and the pictures."""
    sample = audit.draw(run, settings.audit) if settings.audit else None
    queue = choose_queue(run, settings.limit, settings.subject, sample)
    session, pictures = ReviewSession(run, queue, sample), Pictures(run, cache)
    ears = session.queued.of_rows(queue.listed)
    photos = session.queued.photos.take(ears.photo.unique())
    if pictures.are_photos_archived:  # the page cannot fetch a subject's photo later
        photos = pd.concat([photos, session.subjects.portraits(ears.folder)]).drop_duplicates("path")
    in_run = counted(run.funnel["ears"], "ear")
    log.info(f"Queued {len(queue.rows):,} of the run's {in_run}. Reading {counted(len(photos), 'photo')}...")
    pictures.write_crops(ears)
    pictures.write_photos(photos)
    return session, pictures


def _connect(uri: str) -> None:
    """Configure FiftyOne, import it, and connect it to the database at `uri`."""
    os.environ.update(
        FIFTYONE_DATABASE_URI=uri,
        FIFTYONE_DATABASE_ADMIN="false",  # or FiftyOne would migrate a user's own database to its version
        FIFTYONE_DO_NOT_TRACK="true",
        FIFTYONE_PLUGINS_DIR=str(Path(__file__).with_name("plugins")),
        FIFTYONE_PLUGINS_CACHE_ENABLED="true",
        FIFTYONE_APP_DEFAULT_QUERY_PERFORMANCE="false",  # it hides the range of a field without an index
        FIFTYONE_LOGGING_LEVEL="ERROR",
    )
    try:
        from fiftyone.core.odm import database  # FiftyOne reads its settings on import

        database.get_db_conn()
    except OSError as error:
        raise InputError(f"{error}; leave out --database-uri to have a private database") from error
    # That hook would wait for a database that has stopped, or clear other people's datasets from a shared one.
    atexit.unregister(database._delete_non_persistent_datasets_if_allowed)


def _keep_in_step(session: ReviewSession, mirrored: "Mirror", pictures: Pictures) -> None:
    """Until Ctrl-C, record the App's tags as decisions, and load other commands' imports and exclusions."""
    last_error = ""
    for turn in itertools.count():
        try:
            with session.lock:
                mirrored.sweep_tags()
                if turn % _SWEEPS_PER_RUN_CHECK == 0 and (excluded_ids := session.sync_with_run()) is not None:
                    mirrored.remove(excluded_ids)
                    pictures.erase_excluded()
        except RunRebuiltError:
            raise
        except (CurateError, OSError) as error:  # such as a mistake in a file that is being edited
            if str(error) != last_error:
                log.warning(last_error := str(error))
        time.sleep(_SWEEP_SECONDS)


def _listen(port: int) -> socket.socket:
    """Return a socket that listens on this port of 127.0.0.1."""
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InputError(f"port {port} is in use; choose another --port, or 0") from error
