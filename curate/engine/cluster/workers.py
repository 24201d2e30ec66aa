"""A build's workers, as the driver sees them. They start when there is first work for them."""

import contextlib
import pickle
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Self

from curate.engine.job import Job
from curate.engine.settings import BuildSettings
from curate.errors import CurateError
from curate.parallel import MapTasks

SCHEDULER_LOST = "the connection to the scheduler was lost; the same command continues from here"
_MIN_PHOTOS_TO_START = 10_000  # a smaller run's copies and identity take less time than starting workers for them
_TASKS_PER_THREAD = 2  # one at work and one waiting
_MAX_WORKER_DEATHS = 3  # on one task


class _Submitted(NamedTuple):
    call: bytes  # the function and its task, pickled, since Dask would search a table or a dataclass for futures
    future: Any


@contextlib.contextmanager
def _main_module_hidden() -> Iterator[None]:
    """Keep new processes from importing the user's script, which would run it again if it has no main guard.

    The workers need nothing from it. `multiprocessing` finds it by these two attributes.
    """
    script = vars(sys.modules["__main__"])
    hidden: dict[str, Any] = {name: script[name] for name in ("__file__", "__spec__") if name in script}
    script.update(dict.fromkeys(hidden))
    try:
        yield
    finally:
        script.update(hidden)


class Workers:
    """A Dask cluster that is started or joined on first use, and closed at the end of the `with` block."""

    def __init__(self, settings: BuildSettings, job: Job) -> None:
        self.settings, self.job = settings, job
        self.client: Any = None
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self._stack.close()

    def start(self, photos: int = 0) -> None:
        """Start workers that suit measuring this many photos, unless some are running. `job` then names the device."""
        if self.client is None:
            from curate.engine.cluster.connecting import connect

            self._stack.enter_context(_main_module_hidden())
            self.client, self.job = self._stack.enter_context(connect(self.settings, self.job, photos))

    @property
    def capacity(self) -> int:
        """How many tasks to keep submitted. Workers may join and leave."""
        return _TASKS_PER_THREAD * max(1, sum(self.client.nthreads().values()))

    def map_for(self, photos: int) -> MapTasks:
        """Return the quickest way to run the tasks that follow the measuring of a run of this size."""
        return self.map if self.client or photos >= _MIN_PHOTOS_TO_START else map

    def map(self, function: Callable[[Any], Any], tasks: Iterable[Any]) -> Iterator[Any]:
        """Apply `function` to each task on the workers, and yield the results in order."""
        submitted: deque[_Submitted] = deque()
        for task in tasks:
            self.start()
            submitted.append(self._submit(pickle.dumps((function, task), pickle.HIGHEST_PROTOCOL)))
            if len(submitted) > self.capacity:
                yield self._result(submitted.popleft())
        while submitted:
            yield self._result(submitted.popleft())

    def _submit(self, call: bytes) -> _Submitted:
        from curate.engine.worker_side.tasks import run_pickled

        return _Submitted(call, self.client.submit(run_pickled, call, pure=False))

    def _result(self, submitted: _Submitted) -> Any:
        """Wait for a task's result. The task is submitted again if its worker dies."""
        from concurrent.futures import CancelledError

        from distributed import KilledWorker

        for _ in range(_MAX_WORKER_DEATHS):
            try:
                return pickle.loads(submitted.future.result())
            except CancelledError as error:
                raise CurateError(SCHEDULER_LOST) from error
            except KilledWorker:
                submitted = self._submit(submitted.call)
        raise CurateError("workers keep dying, perhaps for lack of memory; the same command continues from here")
