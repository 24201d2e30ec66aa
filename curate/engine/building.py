"""A build from start to end: check the input, measure what is new, gather, decide."""

import hashlib
import itertools
import logging
import time
import uuid
from collections.abc import Iterator, Sequence
from importlib import metadata
from typing import Any

import pandas as pd

from curate.curation.settings import Rules
from curate.engine import measuring, source_changes
from curate.engine.job import KINDS, Job, cut_shards, graph_digest, model_digest
from curate.engine.progress import BuildProgress
from curate.engine.remembering import layout_to_record, model_folders, recorded_layout, remembered
from curate.engine.settings import BuildSettings
from curate.errors import CurateError, InputError
from curate.exports.release_reading import Release
from curate.files.location import Location
from curate.files.pixels import is_litter
from curate.nets import detectron
from curate.nets.devices import gpu_count, why_no_gpu
from curate.runs import exclusion_file, gathering, shards, verdicts
from curate.runs.exclusion_list import ExclusionList
from curate.runs.lock import locked
from curate.runs.run import IMAGES, INFO, Run
from curate.runs.schema import FORMAT_VERSION
from curate.sources import vggface2_tables
from curate.sources.photos import PhotoFile, Source
from curate.version import __version__

log = logging.getLogger(__name__)

_PACKAGES = ("numpy", "pillow", "onnxruntime", "torch", "pyarrow", "distributed")
_WHY_MISSING = "check --root and --source, and that no spreadsheet has changed names such as 007"


def build(settings: BuildSettings) -> dict[str, Any]:
    """Make or update the run at `settings.out`, and return its `run.json`."""
    run = Run(settings.out_url)
    to_exclude = exclusion_file.read_files(settings.exclude)
    if settings.filter_only:
        return _filter_again(run, settings, to_exclude)
    earlier = _earlier_info(run)
    settings = remembered(settings, earlier)
    return _Build(run, settings, earlier, to_exclude).carry_out()


def _filter_again(run: Run, settings: BuildSettings, to_exclude: Sequence[str]) -> dict[str, Any]:
    run.info()  # a folder that is not a run gets no lock file
    with locked(run):
        info = run.info()
        if info["state"] == "measuring":
            raise InputError(f"the build of {run} is not finished; run it without --filter-only")
        return verdicts.decide(run, info | {"rules": remembered(settings, info).rules.model_dump()}, to_exclude)


def _earlier_info(run: Run) -> dict[str, Any] | None:
    """Only an empty folder or a run may be written to."""
    if not run.exists(INFO):
        if run.exists() and (not run.fs.isdir(run.path) or not all(map(is_litter, run.names()))):
            raise InputError(f"{run} holds something that is not a run; choose another --out")
        return None
    try:
        return run.info()
    except InputError as error:
        raise InputError(f"{error}, with another --out") from error


def _has_whole_tables(run: Run) -> bool:
    """Damaged ones are made again from the shards."""
    try:
        return sum(len(batch) for batch in run.batches(IMAGES)) > 0
    except (CurateError, OSError):
        return False


