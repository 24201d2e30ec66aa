import contextlib
import re
import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.kit import need, started, wait_for


@pytest.fixture(scope="session")
def reviewing():
    """Return a context manager that starts a review and yields its process and address."""
    need(shutil.which("mongod"), "mongod is not on PATH")

    @contextlib.contextmanager
    def start(run, *options, port=0):
        log = run.with_suffix(".log")
        with (
            log.open("w") as output,
            started("curate.review", run, "--no-browser", "--port", port, *options, stdout=output) as review,
        ):
            wait_for(lambda: " to review at " in log.read_text() or review.poll() is not None)
            assert review.poll() is None, log.read_text()
            yield review, re.search(r"review at (\S+)", log.read_text())[1]

    return start


@pytest.fixture(scope="module")
def browser():
    """Yield a browser that draws on the CPU directly, which costs less than an emulated GPU."""
    need(shutil.which("chromium"), "chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
