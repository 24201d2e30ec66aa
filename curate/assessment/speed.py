"""The benchmarks. Each step is a process of its own, timed from outside."""

import contextlib
import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import psutil

from curate.assessment import review_speed
from curate.assessment.settings import BenchmarkSettings
from curate.errors import CurateError, InputError
from curate.files.text import counted
from curate.runs import shards
from curate.runs.run import IMAGES, Run
from curate.sources.labelled import photo_paths

log = logging.getLogger(__name__)

_PHOTOS_FOR_FIND_EARS = 200
_COPIES_ON_GPU = 24  # so that the workers have started well before half of the photos are done
_POLL_SECONDS = 0.5  # looking more often takes a core's time from what is being timed
_ERROR_TAIL_CHARACTERS = 400
_EARVN_EARS = 28_412
_EARVN_SUBJECTS = 164
_EMBEDDING_LENGTH = 512
_SUBJECT_SIGNAL = 0.3  # in a generated embedding, relative to the noise


@dataclass(frozen=True)
class Cost:
    """The time and the peak memory of a step."""

    seconds: float
    total: float  # peak GB of all the processes together
    largest: float  # peak GB of one

    def __str__(self) -> str:
        return f"{self.seconds:7.1f} s  {self.total:5.2f} GB in all, {self.largest:5.2f} GB in the largest process"


class _TimedBuild(NamedTuple):
    cost: Cost
    photos_per_second: float


def timed(*arguments: object, until: str | None = None) -> Cost:
    """Run Python with these arguments to its end, or until it prints `until`, and return its time and memory."""
    with tempfile.NamedTemporaryFile() as log:
        start, total, largest = time.perf_counter(), 0, 0
        process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=log, stderr=log)
        while process.poll() is None and not (until and until in Path(log.name).read_text()):
            with contextlib.suppress(psutil.Error):
                sizes = [each.memory_info().rss for each in (process, *process.children(recursive=True))]
                total, largest = max(total, sum(sizes)), max(largest, *sizes)
            with contextlib.suppress(psutil.TimeoutExpired):
                process.wait(_POLL_SECONDS)
        cost = Cost(time.perf_counter() - start, total / 1e9, largest / 1e9)
        if process.poll() is None:
            process.terminate()  # a job in the background ignores Ctrl-C
        if process.wait():
            raise CurateError(f"a timed step failed: {Path(log.name).read_text()[-_ERROR_TAIL_CHARACTERS:]}")
    return cost


def benchmark(settings: BenchmarkSettings) -> None:
    """Run the chosen benchmark in a temporary folder, and log its timings."""
    log.info(f"{counted(psutil.cpu_count() or 1, 'core')}, {psutil.virtual_memory().total / 2**30:.0f} GiB")
    with tempfile.TemporaryDirectory(prefix="curate-benchmark-") as scratch:
        {
            "build": _whole_build,
            "workers": _workers,
            "photos": _photos,
            "table": _table,
            "pairs": _pairs,
            "find": _find,
            "review": _review,
        }[settings.kind](settings, Path(scratch))


def _build(settings: BenchmarkSettings, label: str, root: Path, out: Path, *options: object) -> _TimedBuild:
    """Time one build, and log the result under `label`."""
    workers = ("--workers", settings.workers) if settings.workers else ()
    cost = timed("-m", "curate.build", "--root", root, "--out", out, "--device", settings.device, *workers, *options)
    photos = json.loads((out / "run.json").read_bytes())["funnel"]["photos"]
    log.info(f"{label:<28}{cost}; {counted(photos, 'photo')}, {photos / cost.seconds:.1f} photos/s")
    return _TimedBuild(cost, photos / cost.seconds)


