"""Apply the rules, the exclusion list and the reviewers' decisions to a measured run. No network runs here.

`decide` first works out every verdict in memory, so that bad input changes nothing. Then it erases the pixels of
excluded photos, and writes the tables and the report. The record is marked complete last, so that work which was
interrupted is done again when the run is next opened. `draft` shows the same result without changing the run.
"""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from curate.cleaning import selection, splits
from curate.cleaning.catalogue.loading import load_catalogue, load_released, store_catalogue
from curate.cleaning.decisions import decision_file
from curate.cleaning.decisions.matching import match_decisions
from curate.cleaning.evidence import NO_DECISIONS, Evidence
from curate.cleaning.exclusions import erasing, exclusion_file, receipt
from curate.cleaning.exclusions.exclusion_list import ExclusionList
from curate.cleaning.exclusions.removals import Removals
from curate.cleaning.funnel import count_funnel
from curate.cleaning.identity import same_person_file, scoring_a_run
from curate.cleaning.identity.ear_scores import STRANGER_LOG_LIKELIHOOD_RATIO
from curate.cleaning.identity.same_person import held_back_by_answer, home_splits, joined_names, subjects_held_back
from curate.cleaning.selection import LastRelease
from curate.cleaning.summary import about_the_selection, warnings
from curate.cleaning.verdicts import verdict_columns
from curate.cleaning.what_if import try_thresholds
from curate.curation.columns import BOX, FACE, HEAD
from curate.errors import InputError
from curate.files.text import counted
from curate.parallel import MapTasks
from curate.reports.build_report import CleaningResults, write_report
from curate.runs import attributes, catalogue, embeddings, released, schema, tables
from curate.runs.catalogue import Catalogue
from curate.runs.draft import Draft
from curate.runs.embeddings import Embeddings
from curate.runs.record import DecidedRecord, EditedFileDigests, Lookalike, RunRecord, Selection, State
from curate.runs.released import Released
from curate.runs.run import EARS, IMAGES, UNMATCHED, Run
from curate.runs.settings import Rules

log = logging.getLogger(__name__)

_PHOTO_COLUMNS = [
    *("split", "source_split", "folder", "file_img", "status", "width", "height", "bytes", "detections", "faces"),
    *("gender", *FACE, "copy_group", "copy_elsewhere", "excluded", "released_elsewhere"),
]
_EAR_COLUMNS = [
    *("ear_id", "folder", "file_img", "photo", *BOX, "height", "width", "ratio", "mask_per"),
    *("ear_nonear", "model_side", "side_score", "score", "angle", *HEAD, *schema.FROM_EMBEDDINGS.names),
]
_DECIDED_PHOTO_COLUMNS = ["split", "excluded", "released_elsewhere", "gender"]


@dataclass(frozen=True)
class Pending:
    """What a command adds to a run. It is written with the verdicts, so a refusal leaves none of it behind."""

    to_exclude: Sequence[str] = ()  # new lines for the exclusion list
    attributes: pd.DataFrame = field(default_factory=pd.DataFrame)
    released: Released | None = None  # in place of what the run has released
    catalogue: Catalogue | None = None  # in place of the run's


@dataclass(frozen=True)
class _Judgement:
    """Everything that has been decided about a run, before any of it is written."""

    photos_before: pd.DataFrame  # `folder` and `_DECIDED_PHOTO_COLUMNS`, as stored
    photos: pd.DataFrame
    ears: pd.DataFrame
    exclusions: ExclusionList
    removals: Removals
    released: Released
    selection: Selection
    evidence: Evidence
    unmatched_decisions: pd.DataFrame
    lookalikes: list[Lookalike] | None  # None in a run without embeddings
    pairs: same_person_file.Pairs
    home_splits: pd.Series  # by subject

    @property
    def newly_excluded(self) -> pd.Series:
        """Whether each photo is excluded now and was not before."""
        return self.photos.excluded & ~_was_excluded(self.photos_before)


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
    judgement = _judge(run, record, pending, loaded_embeddings, map_tasks)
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
    judgement = _judge(run, record, pending, None, map)
    _write_tables(run, judgement, into=changed)
    changed.write(released.FILE, judgement.released.as_bytes())
    store_catalogue(changed, judgement.removals.catalogue)
    changed.write_record(_decided_record(judgement.exclusions.stored_in(record), judgement, record.applied))
    return Draft(run, changed)


