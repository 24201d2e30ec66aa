"""All that a build can check and settle before it writes. A refusal here leaves the run as it was."""

import hashlib
import logging
import posixpath
import uuid
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib import metadata

import pandas as pd

from curate.cleaning.catalogue.loading import load_catalogue
from curate.cleaning.decisions import decision_file
from curate.cleaning.exclusions import exclusion_file
from curate.cleaning.exclusions.exclusion_list import ExclusionList
from curate.cleaning.exclusions.removals import Removals
from curate.cleaning.identity import same_person_file
from curate.cleaning.judging import find_removals
from curate.engine import source_changes
from curate.engine.remembering import earlier_reading, remembered
from curate.engine.settings import BuildSettings
from curate.errors import CurateError, InputError
from curate.files import outputs
from curate.files.location import Location, printable
from curate.files.spreadsheet import ColumnNames
from curate.files.video import VIDEO_SUFFIXES
from curate.inference.models import ModelChoice
from curate.inference.quality import shipped_digest
from curate.nets import detectron
from curate.nets.runtimes.devices import torch_device
from curate.releases.reading_lists import ListedEars, read_lists
from curate.runs import attributes
from curate.runs.catalogue import Catalogue
from curate.runs.record import DecidedRecord, RecordedLayout, RunRecord, State
from curate.runs.run import IMAGES, INFO, Run
from curate.runs.schema import FORMAT_VERSION
from curate.sources.layouts import FolderLayout
from curate.sources.photos import Source, Survey
from curate.version import __version__

log = logging.getLogger(__name__)

_PACKAGES = ("numpy", "pillow", "onnxruntime", "torch", "pyarrow", "distributed")


@dataclass(frozen=True)
class Plan:
    """What a build has checked and settled before it writes."""

    settings: BuildSettings  # with what the run remembers
    earlier: RunRecord | None
    record: RunRecord  # as the build begins
    has_tables: bool  # from an earlier build
    source: Source
    release: ListedEars | None
    exclusions: ExclusionList
    removals: Removals  # as far as the catalogue of the earlier builds shows
    attributes: pd.DataFrame  # to add to those that the run has
    surveyed_files: int | None  # how many of the source's photos are regular files, if that is known yet
    clips: int  # how many of those are videos

    @property
    def photos_to_do(self) -> int | None:
        """How many photos the build will go through, or None if that is not known yet."""
        listed = self.release.photos if self.release else self.surveyed_files
        return min(filter(None, (listed, self.settings.limit)), default=None)

    @property
    def photos_measured_before(self) -> int:
        """How many photos the last build measured, if it finished and measured as this one will."""
        earlier, record = self.earlier, self.record
        if not isinstance(earlier, DecidedRecord) or earlier.versions.get("earcurate") != __version__:
            return 0
        is_same_method = (earlier.weights, earlier.search_sizes) == (record.weights, record.search_sizes)
        return earlier.funnel["photos"] if is_same_method else 0


def plan_build(run: Run, settings: BuildSettings, to_exclude: Sequence[str]) -> Plan:
    """Check the settings and the source against the run, and return the plan. Nothing is written."""
    earlier = _earlier_record(run)
    has_tables = earlier is not None and _has_whole_tables(run)
    settings = remembered(settings, earlier)
    check_models_can_run(settings)
    reading = earlier_reading(run, earlier, has_tables)
    columns = ColumnNames(_column_options(earlier, settings))
    source = Source(settings.source, settings.root_url, reading, settings.subject_pattern, columns)
    has_moved = earlier is not None and _has_moved(run, earlier, source, settings)
    release = ListedEars(read_lists(settings.annotations, settings.released_run)) if settings.annotations else None

    # The first pass through an archive is the one that measures it, unless its names are needed sooner.
    needs_names = has_tables or bool(to_exclude or settings.attributes) or run.exists(exclusion_file.FILE)
    survey = source.survey(sizes=has_moved) if needs_names or not source.is_packed else None
    record = _new_record(earlier, settings, source).replace(doubtful_as_released=release.doubtful if release else [])
    known = load_catalogue(run) if earlier else Catalogue.empty()
    exclusions = ExclusionList.read(run, earlier or record, _all_names(known, survey), to_exclude)
    removals = find_removals(run, known, exclusions)
    _check_edited_files(run, known)
    if earlier and survey and has_tables:
        _check_changes(run, earlier, survey, settings, has_moved, known)
    if survey and len(survey.photos):
        source_changes.log_subjects(survey.photos, is_whole=True)
    described = attributes.read_given(settings.attributes, survey.photos.folder if survey else None, columns)
    columns.check_all_were_found(settings.column)
    if earlier is None:
        _name_unused_tables(source, settings)
    attributes.check_known(run, described, settings.balance)
    files = int((survey.photos.bytes[: settings.limit] >= 0).sum()) if survey else None
    clips = int(survey.photos.path.str.lower().str.endswith(VIDEO_SUFFIXES).sum()) if survey else 0
    return Plan(settings, earlier, record, has_tables, source, release, exclusions, removals, described, files, clips)


def _column_options(earlier: RunRecord | None, settings: BuildSettings) -> tuple[str, ...]:
    """Return the options `--column` that the run has stored, and then the given ones, which override them."""
    stored = earlier.columns if earlier else ()
    return (*(option for option in stored if option not in settings.column), *settings.column)


