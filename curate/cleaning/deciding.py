"""Apply the rules, the exclusion list and the reviewers' decisions to a measured run. No network runs here.

`decide` first has `judging` work out every verdict, so that bad input changes nothing. Then it erases the pixels of
excluded photos, and writes the tables and the report. The record is marked complete last, so that work which was
interrupted is done again when the run is next opened. `draft` shows the same result without changing the run.
"""

import hashlib
import logging
from functools import partial
from pathlib import Path

import pandas as pd

from curate.cleaning import splits
from curate.cleaning.catalogue.loading import store_catalogue
from curate.cleaning.decisions import decision_file
from curate.cleaning.exclusions import erasing, exclusion_file, receipt
from curate.cleaning.funnel import count_funnel, yields_by_attribute
from curate.cleaning.identity import same_person_file
from curate.cleaning.identity.ear_scores import STRANGER_LOG_LIKELIHOOD_RATIO
from curate.cleaning.identity.same_person import held_back_by_answer
from curate.cleaning.judging import DECIDED_PHOTO_COLUMNS, Judgement, Pending, judge
from curate.cleaning.no_ear_causes import causes_of_photos, in_words
from curate.cleaning.summary import about_the_selection, warnings
from curate.cleaning.what_if import try_thresholds
from curate.files.text import counted
from curate.parallel import MapTasks
from curate.reports.build_report import CleaningResults, write_report
from curate.runs import attributes, catalogue, released, schema, tables
from curate.runs.draft import Draft
from curate.runs.embeddings import Embeddings
from curate.runs.record import DecidedRecord, EditedFileDigests, RunRecord, State
from curate.runs.run import EARS, IMAGES, UNMATCHED, Run

log = logging.getLogger(__name__)


def decide(
    run: Run,
    record: RunRecord,
    pending: Pending | None = None,
    splits_before: pd.DataFrame | None = None,
    loaded_embeddings: Embeddings | None = None,
    map_tasks: MapTasks = map,
) -> DecidedRecord:
    """Rewrite the run's verdicts and report under `record.rules`, and return its new record.

    The caller must hold the run's lock. Bad input is refused before the first write. `splits_before` is what moves
    between splits are reported against, by default the stored table. `loaded_embeddings` saves reading them again.
    """
    pending, applied = pending or Pending(), digests_of_edited_files(run)
    judgement = judge(run, record, pending, loaded_embeddings, map_tasks)
    _log_moves(judgement.photos_before if splits_before is None else splits_before, judgement.photos)

    if judgement.newly_excluded.any():
        record = record.replace(lookalikes=None)  # so that identity is measured again after a kill, too
    to_erase = erasing.paths_by_shard(run, judgement.photos, judgement.removals)
    record = record.replace(state=State.DECIDING, erased_shards=sorted(to_erase))
    run.write_record(record)
    receipt.issue(run, judgement.removals, judgement.released, judgement.photos, same_person_file.undecided_pairs(run))
    applied = _write_inputs(run, judgement, pending, applied)
    record = judgement.exclusions.stored_in(record)
    run.write_record(record)
    erasing.erase_from_shards(run, to_erase)
    if judgement.newly_excluded.any():
        erasing.erase_review_leftovers(run)
    _write_tables(run, judgement, into=run)

    decided = _decided_record(record, judgement, applied)
    write_report(run, decided, judgement.ears, judgement.photos, _findings(decided, judgement))
    run.write_record(decided)
    return decided


def draft(run: Run, pending: Pending, scratch: Path) -> Draft:
    """Return the run as `decide` would leave it, and change nothing in it. The draft's files go into `scratch`."""
    record, changed = run.decided(), Run(scratch)
    judgement = judge(run, record, pending, None, map)
    _write_tables(run, judgement, into=changed)
    changed.write(released.FILE, judgement.released.as_bytes())
    store_catalogue(changed, judgement.removals.catalogue)
    changed.write_record(_decided_record(judgement.exclusions.stored_in(record), judgement, record.applied))
    return Draft(run, changed)


def digests_of_edited_files(run: Run) -> EditedFileDigests:
    """Return the SHA-256 of each file that people edit. A changed digest means that the verdicts are out of date."""

    def digest(name: str) -> str:
        return hashlib.sha256(run.read(name) if run.exists(name) else b"").hexdigest()

    return EditedFileDigests(
        digest(decision_file.FILE), digest(exclusion_file.FILE), digest(same_person_file.FILE), digest(attributes.FILE)
    )


