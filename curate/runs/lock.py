"""One writer per run. A dead writer's lock never blocks."""

import contextlib
import json
import os
import socket
import threading
import time
from collections.abc import Iterator

import psutil
from filelock import FileLock, Timeout

from curate.errors import InputError
from curate.runs.run import Run

LEASE_SECONDS = 60


@contextlib.contextmanager
def locked(run: Run, name: str = ".lock", wait: float = 0, busy: str = "wait for it to end") -> Iterator[None]:
    """`busy` ends the message for when another process holds the lock."""
    refusal = InputError(f"another process is writing to {run}; {busy}")
    if run.is_local:
        lock = FileLock(run.join(name))  # the system releases it when its holder dies
        try:
            lock.acquire(timeout=wait)
        except Timeout as error:
            raise refusal from error
        with contextlib.ExitStack() as stack:
            stack.callback(lock.release)
            yield
        return
    deadline = time.monotonic() + wait
    while _leased(run, name):
        if time.monotonic() >= deadline:
            raise refusal
        time.sleep(0.5)
    with _lease(run, name, refusal):
        yield


def _leased(run: Run, name: str) -> bool:
    """An object store has no locks, so the holder keeps renewing a lease."""
    try:
        lease = json.loads(run.read(name))
    except FileNotFoundError:
        return False
    if time.time() < lease["until"] and (lease["host"] != socket.gethostname() or psutil.pid_exists(lease["pid"])):
        return True
    run.fs.rm_file(run.join(name))
    return False


@contextlib.contextmanager
def _lease(run: Run, name: str, busy: Exception) -> Iterator[None]:
    def renew(mode: str = "overwrite") -> None:
        lease = {"host": socket.gethostname(), "pid": os.getpid(), "until": time.time() + LEASE_SECONDS}
        run.fs.pipe_file(run.join(name), json.dumps(lease).encode(), mode=mode)

    def keep_renewing() -> None:
        while not done.wait(LEASE_SECONDS / 4):
            with contextlib.suppress(OSError):
                renew()

    try:
        renew("create")
    except FileExistsError as error:
        raise busy from error
    done = threading.Event()
    thread = threading.Thread(target=keep_renewing, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        run.fs.rm_file(run.join(name))
