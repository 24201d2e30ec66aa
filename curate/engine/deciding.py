"""Apply the rules, the exclusion list and the reviewers' decisions to a measured run. No network runs here."""

import hashlib
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from curate.curation import filters, selection
from curate.curation.decisions import match_decisions, match_exclusions
from curate.curation.settings import Rules
from curate.engine.funnel import count_funnel
from curate.engine.report import write_report
from curate.engine.tables import conform
from curate.errors import InputError
from curate.store import decisions, exclusions, schema, shards
from curate.store.lock import locked
from curate.store.run import EARS, IMAGES, Run

UNMATCHED, REVIEW_CACHE = "unmatched_decisions.csv", ".review"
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
    *(*schema.FACE, "copy_group", "copy_elsewhere", "excluded"),
]
_EAR_COLUMNS = [
    *("ear_id", "folder", "file_img", "photo", *schema.BOX, "height", "width", "ratio", "mask_per"),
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
        for name in (decisions.FILE, exclusions.FILE)
    ]


def _is_current(run: Run, info: dict[str, Any]) -> bool:
    return info["state"] == "complete" and info["applied"] == _people_said(run)


def decide(run: Run, info: dict[str, Any]) -> dict[str, Any]:
    """Rewrite the verdicts and the report under `info["rules"]`, and return the new `run.json`. Hold the lock."""
    rules, applied = Rules(**info["rules"]), _people_said(run)
    entries, lines = exclusions.read(run), decisions.read(run)
    if set(info["exclusions"]) - set(entries) and info["erased_shards"]:
        raise InputError(
            f"lines have left {exclusions.FILE} in {run}; run the whole curate build again to restore their crops"
        )
    photos = run.frame(IMAGES, _PHOTO_COLUMNS + ["perceptual_hash"] * (len(lines) > 0))
    ears = run.frame(EARS, _EAR_COLUMNS)
    before = photos[["split", "excluded"]]
    excluded, unknown = match_exclusions({entry: exclusions.readings(entry) for entry in entries}, photos)
    photos = photos.assign(split=selection.assign_splits(photos, rules), excluded=excluded)
    standing, unmatched = pd.DataFrame(columns=["decision", "side"], index=pd.Index([], dtype=int)), lines
    if len(lines):
        standing, unmatched = match_decisions(lines, ears, photos)
    verdicts = filters.verdicts(ears, photos, rules, standing, info["as_released"])
    verdicts["split"] = photos.split.astype("category").take(ears.photo).array
    ears = pd.concat([ears, verdicts], axis=1)
    ears["selected"], chosen = _select(ears, photos, rules, info["as_released"])

    gone = run.rows(IMAGES, np.flatnonzero(excluded), ["path", "shard"])
    info = info | {"state": "deciding", "exclusions": entries, "erased_shards": sorted(set(gone.shard))}
    run.write_info(info)
    for name, group in gone.groupby("shard"):
        shards.erase(run, name, set(group.path))
    if (excluded & ~before.excluded.fillna(False).to_numpy(bool)).any() and run.exists(REVIEW_CACHE):
        shutil.rmtree(run.join(REVIEW_CACHE), ignore_errors=True)
    if excluded.any():
        remove_unused_shards(run, run.frame(IMAGES, ["shard"]).shard.unique().tolist())
    _replace_columns(run, EARS, schema.EARS, ears[["split", *schema.VERDICTS.names]])
    if not before.equals(photos[["split", "excluded"]]):
        _replace_columns(run, IMAGES, schema.IMAGES, photos[["split", "excluded"]])
    if len(unmatched):
        run.write(UNMATCHED, decisions.as_csv(unmatched))
    elif run.exists(UNMATCHED):
        run.fs.rm_file(run.join(UNMATCHED))
    info |= {
        "funnel": count_funnel(ears, photos),
        "selection": chosen,
        "unmatched_decisions": len(unmatched),
        "unmatched_exclusions": unknown,
        "applied": applied,
        "state": "complete",
    }
    write_report(run, info, ears)
    run.write_info(info)
    return info


def remove_unused_shards(run: Run, used: list[str]) -> None:
    for name in shards.stamps(run).keys() - set(used):
        shards.remove(run, name)
    run.remove_partials(shards.FOLDER)


def _select(
    ears: pd.DataFrame, photos: pd.DataFrame, rules: Rules, as_released: bool
) -> tuple[np.ndarray, dict[str, Any]]:
    if as_released:
        return ears.kept.to_numpy(), {"problem": None}
    # A picture filed under two subjects or splits has a wrong label or leaks, until a person says which to keep.
    usable = (ears.kept & (ears.reviewed | ~photos.copy_elsewhere.to_numpy(bool)[ears.photo])).to_numpy()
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