def _log_moves(before: pd.DataFrame, photos: pd.DataFrame) -> None:
    """Warn of the subjects who move to another split."""
    for split, count in splits.moved_subjects(before, photos).split.value_counts().items():
        verb = "moves" if count == 1 else "move"
        log.warning(f"{counted(count, 'subject')} {verb} to the {split} split")
    if len(held := photos.folder[photos.source_split.notna() & (photos.split != photos.source_split)].unique()):
        log.warning(
            f"a release holds {counted(len(held), 'subject')} in another split than the source gives, such as "
            f"{held[0]}; --forget-releases follows the source"
        )


def _write_inputs(run: Run, judgement: Judgement, pending: Pending, applied: EditedFileDigests) -> EditedFileDigests:
    """Write what the command adds to the run, and the list of pairs. Return `applied`, updated for these files."""
    if pending.to_exclude:
        exclusion_file.add(run, pending.to_exclude)
        applied = applied._replace(exclusions=digests_of_edited_files(run).exclusions)
    removals = judgement.removals
    has_changed = pending.catalogue or not removals.catalogue.photos.removal.equals(removals.before.photos.removal)
    if len(removals.catalogue.photos) and (has_changed or not run.exists(catalogue.FILE)):
        store_catalogue(run, removals.catalogue)
    if pending.released:
        run.write(released.FILE, pending.released.as_bytes())
    if not pending.attributes.empty:
        attributes.add(run, pending.attributes)
        applied = applied._replace(attributes=digests_of_edited_files(run).attributes)
    if digests_of_edited_files(run).same_person == applied.same_person:  # else someone has just saved it
        same_person_file.write(run, judgement.pairs)
        applied = applied._replace(same_person=digests_of_edited_files(run).same_person)
    return applied


def _write_tables(run: Run, judgement: Judgement, into: Run) -> None:
    """Write the run's two tables with their decided columns, and the list of decisions that fit no ear."""
    decided_ear_columns = ["split", *schema.FROM_EMBEDDINGS.names, *schema.VERDICTS.names]
    tables.replace_columns(run, EARS, judgement.ears[decided_ear_columns], into)
    if not judgement.photos_before[DECIDED_PHOTO_COLUMNS].equals(judgement.photos[DECIDED_PHOTO_COLUMNS]):
        tables.replace_columns(run, IMAGES, judgement.photos[DECIDED_PHOTO_COLUMNS], into)
    if len(judgement.unmatched_decisions):
        into.write(UNMATCHED, decision_file.as_csv(judgement.unmatched_decisions))
    elif into.exists(UNMATCHED):
        into.fs.rm_file(into.join(UNMATCHED))


def _findings(record: DecidedRecord, judgement: Judgement) -> CleaningResults:
    """Return what the report shows besides the tables' own content."""
    has_thresholds = not record.as_released and not judgement.ears.empty
    return CleaningResults(
        selection=about_the_selection(record),
        warnings=warnings(record),
        what_if=try_thresholds(judgement.evidence) if has_thresholds else None,
        yields=yields_by_attribute(judgement.ears, judgement.photos, judgement.attributes),
        causes=causes_of_photos(judgement.ears, judgement.photos).cat.rename_categories(in_words),
        subject_pairs=judgement.pairs.lines,
        held_back_by_answer=partial(
            held_back_by_answer,
            judgement.pairs.lines,
            judgement.home_splits,
            record.rules.identity,
            judgement.released.subjects,
        ),
        min_identity_score=STRANGER_LOG_LIKELIHOOD_RATIO if record.rules.identity else None,
    )


def _decided_record(record: RunRecord, judgement: Judgement, applied: EditedFileDigests) -> DecidedRecord:
    """Return the run's record, completed with the outcome of this judgement."""
    outcome = {
        "state": State.COMPLETE,
        "funnel": count_funnel(
            judgement.ears, judgement.photos, judgement.evidence.released, judgement.pairs.undecided
        ),
        "selection": judgement.selection,
        "unmatched_decisions": len(judgement.unmatched_decisions),
        "unmatched_exclusions": judgement.exclusions.unmatched,
        "nearest_names": judgement.exclusions.nearest_names,
        "unmatched_same_person": judgement.pairs.unknown_names,
        "lookalikes": judgement.lookalikes,
        "format_version": schema.FORMAT_VERSION,
        "applied": applied,
    }
    return DecidedRecord.model_validate(dict(record) | outcome)
