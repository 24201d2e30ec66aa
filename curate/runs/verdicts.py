"""Apply the rules, the exclusion list and the reviewers' decisions to a measured run. No network runs here."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from curate.curation import filters, selection
from curate.curation.columns import BOX, FACE
from curate.curation.review_matching import match_decisions
from curate.curation.selection import Selection
from curate.errors import InputError
from curate.runs import decisions, erasing, exclusion_file, schema
from curate.runs.exclusion_list import ExclusionList
from curate.runs.funnel import count_funnel
from curate.runs.record import DecidedRecord, RunRecord, Said, State
from curate.runs.report import write_report
from curate.runs.run import EARS, IMAGES, UNMATCHED, Run

log = logging.getLogger(__name__)

_PHOTO_COLUMNS = [
    *("split", "source_split", "folder", "file_img", "status", "width", "height", "bytes", "detections"),
    *("gender", *FACE, "copy_group", "copy_elsewhere", "excluded"),
]
_EAR_COLUMNS = [
    *("ear_id", "folder", "file_img", "photo", *BOX, "height", "width", "ratio", "mask_per"),
    *("ear_nonear", "model_side", "side_score", "score", "angle"),
]
_DECIDED_OF_PHOTOS = ["split", "excluded"]


@dataclass(frozen=True)
class _Judgement:
    photos_before: pd.DataFrame  # `folder` and `_DECIDED_OF_PHOTOS`, as stored
    photos: pd.DataFrame
    ears: pd.DataFrame
    listed: ExclusionList
    selection: Selection
    unmatched_decisions: pd.DataFrame

    @property
    def newly_excluded(self) -> pd.Series:
        return self.photos.excluded & ~_was_excluded(self.photos_before)


def decide(
    run: Run, record: RunRecord, to_exclude: Sequence[str] = (), splits_before: pd.DataFrame | None = None
) -> DecidedRecord:
    """Rewrite the verdicts and the report under `record.rules`. Hold the run's lock.

    Whatever can be refused is refused before the first write.
    """
    applied = what_people_said(run)
    judgement = _judge(run, record, to_exclude)
    _log_moves(judgement.photos_before if splits_before is None else splits_before, judgement.photos)

    if to_exclude:
        exclusion_file.add(run, to_exclude)
        applied = applied._replace(exclusions=what_people_said(run).exclusions)
    to_erase = erasing.paths_by_shard(run, judgement.photos, judgement.listed)
    record = judgement.listed.remember(run, record, judgement.photos)
    record = record.replace(state=State.DECIDING, erased_shards=sorted(to_erase))
    run.write_record(record)
    erasing.erase_from_shards(run, to_erase)
    if judgement.newly_excluded.any():
        erasing.erase_review_leftovers(run)
    _write_tables(run, judgement)

    decided = _decided(record, judgement, applied)
    write_report(run, decided, judgement.ears)
    run.write_record(decided)
    return decided


def what_people_said(run: Run) -> Said:
    def digest(name: str) -> str:
        return hashlib.sha256(run.read(name) if run.exists(name) else b"").hexdigest()

    return Said(digest(decisions.FILE), digest(exclusion_file.FILE))


def _judge(run: Run, record: RunRecord, to_exclude: Sequence[str]) -> _Judgement:
    lines = decisions.read(run)
    columns = list(_PHOTO_COLUMNS)  # the hashes are large, and read only where they are needed
    if len(lines):
        columns.append("perceptual_hash")
    if to_exclude or record.exclusions or run.exists(exclusion_file.FILE):
        columns.append("content_hash")
    stored = run.frame(IMAGES, columns)

    listed = ExclusionList.read(run, record, stored, to_exclude)
    photos = stored.assign(split=selection.assign_splits(stored, record.rules), excluded=listed.excluded(stored))
    if (_was_excluded(stored) & ~photos.excluded).any():
        raise InputError(
            f"lines have left {exclusion_file.FILE} in {run}; run the whole curate build again to restore their crops"
        )

    ears = run.frame(EARS, _EAR_COLUMNS)
    standing, unmatched = match_decisions(lines, ears, photos) if len(lines) else (filters.NO_DECISIONS, lines)
    verdicts = filters.verdicts(ears, photos, record.rules, standing, record.as_released)
    verdicts["split"] = photos.split.astype("category").take(ears.photo).array
    ears = pd.concat([ears, verdicts], axis=1)
    ears["selected"], chosen = _select(ears, photos, record)
    return _Judgement(stored[["folder", *_DECIDED_OF_PHOTOS]], photos, ears, listed, chosen, unmatched)


def _was_excluded(stored: pd.DataFrame) -> np.ndarray:
    """Tables that have just been gathered do not say yet."""
    return stored.excluded.fillna(False).to_numpy(bool)


def _select(ears: pd.DataFrame, photos: pd.DataFrame, record: RunRecord) -> tuple[np.ndarray, Selection]:
    kept = ears.kept.to_numpy()
    if record.as_released:
        return kept, {"problem": None}
    genders = photos[["folder", "gender"]].drop_duplicates("folder").set_index("folder").gender
    selected = np.zeros(len(ears), bool)
    columns = ["ear_id", "split", "folder", "height", "width", "ratio"]
    selected[kept], chosen = selection.select(ears.loc[kept, columns], genders, record.rules)
    return selected, chosen


def _log_moves(before: pd.DataFrame, photos: pd.DataFrame) -> None:
    for split, count in selection.moved_subjects(before, photos).split.value_counts().items():
        log.warning(f"{count:,} subjects move to the {split} split")


def _write_tables(run: Run, judgement: _Judgement) -> None:
    _replace_columns(run, EARS, schema.EARS, judgement.ears[["split", *schema.VERDICTS.names]])
    if not judgement.photos_before[_DECIDED_OF_PHOTOS].equals(judgement.photos[_DECIDED_OF_PHOTOS]):
        _replace_columns(run, IMAGES, schema.IMAGES, judgement.photos[_DECIDED_OF_PHOTOS])
    if len(judgement.unmatched_decisions):
        run.write(UNMATCHED, decisions.as_csv(judgement.unmatched_decisions))
    elif run.exists(UNMATCHED):
        run.fs.rm_file(run.join(UNMATCHED))


def _replace_columns(run: Run, name: str, wanted: pa.Schema, columns: pd.DataFrame) -> None:
    """Rewrite a table a row group at a time. An excluded ear loses its mask."""
    others = [column for column in wanted.names if column not in columns]
    start = 0
    with run.writer(name, wanted) as writer:
        for batch in run.batches(name, others):
            part = columns.iloc[start : start + len(batch)]
            start += len(batch)
            for column in part:
                batch = batch.append_column(column, pa.array(part[column]))
            if "reason" in part and (erased := (part.reason == "excluded").to_numpy()).any():
                masks = batch["mask"].take(pa.array(np.arange(len(batch)), mask=erased))
                batch = batch.drop_columns("mask").append_column("mask", masks)
            writer.write_table(schema.conform(batch, wanted))


def _decided(record: RunRecord, judgement: _Judgement, applied: Said) -> DecidedRecord:
    outcome = {
        "state": State.COMPLETE,
        "funnel": count_funnel(judgement.ears, judgement.photos),
        "selection": judgement.selection,
        "unmatched_decisions": len(judgement.unmatched_decisions),
        "unmatched_exclusions": judgement.listed.unmatched,
        "nearest_names": judgement.listed.nearest_names(judgement.photos),
        "applied": applied,
    }
    return DecidedRecord.model_validate(dict(record) | outcome)
