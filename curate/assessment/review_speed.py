"""Time a review in a real browser."""

import importlib.util
import itertools
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from curate.errors import CurateError, InputError

_KEY_PRESSES = 150
_LOOK_MS = 300  # at each ear, before the next key
# Notes the time from each key to the frame after the one in which the next ear's pictures are laid out, and likewise to
# the one in which the bar says that the decision is saved.
_STOPWATCH = """
window.waits = { to_next_ear: [], to_disk: [] };
addEventListener("keydown", ({ timeStamp }) => {
    const shown = () => document.querySelector(".ec-one[data-ready=true]");
    const before = shown().dataset.ear;
    const hasPictures = () => [...shown().querySelectorAll(":scope > .ec-picture img")].every((img) => img.complete);
    const isNext = () => shown() && shown().dataset.ear !== before && hasPictures();
    const isSaved = () => document.querySelector(".ec-bar [role=status]").textContent.startsWith("Saved");
    const note = (times) => requestAnimationFrame(() => times.push(performance.now() - timeStamp));
    const time = (isDone, times) => requestAnimationFrame(() => (isDone() ? note(times) : time(isDone, times)));
    time(isNext, waits.to_next_ear);
    time(isSaved, waits.to_disk);
}, true);
"""


class Waits(NamedTuple):
    """The milliseconds from each key press until the next ear is on screen, and until the decision is on disk."""

    to_next_ear: list[float]
    to_disk: list[float]


def check_can_run() -> None:
    if not (importlib.util.find_spec("playwright") and shutil.which("chromium")):
        raise InputError('this benchmark needs chromium on PATH, and pip install ".[test]"')


def time_keys(run: Path) -> Waits:
    """Return the waits after each key press, in a review with the default options."""
    command = [sys.executable, "-m", "curate.review", str(run), "--no-browser", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as review:
        try:
            line = ""
            for line in review.stdout or ():
                if address := re.search(r"to review at (\S+)", line):
                    return _press_keys(address[1])
            raise CurateError(f"the review did not start: {line.strip()}")
        finally:
            review.send_signal(signal.SIGTERM)
            review.communicate()


def _press_keys(address: str) -> Waits:
    """Press keys in the review at `address`, and return the waits after each one."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.add_init_script(_STOPWATCH)
        page.goto(address)
        page.wait_for_selector(".ec-one[data-ready=true]")
        for count, key in enumerate(itertools.islice(itertools.cycle("kxlr"), _KEY_PRESSES), 1):
            page.wait_for_timeout(_LOOK_MS)
            page.keyboard.press(key)
            page.wait_for_function(f"waits.to_next_ear.length === {count} && waits.to_disk.length === {count}")
        return Waits(**page.evaluate("waits"))
