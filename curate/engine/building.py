"""A build from start to end: check the input, measure what is new, gather, decide."""

import itertools
import logging
import time
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import pandas as pd

from curate.cleaning import following, gathering
from curate.cleaning.catalogue.loading import store_catalogue
from curate.cleaning.deciding import decide
from curate.cleaning.decisions import decision_file
from curate.cleaning.duplicates import by_ear
from curate.cleaning.exclusions import exclusion_file
from curate.cleaning.identity import same_person_file
from curate.cleaning.judging import Pending
from curate.engine import measuring, missing_embeddings, source_changes
from curate.engine.cluster.workers import Workers
from curate.engine.job import Job, cut_shards
from curate.engine.planning import Plan, check_models_can_run, plan_build
from curate.engine.progress import BuildProgress
from curate.engine.remembering import remembered
from curate.engine.settings import BuildSettings
from curate.errors import InputError
from curate.files.spreadsheet import ColumnNames
from curate.files.text import counted
from curate.inference.models import Boxes, ModelChoice
from curate.inference.quality import shipped_digest
from curate.parallel import MapTasks
from curate.releases import rebuilding
from curate.runs import attributes, catalogue, embeddings, released, shards
from curate.runs.lock import locked
from curate.runs.record import DecidedRecord, LastBuild, RunRecord, State
from curate.runs.released import Released
from curate.runs.run import IMAGES, INFO, Run
from curate.runs.settings import Rules
from curate.sources.photos import PhotoFile
from curate.sources.vggface2_tables import VGGFace2Tables
from curate.version import __version__

log = logging.getLogger(__name__)

_MEASURING_OPTIONS = {
    "search_size",
    "frames_per_second",
    "limit",
    "subject_pattern",
    "detector",
    "ear_classifier",
    "side",
    "aligner",
}


def build(settings: BuildSettings) -> dict[str, Any]:
    """Make or update the run at `settings.out`, and return its `run.json`."""
    run = Run(settings.out_url)
    to_exclude = exclusion_file.read_files(settings.exclude)
    work = _filter_again if settings.filter_only else _build_whole
    return work(run, settings, to_exclude).as_json()


def _filter_again(run: Run, settings: BuildSettings, to_exclude: Sequence[str]) -> DecidedRecord:
    """Apply the rules to a finished run again, without reading the photos (--filter-only)."""
    run.record()  # a folder that is not a run gets no lock file
    with locked(run):
        record = run.record()
        if record.state == State.MEASURING:
            raise InputError(f"the build of {run} is not finished; run it without --filter-only")
        for name in sorted(settings.model_fields_set & _MEASURING_OPTIONS):
            log.warning(f"--{name.replace('_', '-')} has no effect with --filter-only, which measures nothing")
        rules = remembered(settings, record).rules
        folders = run.frame(IMAGES, ["folder"]).folder if settings.attributes else None
        columns = ColumnNames(settings.column)
        described = attributes.read_given(settings.attributes, folders, columns)
        columns.check_all_were_found(set(settings.column) - set(record.columns))
        if settings.balance:
            attributes.check_known(run, described, rules.balance)
        pending = Pending(to_exclude, described, _forgotten_releases(run, record, rules, settings.forget_releases))
        photo_count = run.row_count(IMAGES)
        with workers_without_models(run, record, settings) as workers:
            if record.embedder == shipped_digest():
                return decide(run, record.replace(rules=rules), pending, map_tasks=workers.map_for(photo_count))
            # Embedding may take hours, so bad input is refused and removals are applied first.
            check_models_can_run(workers.settings)
            record = decide(run, record.replace(embedder=None), pending)
            missing_embeddings.embed_missing(workers, run.frame(IMAGES, ["shard"]).shard.unique().tolist())
            record = record.replace(rules=rules, embedder=shipped_digest(), lookalikes=None)
            return _match_ears_and_decide(run, record, workers.map_for(photo_count))


def _forgotten_releases(run: Run, earlier: RunRecord, rules: Rules, forget: bool) -> Released | None:
    """Return the run's releases without their places if asked to forget them, and otherwise None.

    If they are kept, warn that a new draw of the splits will skip their subjects.
    """
    if forget and run.exists(released.FILE):
        return Released.read(run).forgotten()
    draws_anew = (rules.seed, rules.test_share) != (earlier.rules.seed, earlier.rules.test_share)
    if draws_anew and (subjects := Released.read(run).lines.query("ear_id != ''").folder.nunique()):
        keep = "keeps" if subjects == 1 else "keep"
        log.warning(
            f"{counted(subjects, 'released subject')} {keep} their split; --forget-releases draws them anew too"
        )
    return None


def workers_without_models(run: Run, record: RunRecord, settings: BuildSettings) -> Workers:
    """Return workers for the stored crops. They need none of the run's own models, which may be gone."""
    shipped = ModelChoice()
    bare = record.replace(root=None, weights=shipped.weight_digests(), graphs=shipped.graph_digests())
    return Workers(settings.model_copy(update={"detector": None}), _job(run, bare, shipped, settings))


def _match_ears_and_decide(
    run: Run,
    record: RunRecord,
    map_tasks: MapTasks,
    splits_before: pd.DataFrame | None = None,
    of_best_copies: Collection[str] = (),
) -> DecidedRecord:
    """Find copies by their ears, update the catalogue, and apply the rules. Every embedding is read once for all."""
    all_embeddings = embeddings.read(run, map_tasks)
    by_ear.add_to_photos(run, all_embeddings, map_tasks)
    following.follow_the_photos(run, of_best_copies)
    return decide(run, record, None, splits_before, all_embeddings, map_tasks)


