"""Start or join a Dask cluster, and check its workers."""

import contextlib
import importlib
import logging
import tempfile
from collections.abc import Iterator
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client, Nanny, Scheduler, SpecCluster
from distributed.system import MEMORY_LIMIT

from curate.engine import worker
from curate.engine.job import Job
from curate.engine.settings import BuildSettings
from curate.engine.slurm import slurm_cluster
from curate.errors import InputError
from curate.nets.devices import gpu_names
from curate.version import __version__

log = logging.getLogger(__name__)

_LOOPBACK = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
_WORKER_MEMORY = 2**30  # leaves room for the largest photo allowed
_CONFIG = {
    "distributed.scheduler.allowed-failures": 0,  # the driver retries, and looks for the cause
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    # Dask's own threshold hands every array's pages back to the system, and faults them in again for the next.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 64 * 2**20,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 16 * 2**20,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.gil.enabled": False,
}


@contextlib.contextmanager
def connect(settings: BuildSettings, job: Job) -> Iterator[Client]:
    with contextlib.ExitStack() as stack:
        if settings.scheduler:
            try:
                client = stack.enter_context(Client(settings.scheduler, timeout=15, set_as_default=False))
            except (OSError, ValueError) as error:
                raise InputError(f"no Dask scheduler answers at {settings.scheduler}: {error}") from error
        else:
            cluster = slurm_cluster(settings.slurm) if settings.slurm else _local(settings, stack)
            client = stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))
        if settings.scheduler or settings.slurm:
            if not client.nthreads():
                log.warning("waiting for a worker to join")
                client.wait_for_workers(1)
            _check(client, job)
        yield client


def local_workers(settings: BuildSettings, gpus: list[str]) -> list[dict[str, Any]]:
    """One single-threaded worker to a core; or one to a GPU, with threads that decode while it computes."""
    count = settings.workers or len(gpus) or max(1, min(CPU_COUNT, MEMORY_LIMIT // _WORKER_MEMORY))
    if not gpus:
        return [{"nthreads": 1}] * count
    threads = max(2, min(8, CPU_COUNT // count))
    return [{"nthreads": threads, "env": {"CUDA_VISIBLE_DEVICES": gpus[index % len(gpus)]}} for index in range(count)]


def _local(settings: BuildSettings, stack: contextlib.ExitStack) -> SpecCluster:
    scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="curate-", ignore_cleanup_errors=True))
    stack.enter_context(dask.config.set(_CONFIG | {"temporary-directory": scratch}))
    shared = _LOOPBACK | {
        "memory_limit": 0,
        "silence_logs": logging.CRITICAL,
        "preload": ["curate.engine.on_worker_start"],
    }
    specs = local_workers(settings, [] if settings.device == "cpu" else gpu_names())
    return SpecCluster(
        {index: {"cls": Nanny, "options": shared | spec} for index, spec in enumerate(specs)},
        {"cls": Scheduler, "options": _LOOPBACK | {"port": 0}},
        silence_logs=logging.CRITICAL,
    )


def _check(client: Client, job: Job) -> None:
    def version() -> object:  # a local function travels by value, so it runs under any version, or none
        try:
            return importlib.import_module("curate").__version__
        except ImportError:
            return None

    found = {
        address: f"has earcurate {other}, not {__version__}" if other else "does not have earcurate"
        for address, other in client.run(version).items()
        if other != __version__
    }
    found = found or {address: cause for address, cause in client.run(worker.problem, job).items() if cause}
    if found:
        address, cause = next(iter(found.items()))
        raise InputError(
            f"worker {address} {cause}" + (f"; {len(found) - 1} more cannot start" if len(found) > 1 else "")
        )
