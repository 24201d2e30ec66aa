"""Measure photos in a child process, to find the one that keeps killing a worker.

Dask's workers are daemons and cannot use multiprocessing, so this is a plain child behind a pipe.
"""

import contextlib
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator

from curate.engine.job import Job
from curate.engine.worker_side.files import measure_files
from curate.engine.worker_side.loaded_models import models_for
from curate.files.video import is_video
from curate.inference.measure import MeasuredPhoto, Measurer, content_hash
from curate.sources.photos import PhotoFile

_MAX_ATTEMPTS = 2  # a child may be killed once through no fault of the photo


def measure_apart(job: Job, files: Iterator[tuple[PhotoFile, bytes]]) -> Iterator[MeasuredPhoto]:
    """Yield each photo's measurements from a child process. A photo that keeps killing it gets the status "crashed"."""
    child = None
    try:
        for file, data in files:
            photos = [MeasuredPhoto(file, "crashed", None if is_video(file.path) else content_hash(data))]
            for _ in range(_MAX_ATTEMPTS):
                child = child or subprocess.Popen(
                    [sys.executable, "-m", __name__], stdin=subprocess.PIPE, stdout=subprocess.PIPE
                )
                assert child.stdin and child.stdout
                try:
                    pickle.dump((job, file, data), child.stdin)
                    child.stdin.flush()
                    photos = pickle.load(child.stdout)
                    break
                except (EOFError, BrokenPipeError, pickle.UnpicklingError):
                    if child.wait() == 1:  # a Python error is a fault of the program, not of the photo
                        raise RuntimeError(f"measuring {file.path} failed; see the worker's log") from None
                    child = None
            yield from photos
    finally:
        if child:
            child.kill()
            child.wait()


def _serve() -> None:
    """Measure each photo that arrives on standard input, and pickle the result to standard output."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not land among the answers
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        while True:
            job, file, data = pickle.load(sys.stdin.buffer)
            pickle.dump(list(measure_files(job, Measurer(models_for(job)), [(file, data)])), answers)
            answers.flush()


if __name__ == "__main__":
    _serve()
