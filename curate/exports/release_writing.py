"""The CSV release: `automatic/` and `final/`, their statistics, a dataset card and checksums."""

import hashlib
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from jinja2 import Environment, PackageLoader
from pyarrow import csv

from curate.files.spreadsheet import guard
from curate.runs import audit
from curate.runs.record import RunRecord
from curate.runs.run import BATCH_ROWS, EARS, IMAGES, Run
from curate.runs.schema import RELEASE_COLUMNS
from curate.sources.manifest import is_manifest

_OF_PHOTO = {"copy_elsewhere": "copy_elsewhere", "photo_width": "width", "photo_height": "height"}
_USERS_TEXT = ("folder", "file_img", "same_as")
_ORDER = ["folder", "file_img", "num_object"]


def write_release(run: Run, out: Path) -> int:
    """Write the release into an empty folder and return the number of kept ears."""
    record = run.decided()
    versions = {"automatic": "kept"} | ({} if record.selection["problem"] else {"final": "selected"})
    splits = sorted(run.frame(IMAGES, ["split"]).split.unique())
    statistics = []
    for version, flag in versions.items():
        (out / version).mkdir()
        for split in splits:
            table = _ears(run, flag, split)
            _write_csv(table, out / version / f"{split}.csv")
            if len(table):
                statistics.append({"release": version, "split": split} | _statistics(table))
    pd.DataFrame(statistics, columns=statistics[0] if statistics else ["release", "split"]).to_csv(
        out / "statistics.csv", index=False, lineterminator="\n"
    )
    template = Environment(
        loader=PackageLoader("curate.exports", "."), trim_blocks=True, keep_trailing_newline=True
    ).get_template("dataset_card.md")
    (out / "README.md").write_bytes(
        template.render(
            info=record.as_json(), statistics=statistics, audit=audit.outcome(run), root=_root_options(record)
        ).encode()
    )
    (out / "SHA256SUMS").write_bytes("".join(_checksums(out)).encode())
    return record.funnel["kept"]


def _root_options(record: RunRecord) -> str:
    """How a reader names their own copy of the photos."""
    if record.subject_pattern:
        return f"PHOTOS --subject-pattern {shlex.quote(record.subject_pattern)}"
    return "MANIFEST.csv" if is_manifest(record.root or "") else "PHOTOS"


def _ears(run: Run, flag: str, split: str) -> pa.Table:
    stored = [column for column in RELEASE_COLUMNS if column not in _OF_PHOTO]
    parts = [
        batch.filter(pc.and_(batch[flag], pc.equal(batch["split"], split)))
        for batch in run.batches(EARS, [*stored, "photo", flag])
    ]
    if not parts:
        return pa.table({name: pa.array([], pa.string()) for name in RELEASE_COLUMNS})
    table = pa.concat_tables(parts)
    with run.parquet(IMAGES) as file:
        photos = file.read(list(_OF_PHOTO.values()))
    for name, column in _OF_PHOTO.items():
        table = table.append_column(name, photos[column].take(table["photo"]))
    return table.select(RELEASE_COLUMNS)


def _write_csv(table: pa.Table, path: Path) -> None:
    """Sorted, so that the bytes do not depend on the order in which the source gave its photos."""
    order = pc.sort_indices(table, [(name, "ascending") for name in _ORDER])
    with path.open("wb") as file:
        file.write(",".join(RELEASE_COLUMNS).encode() + b"\n")
        for start in range(0, len(table), 4 * BATCH_ROWS):
            part = table.take(order[start : start + 4 * BATCH_ROWS])
            columns = {name: part[name] for name in RELEASE_COLUMNS}
            columns |= {name: pa.array(guard(part[name].to_pandas())) for name in _USERS_TEXT}
            columns |= {name: pa.array(part[name].to_numpy().round(4)) for name in ("ratio", "mask_per")}
            csv.write_csv(pa.table(columns), file, csv.WriteOptions(include_header=False))


def _statistics(table: pa.Table) -> dict[str, Any]:
    """The rows of the paper's Table 4. Sizes are width x height."""
    counts = pc.value_counts(pc.coalesce(table["same_as"], table["folder"])).field("counts").to_numpy()
    height, width = (table[name].to_numpy().astype(np.int64) for name in ("height", "width"))
    by_area = height * width * 2**20 + height  # the height breaks ties
    smallest, largest = by_area.argmin(), by_area.argmax()
    return {
        "subjects": len(counts),
        "ears": len(table),
        "mean_per_subject": round(float(counts.mean()), 1),
        "min_per_subject": int(counts.min()),
        "max_per_subject": int(counts.max()),
        "mean_ratio": round(float((height / width).mean()), 2),
        "mean_height": round(float(height.mean()), 1),
        "mean_width": round(float(width.mean()), 1),
        "smallest": f"{width[smallest]}x{height[smallest]}",
        "largest": f"{width[largest]}x{height[largest]}",
    }


def _checksums(out: Path) -> Iterator[str]:
    for path in sorted(path for path in out.rglob("*") if path.is_file()):
        with path.open("rb") as file:
            yield f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {path.relative_to(out).as_posix()}\n"