def _build_whole(run: Run, settings: BuildSettings, to_exclude: Sequence[str]) -> DecidedRecord:
    """Measure the photos that are new or changed, and then apply the rules."""
    plan = plan_build(run, settings, to_exclude)
    tables = VGGFace2Tables()
    photos = _photos(plan, tables)
    run.fs.makedirs(run.path, exist_ok=True)
    with locked(run):
        record = _begin(run, plan, to_exclude)
        folder = plan.source.folder
        job = _job(run, record.replace(root=folder and folder.url), ModelChoice.of(plan.settings), plan.settings)
        with Workers(plan.settings, job) as workers:
            outcome = _measure(run, plan, photos, workers)
            decided = _finish(run, plan, record, outcome, tables, workers.map_for(outcome.photos))
    if plan.release and not settings.limit:
        rebuilding.check(run, plan.release, decided, plan.settings.accept_missing)
    source_changes.check_access(run, plan.source)
    if sum((unread := decided.funnel["unreadable"]).values()) == decided.funnel["photos"]:
        counts = ", ".join(f"{count:,} {status}" for status, count in unread.items())
        raise plan.source.without_a_photo(f"none of its files could be read ({counts}); docs/data.md lists the formats")
    return decided


def _photos(plan: Plan, tables: VGGFace2Tables) -> Iterator[PhotoFile]:
    """Return the photos to measure. If there are none, raise an InputError now, before anything is written."""
    source, release = plan.source, plan.release
    files = source.photos(tables)
    if plan.surveyed_files is not None:
        files = source_changes.none_lost_on_the_way(files, plan.surveyed_files)
    files = itertools.islice(release.attach(files) if release else files, plan.settings.limit)
    first = next(files, None)
    if first is None and release:
        raise release.none_in(source.root)
    if first is None:
        raise source.without_a_photo("it should hold a folder of photos per person")
    return itertools.chain([first], files)


def _begin(run: Run, plan: Plan, to_exclude: Sequence[str]) -> RunRecord:
    """Write the run's record, exclusions and attributes before the measuring starts, and return the record."""
    if (run.record() if run.exists(INFO) else None) != plan.earlier:
        raise InputError(f"another process is writing to {run}; wait for it, or choose another --out")
    run.remove_partials(except_for=decision_file.FILE)  # a review may be writing that now
    if plan.earlier is None:
        run.write_record(plan.record)  # first, or a kill would leave a folder that is not a run
    if len(plan.removals.before.photos) and not run.exists(catalogue.FILE):  # its tables are about to be replaced
        store_catalogue(run, plan.removals.before)
    exclusion_file.add(run, to_exclude)
    attributes.add(run, plan.attributes)
    record = plan.exclusions.stored_in(plan.record)
    run.write_record(record)
    if forgotten := _forgotten_releases(run, plan.earlier or record, record.rules, plan.settings.forget_releases):
        run.write(released.FILE, forgotten.as_bytes())
    run.fs.makedirs(run.join(shards.FOLDER), exist_ok=True)
    return record


def _job(run: Run, record: RunRecord, models: ModelChoice, settings: BuildSettings) -> Job:
    return Job(
        version=__version__,
        run=run.url,
        run_id=record.id,
        root=record.root,
        models=models,
        weights=tuple(record.weights.values()),
        graphs=tuple((record.graphs or {}).values()),
        embedder=shipped_digest(),
        boxes=_boxes(record),
        search_sizes=record.search_sizes,
        frames_per_second=record.frames_per_second,
        device=settings.device,
        runtime=settings.runtime,
    )


def _boxes(record: RunRecord) -> Boxes:
    if record.as_released:
        return Boxes.RELEASED
    return Boxes.WHOLE_IMAGE if record.source == "crops" else Boxes.DETECTED


def _measure(run: Run, plan: Plan, photos: Iterator[PhotoFile], workers: Workers) -> measuring.MeasuringResult:
    """Measure the shards that are not done, and add any embeddings that the others lack."""
    done = measuring.DoneShards(run, plan.record.erased_shards, plan.removals.covers)
    with BuildProgress(plan.photos_to_do, plan.photos_measured_before, plan.clips) as progress:
        outcome = measuring.measure(workers, cut_shards(photos, workers.job), done, progress)
    missing_embeddings.embed_missing(workers, outcome.reused)
    return outcome


def _finish(
    run: Run,
    plan: Plan,
    record: RunRecord,
    outcome: measuring.MeasuringResult,
    tables: VGGFace2Tables,
    map_tasks: MapTasks,
) -> DecidedRecord:
    """Gather the shards into the run's tables, apply the rules, and return the final record."""
    started = time.perf_counter()
    splits_before = run.frame(IMAGES, ["folder", "split"]).drop_duplicates() if plan.has_tables else None
    of_best_copies = following.reviewed_in_best_copies(run)
    gathering.gather(run, outcome.names, tables, map_tasks)
    if plan.surveyed_files is None:
        source_changes.log_subjects(run.frame(IMAGES, ["folder"]), is_whole=not plan.settings.limit)
    if not plan.settings.limit:  # a trial on a few photos must not cost an unfinished run its other shards
        shards.remove_all_but(run, outcome.names)
    if plan.release:
        same_person_file.start_with(run, plan.release.joined)
    decided = _match_ears_and_decide(run, record, map_tasks, splits_before, of_best_copies)
    measuring.remember_checked(run, outcome.names)
    last_build = LastBuild(
        photos_measured=outcome.measured,
        worker_seconds={stage: round(spent, 2) for stage, spent in outcome.seconds.items()},
        driver_seconds=round(time.perf_counter() - started, 2),
    )
    decided = decided.replace(last_build=last_build)
    run.write_record(decided)
    return decided