def find_removals(run: Run, known: Catalogue, exclusions: ExclusionList) -> Removals:
    """Return the people and pictures that the list removes, with those whom `same_person.csv` joins to them."""
    has_pairs = exclusions.understood and run.exists(same_person_file.FILE)
    joined = joined_names(same_person_file.written(run, known.photos.subject)) if has_pairs else {}
    return Removals.find(known, exclusions.understood, joined)


def digests_of_edited_files(run: Run) -> EditedFileDigests:
    """Return the SHA-256 of each file that people edit. A changed digest means that the verdicts are out of date."""

    def digest(name: str) -> str:
        return hashlib.sha256(run.read(name) if run.exists(name) else b"").hexdigest()

    return EditedFileDigests(
        digest(decision_file.FILE), digest(exclusion_file.FILE), digest(same_person_file.FILE), digest(attributes.FILE)
    )


def _judge(
    run: Run, record: RunRecord, pending: Pending, loaded_embeddings: Embeddings | None, map_tasks: MapTasks
) -> _Judgement:
    """Return the splits, exclusions, identity scores, verdicts and selection of a run, without writing anything."""
    lines = decision_file.read(run)
    stored = run.frame(IMAGES, [*_PHOTO_COLUMNS, "perceptual_hash"] if len(lines) else _PHOTO_COLUMNS)
    known = pending.catalogue or _catalogue_if_needed(run, record, pending, stored)
    exclusions = ExclusionList.read(run, record, known.photos, pending.to_exclude)
    removals = find_removals(run, known, exclusions)
    last_release = pending.released or load_released(run, known)
    photos = _with_splits_and_exclusions(run, stored, record.rules, removals, last_release)
    subject_attributes = attributes.with_genders(run, photos, pending.attributes)
    photos["gender"] = photos.folder.map(subject_attributes.gender).astype("str")
    if (_was_excluded(stored) & ~photos.excluded).any():
        raise _no_longer_excluded(run)

    ears = run.frame(EARS, _EAR_COLUMNS)
    lookalikes = record.lookalikes
    has_new_genders = not photos.gender.fillna("").equals(stored.gender.fillna(""))
    if record.embedder and (lookalikes is None or has_new_genders or (photos.excluded & ~_was_excluded(stored)).any()):
        measured = scoring_a_run.score_identities(
            ears, photos, loaded_embeddings or embeddings.read(run, map_tasks), map_tasks
        )
        ears["quality"], ears["identity_score"] = measured.quality, measured.scores
        lookalikes = measured.lookalikes
        if (ears.quality.isna() & ~photos.excluded.to_numpy()[ears.photo]).any():
            raise _no_longer_excluded(run)
    homes = home_splits(photos)
    pairs = same_person_file.listed(run, lookalikes or [], homes)
    # A released subject whose photos are gone still holds their split against the same person's other names.
    gone = pd.Series(last_release.splits, dtype="str").drop(homes.index, errors="ignore")
    all_homes = pd.concat([homes, gone])
    held_back = subjects_held_back(pairs.lines, all_homes, record.rules.identity, last_release.subjects)

    standing, unmatched = match_decisions(lines, ears, photos) if len(lines) else (NO_DECISIONS, lines)
    evidence = Evidence.of_run(record, ears, photos, last_release, held_back, standing)
    verdicts = verdict_columns(evidence)
    verdicts["split"] = photos.split.astype("category").take(ears.photo).array
    first_names = joined_names(pairs.lines, homes.dropna().index)
    verdicts["same_as"] = _same_as(photos.folder, first_names).take(ears.photo).array
    ears = pd.concat([ears, verdicts], axis=1)
    joined_within_split = {name: first for name, first in first_names.items() if name not in held_back}
    last = LastRelease.of(last_release, joined_within_split)
    ears["selected"], chosen = _select(
        ears.assign(was_final=evidence.released.was_final), subject_attributes, record, last
    )
    before = stored[["folder", *_DECIDED_PHOTO_COLUMNS]]
    return _Judgement(
        before,
        photos,
        ears,
        exclusions,
        removals,
        last_release,
        chosen,
        evidence,
        unmatched,
        lookalikes,
        pairs,
        all_homes,
    )


def _catalogue_if_needed(run: Run, record: RunRecord, pending: Pending, stored: pd.DataFrame) -> Catalogue:
    """Return the run's catalogue if it has exclusions, releases or splits to draw, and otherwise an empty one."""
    has_exclusions = bool(pending.to_exclude or record.exclusions or exclusion_file.read(run))
    was_excluded = bool(_was_excluded(stored).any() or record.erased_shards)
    is_needed = has_exclusions or was_excluded or run.exists(released.FILE) or stored.source_split.isna().any()
    return load_catalogue(run) if is_needed else Catalogue.empty()