class _Build:
    """Making one checks all that can be checked without writing. A refusal there leaves the run as it was."""

    def __init__(
        self, run: Run, settings: BuildSettings, earlier: dict[str, Any] | None, to_exclude: Sequence[str]
    ) -> None:
        self.run, self.settings, self.earlier, self.to_exclude = run, settings, earlier, to_exclude
        self.has_tables = earlier is not None and _has_whole_tables(run)
        _check_options(settings)
        self.source = Source(settings.source, settings.root_url, **recorded_layout(run, earlier, self.has_tables))
        self.root = self.source.root.url if self.source.root else None
        self.has_moved = earlier is not None and earlier["root"] != self.root
        self._check_is_the_same_source()
        self.release = Release(settings.annotations) if settings.annotations else None
        # The first pass through an archive is the one that measures it, unless its names are needed sooner.
        needs_names = self.has_tables or bool(to_exclude) or run.exists(exclusion_file.FILE)
        self.is_surveyed = needs_names or not self.source.is_packed
        survey = self.source.survey(sizes=self.has_moved) if self.is_surveyed else pd.DataFrame()
        if self.has_tables:
            self._check_changes(survey)
        self.total = min(filter(None, (len(self.release or survey), settings.limit)), default=None)
        self.files = _photos(self.source, self.release, settings.limit)
        self.info = self._new_info()
        self.exclusions = ExclusionList.read(run, earlier or self.info, survey, to_exclude)
        if self.is_surveyed:
            source_changes.log_subjects(survey)

    def carry_out(self) -> dict[str, Any]:
        run = self.run
        run.fs.makedirs(run.path, exist_ok=True)
        with locked(run):
            if (run.info() if run.exists(INFO) else None) != self.earlier:
                raise InputError(f"another process is writing to {run}; wait for it, or choose another --out")
            info = self._start()
            job = self._job(info)
            done = measuring.DoneShards(run, info["erased_shards"], self.exclusions.named)
            with BuildProgress(self.source, self.total) as progress:
                outcome = measuring.measure(job, self.settings, cut_shards(self.files, job), done, progress.advance)
            info = self._finish(info, outcome)
        if self.release is not None and not self.settings.limit:
            _check_rebuilt(self.release, info)
        source_changes.check_access(run, self.source)
        return info

    def _check_is_the_same_source(self) -> None:
        if (earlier := self.earlier) is None:
            return
        is_still_there = self.has_moved and (not earlier["root"] or Location(earlier["root"]).exists())
        if earlier["source"] != self.settings.source or is_still_there:
            raise InputError(f"{self.run} is a run of {earlier['root'] or earlier['source']}; choose another --out")
        if earlier["as_released"] != bool(self.settings.annotations):
            how = "from" if earlier["as_released"] else "without"
            raise InputError(f"{self.run} was built {how} --annotations; choose another --out")

    def _check_changes(self, survey: pd.DataFrame) -> None:
        assert self.earlier is not None
        settings = self.settings
        if self.release and settings.limit and len(self.run.frame(IMAGES, ["status"])) > settings.limit:
            raise InputError(f"--limit would drop photos from {self.run}; leave it out, or choose another --out")
        taken = survey if self.release else survey[: settings.limit]
        source_changes.check_photos(self.run, taken, settings, self.has_moved)
        if self.earlier["state"] == "complete" and not (self.release or settings.accept_missing):
            source_changes.check_splits(self.run, taken, self.source.metadata, Rules(**self.earlier["rules"]))

    def _new_info(self) -> dict[str, Any]:
        settings, folders = self.settings, model_folders(self.settings)
        earlier = self.earlier or {"id": uuid.uuid4().hex, "exclusions": [], "erased_shards": [], "unnamed_graphs": {}}
        models = dict(zip(KINDS, folders.values(), strict=True))
        weights = {kind: model_digest(folder, kind) for kind, folder in models.items()}
        graphs = {kind: graph_digest(folder, kind) for kind, folder in models.items()}
        for kind in (kind for kind in KINDS if earlier.get("weights", weights)[kind] != weights[kind]):
            log.info(f"the {kind} is not the one of the last build, so every photo is measured again")
        return {key: earlier[key] for key in ("id", "exclusions", "erased_shards")} | {
            "format_version": FORMAT_VERSION,
            "state": "measuring",
            "source": settings.source,
            "root": self.root,
            "layout": layout_to_record(self.source),
            "limit": settings.limit,
            "search_sizes": settings.search_sizes,
            "as_released": bool(settings.annotations),
            "annotations": [hashlib.sha256(path.read_bytes()).hexdigest() for path in settings.annotations],
            "rules": settings.rules.model_dump(),
            "model_folders": folders,
            "weights": weights,
            "graphs": graphs,
            # The shards of a run from 0.1.0 are not named after their graphs, which are taken to be today's.
            "unnamed_graphs": earlier.get("unnamed_graphs", graphs),
            "versions": {"earcurate": __version__} | {name: metadata.version(name) for name in _PACKAGES},
        }

    def _start(self) -> dict[str, Any]:
        info = self.info | self.exclusions.memory()
        self.run.remove_partials()
        if self.earlier is None:
            self.run.write_info(self.info)  # first, or a kill would leave a folder that is not a run
        exclusion_file.add(self.run, self.to_exclude)
        self.run.write_info(info)
        self.run.fs.makedirs(self.run.join(shards.FOLDER), exist_ok=True)
        return info

    def _job(self, info: dict[str, Any]) -> Job:
        return Job(
            version=__version__,
            run=self.run.url,
            run_id=info["id"],
            root=None if self.source.is_archive else self.root,
            models=tuple(info["model_folders"].values()),
            digests=tuple(info["weights"].values()),
            graphs=tuple(info["graphs"].values()),
            names_cover_graphs=info["graphs"] != info["unnamed_graphs"],
            search_sizes=() if self.release else self.settings.search_sizes,
            device=self.settings.device,
            runtime=self.settings.runtime,
        )

    def _finish(self, info: dict[str, Any], outcome: measuring.Outcome) -> dict[str, Any]:
        run, started = self.run, time.perf_counter()
        splits_before = run.frame(IMAGES, ["folder", "split"]).drop_duplicates() if self.has_tables else None
        gathering.gather(run, outcome.names, self.source.metadata)
        if not self.is_surveyed:
            source_changes.log_subjects(run.frame(IMAGES, ["folder"]))
        if not self.settings.limit:  # a trial on a few photos must not cost an unfinished run its other shards
            verdicts.remove_unused_shards(run, outcome.names)
        seconds = {stage: round(spent, 2) for stage, spent in outcome.seconds.items()}
        info |= {"last_build": {"photos_measured": outcome.measured, "worker_seconds": seconds}}
        info = verdicts.decide(run, info, splits_before=splits_before)
        measuring.remember_checked(run, outcome.names)
        info["last_build"]["driver_seconds"] = round(time.perf_counter() - started, 2)
        run.write_info(info)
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
        raise InputError(f"{why_no_gpu() or 'PyTorch sees no CUDA device'}; use --device cpu")
    if settings.device == "auto" and (cause := why_no_gpu()):
        log.warning(f"using the CPU: {cause}")


def _check_rebuilt(release: Release, info: dict[str, Any]) -> None:
    if missing := release.missing():
        raise CurateError(f"the run lacks {len(missing)} of the release's photos, such as {missing[0]}; {_WHY_MISSING}")
    if unreadable := info["funnel"]["unreadable"]:
        counts = ", ".join(f"{count} {status}" for status, count in unreadable.items())
        raise CurateError(
            f"the run lacks the ears of photos that are not as released ({counts}); images.parquet names them"
        )
