"""A build from start to end: check the input, measure what is new, gather, decide."""

import hashlib
import itertools
import time
import uuid
from collections.abc import Iterator
from importlib import metadata
from typing import Any

from curate import __version__
from curate.engine import deciding, measuring, tables
from curate.engine.devices import gpu_count
from curate.engine.job import KINDS, Job, cut_shards, model_digest
from curate.engine.progress import BuildProgress
from curate.engine.settings import BuildSettings
from curate.errors import CurateError, InputError
from curate.nets import detectron
from curate.sources import vggface2_tables
from curate.sources.location import Location
from curate.sources.photos import PhotoFile, Source
from curate.sources.pixels import is_litter
from curate.sources.release import Release
from curate.store import exclusions, shards
from curate.store.lock import locked
from curate.store.run import INFO, Run
from curate.store.schema import FORMAT_VERSION

_PACKAGES = ("numpy", "pillow", "onnxruntime", "torch", "pyarrow", "distributed")


def build(settings: BuildSettings) -> dict[str, Any]:
    """Make or update the run at `settings.out`, and return its `run.json`."""
    run = Run(settings.out_url)
    to_exclude = exclusions.read_files(settings.exclude)
    if settings.filter_only:
        run.info()
        with locked(run):
            info = run.info()
            if info["state"] == "measuring":
                raise InputError(f"the build of {run} is not finished; run it without --filter-only")
            exclusions.add(run, to_exclude)
            return deciding.decide(run, info | {"rules": settings.rules.model_dump()})

    source = Source(settings.source, settings.root_url)
    release = Release(settings.annotations) if settings.annotations else None
    total = len(release) if release else source.count()
    total = min(total, settings.limit) if total and settings.limit else total or settings.limit
    files = _photos(source, release, settings.limit)
    models = tuple(
        str(path.resolve()) if path else None
        for path in (settings.detector, settings.ear_classifier, settings.side, settings.aligner)
    )
    digests = tuple(map(model_digest, models, KINDS))
    _check_options(settings)
    _check_out(run, settings, source)
    run.fs.makedirs(run.path, exist_ok=True)
    with locked(run):
        earlier = run.info() if run.exists(INFO) else {"id": uuid.uuid4().hex, "exclusions": [], "erased_shards": []}
        info = _start(run, earlier, settings, source, dict(zip(KINDS, digests, strict=True)))
        exclusions.add(run, to_exclude)
        if set(info["exclusions"]) - set(exclusions.read(run)):  # their crops have to be made again
            for name in info["erased_shards"]:
                shards.remove(run, name)
            info |= {"exclusions": [], "erased_shards": []}
        root = source.root.url if source.root and not source.is_archive else None
        sizes = () if release else settings.search_sizes
        job = Job(__version__, run.url, info["id"], root, models, digests, sizes, settings.device, settings.runtime)
        with BuildProgress(source, total) as progress:
            outcome = measuring.measure(run, job, settings, cut_shards(files, job), progress.advance)
        started = time.perf_counter()
        tables.gather(run, outcome.names, source.metadata)
        if not settings.limit:  # a trial on a few photos must not cost a run its other shards
            deciding.remove_unused_shards(run, outcome.names)
        seconds = {stage: round(spent, 2) for stage, spent in outcome.seconds.items()}
        info |= {"last_build": {"photos_measured": outcome.measured, "worker_seconds": seconds}}
        info = deciding.decide(run, info)
        measuring.remember_checked(run, outcome.names)
        info["last_build"]["driver_seconds"] = round(time.perf_counter() - started, 2)
        run.write_info(info)
    if release is not None and not settings.limit:
        _check_rebuilt(release, info)
    return info


def _photos(source: Source, release: Release | None, limit: int | None) -> Iterator[PhotoFile]:
    """The photos to measure. Faults that show at once are raised here, before anything is written."""
    files = itertools.islice(release.attach(source) if release else source, limit)
    first = next(files, None)
    if first is None and release:
        raise InputError(
            f"none of the release's photos, such as {release.missing()[0]}, is in {source.root}; {_WHY_MISSING}"
        )
    if first is None:
        raise InputError(f"no photos in {source.root}; it should hold a folder of photos per person")
    if "identity_meta.csv" in source.metadata:
        vggface2_tables.read_identities(source.metadata["identity_meta.csv"])
    return itertools.chain([first], files)


def _check_options(settings: BuildSettings) -> None:
    if not all(96 <= size <= 2048 for size in settings.search_sizes):
        raise InputError("--search-size must be from 96 to 2048")
    if settings.scheduler or settings.slurm:
        return
    if detectron.is_detectron2(settings.detector):
        detectron.require()
    if settings.device == "cuda" and not gpu_count():
        raise InputError("PyTorch sees no CUDA device; use --device cpu")


def _check_out(run: Run, settings: BuildSettings, source: Source) -> None:
    """Only an empty folder, or a run of the same photos, may be written to."""
    if not run.exists(INFO):
        if run.exists() and (not run.fs.isdir(run.path) or not all(map(is_litter, run.names()))):
            raise InputError(f"{run} holds something that is not a run; choose another --out")
        return
    try:
        info = run.info()
    except InputError as error:
        raise InputError(f"{error}, with another --out") from error
    root = source.root.url if source.root else None
    moved = info["root"] and root and not Location(info["root"]).exists()
    if info["source"] != settings.source or (info["root"] != root and not moved):
        raise InputError(f"{run} is a run of {info['root'] or info['source']}; choose another --out")
    if info["as_released"] != bool(settings.annotations):
        raise InputError(
            f"{run} was built {'from' if info['as_released'] else 'without'} --annotations; choose another --out"
        )


def _start(
    run: Run, earlier: dict[str, Any], settings: BuildSettings, source: Source, weights: dict[str, str]
) -> dict[str, Any]:
    info = {key: earlier[key] for key in ("id", "exclusions", "erased_shards")} | {
        "format_version": FORMAT_VERSION,
        "state": "measuring",
        "source": settings.source,
        "root": source.root.url if source.root else None,
        "limit": settings.limit,
        "search_sizes": settings.search_sizes,
        "as_released": bool(settings.annotations),
        "annotations": [hashlib.sha256(path.read_bytes()).hexdigest() for path in settings.annotations],
        "rules": settings.rules.model_dump(),
        "weights": weights,
        "versions": {"earcurate": __version__} | {name: metadata.version(name) for name in _PACKAGES},
    }
    run.remove_partials()
    run.write_info(info)
    run.fs.makedirs(run.join(shards.FOLDER), exist_ok=True)
    return info


_WHY_MISSING = "check --root and --source, and that no spreadsheet has changed names such as 007"


def _check_rebuilt(release: Release, info: dict[str, Any]) -> None:
    if missing := release.missing():
        raise CurateError(f"the run lacks {len(missing)} of the release's photos, such as {missing[0]}; {_WHY_MISSING}")
    if unreadable := info["funnel"]["unreadable"]:
        counts = ", ".join(f"{count} {status}" for status, count in unreadable.items())
        raise CurateError(
            f"the run lacks the ears of photos that are not as released ({counts}); images.parquet names them"
        )