def _with_splits_and_exclusions(
    run: Run, stored: pd.DataFrame, rules: Rules, removals: Removals, last_release: Released
) -> pd.DataFrame:
    """Return the table of photos with its new `split`, `excluded` and `released_elsewhere`."""
    known, photos = removals.catalogue, stored.assign(excluded=False, picture=-1)
    if removals.understood or len(last_release.lines):
        named = run.frame(IMAGES, ["folder", "file_img", "content_hash"])
        photos = stored.assign(excluded=removals.covers(named), picture=known.pictures_of(named.content_hash))
    released_pictures = splits.released_pictures(last_release, known)
    released_splits = splits.splits_by_pictures(photos, released_pictures) | last_release.splits
    photos["split"] = splits.assign_splits(photos, rules, released_splits, known.first_names)
    photos["released_elsewhere"] = splits.is_released_elsewhere(photos, released_pictures)
    return photos.drop(columns="picture")


def _no_longer_excluded(run: Run) -> InputError:
    return InputError(
        f"{exclusion_file.FILE} and {same_person_file.FILE} in {run} no longer remove some erased photos; "
        "run the whole curate build again to restore their crops"
    )


def _same_as(subjects: pd.Series, first_names: dict[str, str]) -> pd.Series:
    """Return the name that each of these subjects takes after being joined to another; null if they keep their own."""
    named = subjects[subjects.isin(list(first_names))].map(first_names)
    return named.astype(pd.CategoricalDtype(pd.Index(sorted(set(named)), dtype="str"))).reindex(subjects.index)


def _was_excluded(stored: pd.DataFrame) -> np.ndarray:
    """Return which photos the stored table marks as excluded. A table that has just been gathered marks none."""
    return stored.excluded.fillna(False).to_numpy(bool)


def _select(
    ears: pd.DataFrame, subject_attributes: pd.DataFrame, record: RunRecord, earlier: LastRelease | None
) -> tuple[np.ndarray, Selection]:
    """Return which ears are in the final release, and a record of the choice. Joined subjects count as one."""
    kept = ears.kept.to_numpy()
    if record.as_released:
        return kept, {"problem": None}
    selected = np.zeros(len(ears), bool)
    columns = ["ear_id", "split", "folder", "photo", "height", "width", "ratio", "was_final"]
    usable = ears.loc[kept, columns]
    if (is_joined := ears.same_as[kept].notna()).any():
        usable["folder"] = usable.folder.mask(is_joined, ears.same_as[kept].astype("str"))
    selected[kept], chosen = selection.select(usable, subject_attributes, record.rules, earlier)
    return selected, chosen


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


def _write_inputs(run: Run, judgement: _Judgement, pending: Pending, applied: EditedFileDigests) -> EditedFileDigests:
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


def _write_tables(run: Run, judgement: _Judgement, into: Run) -> None:
    """Write the run's two tables with their decided columns, and the list of decisions that fit no ear."""
    decided_ear_columns = ["split", *schema.FROM_EMBEDDINGS.names, *schema.VERDICTS.names]
    tables.replace_columns(run, EARS, judgement.ears[decided_ear_columns], into)
    if not judgement.photos_before[_DECIDED_PHOTO_COLUMNS].equals(judgement.photos[_DECIDED_PHOTO_COLUMNS]):
        tables.replace_columns(run, IMAGES, judgement.photos[_DECIDED_PHOTO_COLUMNS], into)
    if len(judgement.unmatched_decisions):
        into.write(UNMATCHED, decision_file.as_csv(judgement.unmatched_decisions))
    elif into.exists(UNMATCHED):
        into.fs.rm_file(into.join(UNMATCHED))


def _findings(record: DecidedRecord, judgement: _Judgement) -> CleaningResults:
    """Return what the report shows besides the tables' own content."""
    has_thresholds = not record.as_released and not judgement.ears.empty
    return CleaningResults(
        selection=about_the_selection(record),
        warnings=warnings(record),
        what_if=try_thresholds(judgement.evidence) if has_thresholds else None,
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


def _decided_record(record: RunRecord, judgement: _Judgement, applied: EditedFileDigests) -> DecidedRecord:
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
