"""Apply the rules, the exclusion list and the reviewers' decisions to a measured run. No network runs here."""

import contextlib
import hashlib
import logging
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from curate.curation import filters, selection
from curate.curation.columns import BOX, FACE
from curate.curation.review_matching import match_decisions
from curate.curation.settings import Rules
from curate.errors import InputError
from curate.runs import decisions, exclusion_file, schema, shards
from curate.runs.exclusion_list import ExclusionList
from curate.runs.funnel import count_funnel
from curate.runs.lock import locked
from curate.runs.report import write_report
from curate.runs.run import EARS, IMAGES, Run
from curate.runs.schema import conform

log = logging.getLogger(__name__)

UNMATCHED, REVIEW_CACHE, REVIEW_LOCK = "unmatched_decisions.csv", ".review", ".review.lock"
_PHOTO_COLUMNS = [
    *(
        "split",
        "source_split",
        "folder",
        "file_img",
        "status",
        "width",
        "height",
        "bytes",
        "detections",
        "gender",
    ),
    *(*FACE, "copy_group", "copy_elsewhere", "excluded"),
]
_EAR_COLUMNS = [
    *("ear_id", "folder", "file_img", "photo", *BOX, "height", "width", "ratio", "mask_per"),
    *("ear_nonear", "model_side", "side_score", "score", "angle"),
]


def open_run(url: str | Path) -> Run:
    """A finished run, with its tables brought up to date with its decisions and exclusion list."""
    run = Run(url)
    if _is_current(run, _measured_info(run)):
        return run
    with locked(run, wait=600):  # the processes of one training job all arrive here together
        info = _measured_info(run)
        if not _is_current(run, info):
            decide(run, info)
    return run


def _measured_info(run: Run) -> dict[str, Any]:
    info = run.info()
    if info["state"] == "measuring":
        raise InputError(f"the build of {run} is not finished; run the same curate build command to finish it")
    return info


def _people_said(run: Run) -> list[str]:
    return [
        hashlib.sha256(run.read(name) if run.exists(name) else b"").hexdigest()
        for name in (decisions.FILE, exclusion_file.FILE)
    ]


def _is_current(run: Run, info: dict[str, Any]) -> bool:
    if info["state"] != "complete":
        return False
    funnel = info["funnel"]
    keeps_conflicts = funnel["copies_elsewhere"] and "conflict" not in funnel["dropped"]  # as 0.1.0 did
    return info["applied"] == _people_said(run) and not (keeps_conflicts and not info["as_released"])


def decide(
    run: Run, info: dict[str, Any], to_exclude: Sequence[str] = (), splits_before: pd.DataFrame | None = None
) -> dict[str, Any]:
    """Rewrite the verdicts and the report under `info["rules"]`, and return the new `run.json`. Hold the lock.

    Anything that can be refused is refused before the first write.
    """
    rules, applied = Rules(**info["rules"]), _people_said(run)
    lines = decisions.read(run)
    hashes = ["perceptual_hash"] * (len(lines) > 0)
    hashes += ["content_hash"] * (bool(to_exclude) or bool(info["exclusions"]) or run.exists(exclusion_file.FILE))
    stored = run.frame(IMAGES, _PHOTO_COLUMNS + hashes)
    listed = ExclusionList.read(run, info, stored, to_exclude)
    photos = stored.assign(split=selection.assign_splits(stored, rules), excluded=listed.excluded(stored))
    was_excluded = stored.excluded.fillna(False).to_numpy(bool)
    if (was_excluded & ~photos.excluded).any():
        raise InputError(
            f"lines have left {exclusion_file.FILE} in {run}; run the whole curate build again to restore their crops"
        )
    ears, unmatched = _judge(run.frame(EARS, _EAR_COLUMNS), photos, lines, rules, info["as_released"])
    ears["selected"], chosen = _select(ears, photos, rules, info["as_released"])
    _log_moves(stored if splits_before is None else splits_before, photos)

    if to_exclude:
        exclusion_file.add(run, to_exclude)
        applied[1] = _people_said(run)[1]
    info = _erase(run, info | listed.outcome(photos), photos, listed, is_new=photos.excluded & ~was_excluded)
    _replace_columns(run, EARS, schema.EARS, ears[["split", *schema.VERDICTS.names]])
    if not stored[["split", "excluded"]].equals(photos[["split", "excluded"]]):
        _replace_columns(run, IMAGES, schema.IMAGES, photos[["split", "excluded"]])
    _write_unmatched(run, unmatched)
    info |= {
        "funnel": count_funnel(ears, photos),
        "selection": chosen,
        "unmatched_decisions": len(unmatched),
        "applied": applied,
        "state": "complete",
    }
    write_report(run, info, ears)
    run.write_info(info)
    return info


