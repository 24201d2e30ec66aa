"""Show how far a long step has got: as a live bar on a terminal, and otherwise as a line now and then."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Self, TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from curate.command import PROGRESS_LOG, shows_progress_bars
from curate.files.text import counted

Batch = TypeVar("Batch")
_SECONDS_BETWEEN_LINES = 10
log = logging.getLogger(PROGRESS_LOG)


class ProgressBar:
    """A bar with a text beside it. Use it in a `with` block."""

    def __init__(self, total: int | None, stays: bool = True) -> None:
        """Prepare the bar. If it `stays`, its last state is left on the terminal or written to the log."""
        self.began = self._logged = time.monotonic()
        self._stays = stays
        console = Console(stderr=True)
        self._bar = Progress(
            BarColumn(),
            TextColumn("{task.description}", markup=False),
            console=console,
            transient=not stays,
            disable=not (console.is_terminal and shows_progress_bars()),
        )
        self._task = self._bar.add_task("starting", total=total)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *failure: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def show(self, done: int, total: int, text: str, is_last: bool = False) -> None:
        self._bar.update(self._task, completed=done, total=total, description=text)
        is_due = time.monotonic() - self._logged > _SECONDS_BETWEEN_LINES or (is_last and self._stays)
        if self._bar.disable and is_due:
            log.info(text)
            self._logged = time.monotonic()

    def speed(self, done: int, left: int, unit: str) -> str:
        """Return the rate at which `done` things were done, and the time that those `left` will take."""
        rate = done / (time.monotonic() - self.began)
        minutes, seconds = divmod(round(max(0, left) / rate), 60)
        return f"{rate:.1f} {unit}s/s, {minutes // 60}:{minutes % 60:02}:{seconds:02} left"


def with_progress(
    batches: Iterable[Batch], step: str, total: int, unit: str, size: Callable[[Batch], int] = lambda _: 1
) -> Iterator[Batch]:
    """Yield the batches, and show how many of `total` units the caller has worked through."""
    with ProgressBar(total, stays=False) as bar:
        done = 0
        bar.show(done, total, f"{step}: {counted(total, unit)}")
        for batch in batches:
            yield batch
            done += size(batch)
            bar.show(done, total, f"{step}: {done:,} of {counted(total, unit)}, {bar.speed(done, total - done, unit)}")