def _name_unused_tables(source: Source, settings: BuildSettings) -> None:
    attributes_file = settings.attributes and settings.attributes.name
    if unused := [path for path in source.unused_tables() if posixpath.basename(path) != attributes_file]:
        log.warning(
            f"not used: {', '.join(map(printable, unused))} in {source.root}; give a table of photos as --root, "
            "or one of subjects as --attributes"
        )


def _check_edited_files(run: Run, known: Catalogue) -> None:
    """Refuse a faulty line in the files that reviewers edit now, and not after hours of measuring."""
    if run.exists(decision_file.FILE):
        decision_file.read(run)
    if run.exists(same_person_file.FILE):
        same_person_file.written(run, known.photos.subject)


def _all_names(known: Catalogue, survey: Survey | None) -> pd.DataFrame:
    """Return the `folder` and `file_img` of the photos that the run has had, and of those in its source."""
    tables = [known.photos, survey.photos] if survey else [known.photos]
    return pd.concat([table[["folder", "file_img"]] for table in tables], ignore_index=True)


def _earlier_record(run: Run) -> RunRecord | None:
    """Return the run's record, or None for a new run, whose folder must be free to use."""
    if not run.exists(INFO):
        outputs.claim(run, outputs.RUN)
        return None
    try:
        return run.record()
    except InputError as error:
        raise InputError(f"{error}, with another --out") from error


def _has_whole_tables(run: Run) -> bool:
    """Return whether the run has a readable table of photos. Damaged tables are made again from the shards."""
    try:
        return sum(len(batch) for batch in run.batches(IMAGES)) > 0
    except (CurateError, OSError):
        return False


def check_models_can_run(settings: BuildSettings) -> None:
    """Raise an InputError if this machine lacks the detectron2 or the GPU that the settings ask for."""
    if settings.scheduler or settings.slurm:  # remote workers are checked once they have joined
        return
    if detectron.is_detectron2(settings.detector):
        detectron.require()
    if settings.device == "cuda":
        torch_device(settings.device)


def _has_moved(run: Run, earlier: RunRecord, source: Source, settings: BuildSettings) -> bool:
    """Return whether the run's photos have a new root. A source other than the run's own is refused."""
    has_moved = earlier.root != (source.root and source.root.url)
    is_still_there = has_moved and (not earlier.root or Location(earlier.root).exists())
    if earlier.source != settings.source or is_still_there:
        raise InputError(f"{run} is a run of {earlier.root or earlier.source}; choose another --out")
    if earlier.as_released != bool(settings.annotations):
        how = "from" if earlier.as_released else "without"
        raise InputError(f"{run} was built {how} --annotations; choose another --out")
    return has_moved


def _check_changes(
    run: Run, earlier: RunRecord, survey: Survey, settings: BuildSettings, has_moved: bool, known: Catalogue
) -> None:
    """Refuse a source that has lost photos, or has moved subjects between splits, since the last build."""
    if earlier.as_released:  # then the limit counts the release's photos, and the splits are its own
        if settings.limit and len(run.frame(IMAGES, ["status"])) > settings.limit:
            raise InputError(f"--limit would drop photos from {run}; leave it out, or choose another --out")
        source_changes.check_photos(run, survey.photos, settings, has_moved)
        return
    taken = survey.photos[: settings.limit]
    source_changes.check_photos(run, taken, settings, has_moved)
    if earlier.state == State.COMPLETE and not settings.accept_missing:
        source_changes.check_splits(run, taken, survey.tables, earlier.rules, known.first_names)


def _new_record(earlier: RunRecord | None, settings: BuildSettings, source: Source) -> RunRecord:
    """Return the record with which this build begins. It keeps the id of an earlier one."""
    models, layout = ModelChoice.of(settings), source.layout
    weights, graphs = models.weight_digests(), models.graph_digests()
    record = RunRecord(
        id=uuid.uuid4().hex,
        format_version=FORMAT_VERSION,
        state=State.MEASURING,
        source=settings.source,
        root=source.root.url if source.root else None,
        layout=RecordedLayout(wrappers=layout.wrappers, loose_subject=layout.root_name)
        if isinstance(layout, FolderLayout)
        else RecordedLayout(),
        subject_pattern=settings.subject_pattern,
        columns=_column_options(earlier, settings) if source.is_manifest else (),
        limit=settings.limit,
        as_released=bool(settings.annotations),
        annotations=[hashlib.sha256(path.read_bytes()).hexdigest() for path in settings.annotations],
        rules=settings.rules,
        search_sizes=settings.search_sizes,
        frames_per_second=settings.frames_per_second,
        model_folders=asdict(models),
        weights=weights,
        graphs=graphs,
        embedder=shipped_digest(),
        versions={"earcurate": __version__} | {name: metadata.version(name) for name in _PACKAGES},
        understood={},
    )
    if earlier is None:
        return record
    for kind in (kind for kind, digest in weights.items() if earlier.weights[kind] != digest):
        log.info(f"the {kind} is not the one of the last build, so every photo is measured again")
    return record.replace(id=earlier.id, erased_shards=earlier.erased_shards)
