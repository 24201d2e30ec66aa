"""Shard files: every measurement and crop of some photos, committed by one rename."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from curate.errors import CurateError
from curate.store.run import Run
from curate.store.schema import SHARD

FOLDER = "shards"


class DamagedShardError(CurateError):
    pass


def stamps(run: Run) -> dict[str, str]:
    """The run's shards by name, each with a stamp that changes when its file does."""
    listing = run.listing(FOLDER) if run.exists(FOLDER) else {}
    return {name.removesuffix(".parquet"): str(entry) for name, entry in listing.items() if name.endswith(".parquet")}


def write(run: Run, name: str, table: pa.Table) -> None:
    buffer = pa.BufferOutputStream()
    pq.write_table(
        table,
        buffer,
        compression="none",
        use_dictionary=False,
        write_statistics=False,
        write_page_checksum=True,
    )
    run.write(f"{FOLDER}/{name}.parquet", buffer.getvalue().to_pybytes())


def from_rows(rows: list[dict[str, Any]]) -> pa.Table:
    return pa.Table.from_pylist(rows, SHARD)


def read(run: Run, name: str, columns: Sequence[str] | None = None) -> pa.Table:
    """A shard that fails its checksums is removed, so that the next build redoes it."""
    path = f"{FOLDER}/{name}.parquet"
    problem = DamagedShardError(f"shard {name} of {run} is damaged or missing; run curate build again to redo it")
    try:
        source = pa.memory_map(run.join(path)) if run.is_local else pa.BufferReader(run.read(path))
    except FileNotFoundError as error:
        raise problem from error
    try:
        file = pq.ParquetFile(source, page_checksum_verification=True)
        if file.schema_arrow.names != SHARD.names:
            raise pa.ArrowInvalid("other columns")
        return file.read(columns, use_threads=False)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        remove(run, name)
        raise problem from error


def remove(run: Run, name: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        run.fs.rm_file(run.join(f"{FOLDER}/{name}.parquet"))


def crops(run: Run, ears: pd.DataFrame) -> Iterator[tuple[Any, bytes]]:
    """Each row of `ears` (a named tuple) with its PNG, a shard at a time. Needs `ear_id` and `shard`."""
    pngs: dict[str, pa.Scalar] = {}
    current = None
    for ear in ears.sort_values("shard", kind="stable").itertuples():
        if ear.shard != current:
            current, table = ear.shard, read(run, ear.shard, ["ear_id", "crop"])
            pngs = dict(zip(table["ear_id"].to_pylist(), table["crop"], strict=True))
        yield ear, pngs[ear.ear_id].as_py()


def thumbnails(run: Run, photos: pa.Table) -> list[bytes | None]:
    """The JPEG thumbnail of each row of `photos`, which needs `path` and `shard`. None once it is erased."""
    found: dict[str, bytes | None] = {}
    for name, paths in photos.to_pandas().groupby("shard").path:
        table = read(run, name, ["path", "thumbnail"])
        table = table.filter(pc.is_in(table["path"], pa.array(paths.tolist())))
        found |= dict(zip(table["path"].to_pylist(), table["thumbnail"].to_pylist(), strict=True))
    return [found[path] for path in photos["path"].to_pylist()]


def erase(run: Run, name: str, paths: Collection[str]) -> None:
    """Rewrite a shard without these photos' crops, masks and thumbnails."""
    if all(row["erased"] for row in read(run, name, ["path", "erased"]).to_pylist() if row["path"] in paths):
        return
    blank = {"crop": None, "mask": None, "thumbnail": None, "erased": True}
    write(run, name, from_rows([row | blank if row["path"] in paths else row for row in read(run, name).to_pylist()]))