def _whole_build(settings: BenchmarkSettings, scratch: Path) -> None:
    """Time a build and each of its stages, and the reference detector if detectron2 is installed."""
    has_reference = not subprocess.run(
        [settings.reference_python or sys.executable, "-c", "import detectron2"], capture_output=True
    ).returncode
    if settings.reference_python and not has_reference:
        raise InputError(f"{settings.reference_python} has no detectron2; make environment.yml's environment")
    copies = settings.copies or (_COPIES_ON_GPU if settings.device == "cuda" else 1)
    root = _linked(settings.root, scratch / "photos", copies) if copies > 1 else settings.root
    _, rate = _build(settings, "whole build", root, scratch / "run")
    if steady_rate := _steady_rate(Run(scratch / "run")):
        log.info(f"measuring, over the second half of the shards: {steady_rate:.1f} photos/s")
    info = json.loads((scratch / "run" / "run.json").read_bytes())
    stages = info["last_build"]["worker_seconds"] | {"tables and report": info["last_build"]["driver_seconds"]}
    for stage, seconds in stages.items():
        log.info(f"  {stage:<26}{1000 * seconds / info['funnel']['photos']:7.2f} ms a photo")
    if has_reference:
        _compare_with_reference(settings, rate)


def _steady_rate(run: Run) -> float | None:
    """Return the photos a second once the workers have started, from the times at which the shards were written."""
    photos = run.frame(IMAGES, ["shard"]).shard.value_counts()
    written = pd.Series({name: os.stat(run.join(shards.path_of(name))).st_mtime for name in photos.index})
    later = written[written > written.median()]
    return float(photos[later.index].sum() / (later.max() - written.median())) if len(later) > 1 else None


def _linked(root: Path, out: Path, copies: int) -> Path:
    """Return a folder with this many links to each subject of `root`."""
    out.mkdir()
    for subject in {path.parent for path in photo_paths(root)}:
        for copy in range(copies):
            (out / f"{subject.name}-{copy}").symlink_to(subject.resolve())
    return out


