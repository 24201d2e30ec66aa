"""The benchmarks. Each step is a process of its own, timed from outside."""

import contextlib
import json
import logging
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from curate.assessment import review_speed
from curate.assessment.settings import BenchmarkSettings
from curate.errors import CurateError, InputError
from curate.sources.labelled import photo_paths

log = logging.getLogger(__name__)

_FIND_PHOTOS = 200


@dataclass(frozen=True)
class Cost:
    seconds: float
    total: float  # peak GB of all the processes together
    largest: float  # peak GB of one

    def __str__(self) -> str:
        return f"{self.seconds:7.1f} s  {self.total:5.2f} GB in all, {self.largest:5.2f} GB in the largest process"


def timed(*arguments: object, until: str | None = None) -> Cost:
    """Run Python with these arguments to its end, or until it prints `until`."""
    with tempfile.NamedTemporaryFile() as log:
        start, total, largest = time.perf_counter(), 0, 0
        process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=log, stderr=log)
        while process.poll() is None and not (until and until in Path(log.name).read_text()):
            with contextlib.suppress(psutil.Error):
                sizes = [each.memory_info().rss for each in (process, *process.children(recursive=True))]
                total, largest = max(total, sum(sizes)), max(largest, *sizes)
            with contextlib.suppress(psutil.TimeoutExpired):
                process.wait(0.5)  # looking more often takes a core's time from what is being timed
        cost = Cost(time.perf_counter() - start, total / 1e9, largest / 1e9)
        if process.poll() is None:
            process.terminate()  # a job in the background ignores Ctrl-C
        if process.wait():
            raise CurateError(f"a timed step failed: {Path(log.name).read_text()[-400:]}")
    return cost


def benchmark(settings: BenchmarkSettings) -> None:
    log.info(f"{psutil.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB")
    with tempfile.TemporaryDirectory(prefix="curate-benchmark-") as scratch:
        {
            "build": _beside_reference,
            "workers": _workers,
            "photos": _photos,
            "table": _table,
            "pairs": _pairs,
            "find": _find,
            "review": _review,
        }[settings.kind](settings, Path(scratch))


def _build(settings: BenchmarkSettings, label: str, root: Path, out: Path, *options: object) -> tuple[Cost, float]:
    cost = timed("-m", "curate.build", "--root", root, "--out", out, "--device", settings.device, *options)
    photos = json.loads((out / "run.json").read_bytes())["funnel"]["photos"]
    log.info(f"{label:<28}{cost}; {photos:,} photos, {photos / cost.seconds:.1f} photos/s")
    return cost, photos / cost.seconds


def _beside_reference(settings: BenchmarkSettings, scratch: Path) -> None:
    if subprocess.run([settings.reference_python, "-c", "import detectron2"], capture_output=True).returncode:
        raise InputError(
            "the reference needs detectron2; make environment.yml's environment, and give its --reference-python"
        )
    _, rate = _build(settings, "whole build", settings.root, scratch / "run")
    info = json.loads((scratch / "run" / "run.json").read_bytes())
    stages = info["last_build"]["worker_seconds"] | {"tables and report": info["last_build"]["driver_seconds"]}
    for stage, seconds in stages.items():
        log.info(f"  {stage:<26}{1000 * seconds / info['funnel']['photos']:7.2f} ms a photo")
    paths = photo_paths(settings.root)
    for short_side, count in ((800, settings.reference_photos), (256, 5 * settings.reference_photos)):
        sample = paths[:: max(1, len(paths) // count)][:count]
        command = [
            settings.reference_python,
            "-P",
            Path(__file__).with_name("reference.py"),
            short_side,
            settings.device,
            *sample,
        ]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
        if done.returncode:
            raise CurateError(f"the reference failed: {done.stderr[-400:]}")
        reference = float(done.stdout.split()[-1])
        log.info(
            f"detectron2 R101 at {short_side}: {reference:.3f} photos/s on {len(sample)} photos; "
            f"the build is {rate / reference:.0f}× that"
        )


def _workers(settings: BenchmarkSettings, scratch: Path) -> None:
    _, alone = _build(settings, "one worker", settings.root, scratch / "one", "--workers", 1)
    _, together = _build(settings, "all workers", settings.root, scratch / "all")
    log.info(f"speed-up: {together / alone:.2f}×")


def _photos(settings: BenchmarkSettings, scratch: Path) -> None:
    (scratch / "photos").mkdir()
    for subject in {path.parent for path in photo_paths(settings.root)}:
        for copy in range(10):
            (scratch / "photos" / f"{subject.name}-{copy}").symlink_to(subject.resolve())
    once, _ = _build(settings, "the photos", settings.root, scratch / "once")
    tenfold, _ = _build(settings, "ten times the photos", scratch / "photos", scratch / "tenfold")
    log.info(f"time: {tenfold.seconds / once.seconds:.2f}×; memory: {tenfold.total / once.total:.2f}×")


def _table(settings: BenchmarkSettings, scratch: Path) -> None:
    real, run = scratch / "real", scratch / "run"
    module = "import sys; from curate.assessment.big_table import *; "

    def step(function: str) -> tuple[object, ...]:
        return "-c", f"{module}{function}(Run(sys.argv[1]))", run

    def report(label: str, *arguments: object, until: str | None = None) -> None:
        log.info(f"{label:<28}{timed(*arguments, until=until)}")

    _build(settings, "the real run", settings.root, real)
    generate = module + "generate(Run(sys.argv[1]), Run(sys.argv[2]), int(sys.argv[3]))"
    timed("-c", generate, real, run, settings.table_photos)
    decide = ("-m", "curate.build", "--out", run, "--filter-only", "--min-train-ears", 200)
    report("finding copies", *step("find_copies"))
    report("finding copies by ears", *step("find_copies_by_ears"))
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
    import cv2

    from curate.inference.finding import find_ears

    cv2.setNumThreads(1)
    first, *others = photo_paths(settings.root)[: _FIND_PHOTOS + 1]
    find_ears(first, device=settings.device)
    milliseconds = []
    for path in others:
        start = time.perf_counter()
        find_ears(path, device=settings.device)
        milliseconds.append(1000 * (time.perf_counter() - start))
    log.info(
        f"find_ears on {len(others)} photos: median {np.median(milliseconds):.0f} ms, most {max(milliseconds):.0f} ms"
    )


def _review(settings: BenchmarkSettings, scratch: Path) -> None:
    review_speed.check_can_run()
    _build(settings, "the run", settings.root, scratch / "run")
    milliseconds = review_speed.key_to_next_ear(scratch / "run")
    median, most = np.percentile(milliseconds, [50, 95])
    log.info(f"from a key to the next ear, over {len(milliseconds)}: median {median:.0f} ms, 95% under {most:.0f} ms")


def _pairs(settings: BenchmarkSettings, scratch: Path) -> None:
    log.info(
        f"{'28,412 ears of 164 subjects':<28}{timed('-c', f'import {__name__}; {__name__}.score_generated_pairs()')}"
    )


def score_generated_pairs() -> None:
    from curate.evaluation.pairs import score_pairs

    rng = np.random.default_rng(0)
    subjects = np.arange(28_412) % 164
    embeddings = (
        rng.standard_normal((len(subjects), 512), np.float32)
        + 0.3 * rng.standard_normal((164, 512), np.float32)[subjects]
    )
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    score_pairs(embeddings, subjects, rng.random(len(subjects)) < 0.5)