def _judge(
    ears: pd.DataFrame, photos: pd.DataFrame, lines: pd.DataFrame, rules: Rules, as_released: bool
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The ears with their verdicts, and the reviewers' lines that fit no ear."""
    standing, unmatched = pd.DataFrame(columns=["decision", "side"], index=pd.Index([], dtype=int)), lines
    if len(lines):
        standing, unmatched = match_decisions(lines, ears, photos)
    verdicts = filters.verdicts(ears, photos, rules, standing, as_released)
    verdicts["split"] = photos.split.astype("category").take(ears.photo).array
    return pd.concat([ears, verdicts], axis=1), unmatched


def _log_moves(before: pd.DataFrame, photos: pd.DataFrame) -> None:
    old, new = (table[["folder", "split"]].dropna().drop_duplicates() for table in (before, photos))
    known = new[new.folder.isin(old.folder)].merge(old, how="left", indicator=True)
    for split, count in known[known["_merge"] == "left_only"].split.value_counts().items():
        log.warning(f"{count:,} subjects move to the {split} split")


def _erase(
    run: Run, info: dict[str, Any], photos: pd.DataFrame, listed: ExclusionList, is_new: pd.Series
) -> dict[str, Any]:
    """Remove the excluded photos' pixels from wherever the run holds them. Returns `run.json` as it then is."""
    gone = run.rows(IMAGES, np.flatnonzero(photos.excluded), ["path", "shard"])
    paths = {name: set(group.path) for name, group in gone.groupby("shard")}
    if listed.understood:
        paths |= _excluded_in_unused_shards(run, listed)
    info = info | {"state": "deciding", "erased_shards": sorted(paths)}
    run.write_info(info)
    for name, excluded in paths.items():
        shards.erase(run, name, excluded)
    if listed.understood:
        run.remove_partials(shards.FOLDER)
    if is_new.any() and run.exists(REVIEW_CACHE):
        # A running review holds the lock, and takes the excluded ears out of its own folder.
        with contextlib.suppress(InputError), locked(run, REVIEW_LOCK):
            shutil.rmtree(run.join(REVIEW_CACHE), ignore_errors=True)
    return info


def _excluded_in_unused_shards(run: Run, listed: ExclusionList) -> dict[str, set[str]]:
    """The tables leave out those that a larger build made before a trial with --limit."""
    paths = {}
    for name in shards.stamps(run).keys() - set(run.frame(IMAGES, ["shard"]).shard.unique()):
        try:
            rows = shards.read(run, name, ["path", "folder", "file_img", "content_hash"]).to_pandas()
        except shards.DamagedShardError:
            shards.remove(run, name)
            continue
        if excluded := set(rows.path[listed.named(rows)]):
            paths[name] = excluded
    return paths


def _write_unmatched(run: Run, unmatched: pd.DataFrame) -> None:
    if len(unmatched):
        run.write(UNMATCHED, decisions.as_csv(unmatched))
    elif run.exists(UNMATCHED):
        run.fs.rm_file(run.join(UNMATCHED))


def remove_unused_shards(run: Run, used: list[str]) -> None:
    for name in shards.stamps(run).keys() - set(used):
        shards.remove(run, name)
    run.remove_partials(shards.FOLDER)


def _select(
    ears: pd.DataFrame, photos: pd.DataFrame, rules: Rules, as_released: bool
) -> tuple[np.ndarray, dict[str, Any]]:
    if as_released:
        return ears.kept.to_numpy(), {"problem": None}
    usable = ears.kept.to_numpy()
    genders = photos[["folder", "gender"]].drop_duplicates("folder").set_index("folder").gender
    selected = np.zeros(len(ears), bool)
    columns = ["ear_id", "split", "folder", "height", "width", "ratio"]
    selected[usable], record = selection.select(ears.loc[usable, columns], genders, rules)
    return selected, record


def _replace_columns(run: Run, name: str, wanted: pa.Schema, columns: pd.DataFrame) -> None:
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
            writer.write_table(conform(batch, wanted))