def _compare_with_reference(settings: BenchmarkSettings, rate: float) -> None:
    """Time the paper's detector at two input sizes, and log how much faster the build's `rate` is."""
    paths = photo_paths(settings.root)
    for short_side, count in ((800, settings.reference_photos), (256, 5 * settings.reference_photos)):
        sample = paths[:: max(1, len(paths) // count)][:count]
        command = [
            settings.reference_python or sys.executable,
            "-P",
            Path(__file__).with_name("reference.py"),
            short_side,
            settings.device,
            *sample,
        ]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
        if done.returncode:
            raise CurateError(f"the reference failed: {done.stderr[-_ERROR_TAIL_CHARACTERS:]}")
        reference = float(done.stdout.split()[-1])
        log.info(
            f"detectron2 R101 at {short_side}: {reference:.3f} photos/s on {counted(len(sample), 'photo')}; "
            f"the build is {rate / reference:.0f}× that"
        )


def _workers(settings: BenchmarkSettings, scratch: Path) -> None:
    """Time a build with one worker and with all of them."""
    _, alone = _build(settings, "one worker", settings.root, scratch / "one", "--workers", 1)
    _, together = _build(settings, "all workers", settings.root, scratch / "all")
    log.info(f"speed-up: {together / alone:.2f}×")


def _photos(settings: BenchmarkSettings, scratch: Path) -> None:
    """Time a build of the photos, and one of ten times as many."""
    once, _ = _build(settings, "the photos", settings.root, scratch / "once")
    tenfold, _ = _build(
        settings, "ten times the photos", _linked(settings.root, scratch / "photos", 10), scratch / "tenfold"
    )
    log.info(f"time: {tenfold.seconds / once.seconds:.2f}×; memory: {tenfold.total / once.total:.2f}×")


def _table(settings: BenchmarkSettings, scratch: Path) -> None:
    """Time each step that works on the whole set, on a generated run of `settings.table_photos` photos."""
    real, run = scratch / "real", scratch / "run"
    module = "import sys; from curate.assessment.big_table import *; "
    workers = ("--workers", settings.workers) if settings.workers else ()

    def step(function: str, *more: object) -> tuple[object, ...]:
        return "-c", f"{module}{function}(Run(sys.argv[1]), *{more!r})", run

    def report(label: str, *arguments: object, until: str | None = None) -> None:
        log.info(f"{label:<28}{timed(*arguments, until=until)}")

    _build(settings, "the real run", settings.root, real)
    generate = module + "generate(Run(sys.argv[1]), Run(sys.argv[2]), int(sys.argv[3]))"
    timed("-c", generate, real, run, settings.table_photos)
    decide = ("-m", "curate.build", "--out", run, "--filter-only", "--min-train-ears", 200, *workers)
    report("finding copies", *step("find_copies", settings.workers))
    report("finding copies by ears", *step("find_copies_by_ears", settings.workers))
    report("identity, verdicts, report", *decide)
    report("changing a threshold", *decide, "--min-ear-score", 0.85)
    funnel = json.loads((run / "run.json").read_bytes())["funnel"]
    log.info(", ".join(f"{funnel[name]:,} {name}" for name in ("photos", "ears", "kept", "selected")))
    try:
        for label, folder in (("opening a review", run), ("the same on the real run", real)):
            report(label, "-m", "curate.review", folder, "--no-browser", "--port", 0, until="ears to review")
    except CurateError as error:  # as without MongoDB, which the other steps do not need
        log.warning(error)

    timed(*step("give_own_ids"))
    report("a release", "-m", "curate.export", run, "--out", scratch / "1")
    timed(*step("reject_some"))
    report("the next release, --since", "-m", "curate.export", run, "--since", scratch / "1", "--out", scratch / "2")


def _find(settings: BenchmarkSettings, scratch: Path) -> None:
    """Time `find_ears` on single photos, after its first call."""
    import cv2

    from curate.cleaning.finding import find_ears

    cv2.setNumThreads(1)
    first, *others = photo_paths(settings.root)[: _PHOTOS_FOR_FIND_EARS + 1]
    find_ears(first, device=settings.device)
    milliseconds = []
    for path in others:
        start = time.perf_counter()
        find_ears(path, device=settings.device)
        milliseconds.append(1000 * (time.perf_counter() - start))
    log.info(
        f"find_ears on {counted(len(others), 'photo')}: "
        f"median {np.median(milliseconds):.0f} ms, most {max(milliseconds):.0f} ms"
    )


def _review(settings: BenchmarkSettings, scratch: Path) -> None:
    """Time a review, from each key press to the next ear."""
    review_speed.check_can_run()
    _build(settings, "the run", settings.root, scratch / "run")
    waits = review_speed.time_keys(scratch / "run")
    for end, milliseconds in (("the next ear", waits.to_next_ear), ("the disk", waits.to_disk)):
        median, most = np.percentile(milliseconds, [50, 95])
        log.info(f"from a key to {end}, over {len(milliseconds)}: median {median:.0f} ms, 95% under {most:.0f} ms")


def _pairs(settings: BenchmarkSettings, scratch: Path) -> None:
    """Time the scoring of as many pairs as EarVN has."""
    label = f"{_EARVN_EARS:,} ears of {_EARVN_SUBJECTS} subjects"
    cost = timed("-c", f"import {__name__}; {__name__}.score_generated_pairs()")
    log.info(f"{label:<28}{cost}")


def score_generated_pairs() -> None:
    """Score every pair of random embeddings, for as many ears and subjects as EarVN has."""
    from curate.evaluation.scoring.pairs import score_pairs

    rng = np.random.default_rng(0)
    subjects = np.arange(_EARVN_EARS) % _EARVN_SUBJECTS
    noise = rng.standard_normal((_EARVN_EARS, _EMBEDDING_LENGTH), np.float32)
    centres = rng.standard_normal((_EARVN_SUBJECTS, _EMBEDDING_LENGTH), np.float32)
    embeddings = noise + _SUBJECT_SIGNAL * centres[subjects]
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    score_pairs(embeddings, subjects, rng.random(len(subjects)) < 0.5)
