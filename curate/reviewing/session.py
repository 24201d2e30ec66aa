"""Start MongoDB and the App on loopback, and record decisions until the reviewer stops."""

import contextlib
import importlib.util
import os
import shutil
import signal
import socket
import tempfile
import time
import webbrowser
from collections.abc import Iterator
from pathlib import Path

from curate.engine.deciding import REVIEW_CACHE, open_run
from curate.engine.funnel import warnings
from curate.errors import InputError
from curate.reviewing import mongo
from curate.reviewing.queue import load_queue
from curate.reviewing.settings import ReviewSettings
from curate.store import decisions
from curate.store.lock import locked
from curate.store.run import Run


def review(settings: ReviewSettings) -> None:
    run = open_run(settings.run)
    if settings.import_csv:
        print(f"Recorded {decisions.import_csv(run, settings.import_csv)} decisions.")
    else:
        with locked(run, ".review.lock"), _cache(run) as cache:
            _serve(run, settings, cache)
    info = open_run(settings.run).info()
    print(
        f"{info['funnel']['reviewed']:,} ears reviewed; {info['funnel']['kept']:,} kept.",
        *warnings(info),
        sep="\n",
    )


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
    port = _free_port(settings.port)
    queue = load_queue(run, settings.limit, settings.subject)
    uri = settings.database_uri or os.environ.get("FIFTYONE_DATABASE_URI")
    with contextlib.ExitStack() as stack:
        os.environ.update(
            FIFTYONE_DATABASE_URI=uri
            or stack.enter_context(mongo.server(Path(str(package.origin)).parent, cache)),
            FIFTYONE_DO_NOT_TRACK="true",
            FIFTYONE_PLUGINS_DIR=str(Path(__file__).with_name("plugins")),
            FIFTYONE_PLUGINS_CACHE_ENABLED="true",
            FIFTYONE_LOGGING_LEVEL="WARNING",
        )
        mongo.check(os.environ["FIFTYONE_DATABASE_URI"])
        import fiftyone as fo  # it reads its settings on import

        from curate.reviewing import dataset, recording

        samples = dataset.create(run, *queue, cache)
        stack.callback(samples.delete)
        config = fo.app_config.copy()
        config.default_query_performance = (
            False  # it would leave unindexed measurements without a filter's range
        )
        session = fo.launch_app(
            view=samples.load_saved_view(dataset.FIRST_VIEW),
            address="127.0.0.1",
            port=port,
            remote=True,
            config=config,
        )
        stack.callback(fo.close_app)
        print(
            f"{len(queue[0]):,} ears to review at http://127.0.0.1:{session.server_port} (Ctrl-C to stop)",
            flush=True,
        )
        if settings.browser:
            webbrowser.open(f"http://127.0.0.1:{port}")
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with contextlib.suppress(KeyboardInterrupt):
            while True:
                recording.sweep_tags(samples)
                time.sleep(0.25)
        recording.sweep_tags(samples)


def _free_port(port: int) -> int:
    """FiftyOne would take whatever answers on a busy port for its own server."""
    try:
        with socket.create_server(("127.0.0.1", port)) as probe:
            return probe.getsockname()[1]
    except OSError as error:
        raise InputError(f"port {port} is in use; choose another --port, or 0") from error
