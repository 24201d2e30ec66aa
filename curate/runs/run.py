"""A run folder, on a disk or behind an fsspec URL."""

import contextlib
import json
import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from curate.errors import CurateError, InputError
from curate.files.location import Location
from curate.runs.schema import FORMAT_VERSION

INFO, IMAGES, EARS, REPORT = "run.json", "images.parquet", "ears.parquet", "report.html"
PARTIAL = ".partial"
BATCH_ROWS = 65_536


class Run(Location):
    """`run.json`'s `state` goes from `measuring` through `deciding` to `complete`."""

    def info(self) -> dict[str, Any]:
        try:
            info = json.loads(self.read(INFO))
            version = info["format_version"]
            info["state"]
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self} is not a run; make one with curate build") from error
        if version > FORMAT_VERSION:
            raise InputError(f"{self} was written by a newer earcurate; upgrade to open it")
        return info

    def write_info(self, info: dict[str, Any]) -> None:
        self.write(INFO, json.dumps(info, indent=2, ensure_ascii=False).encode() + b"\n")

    def write(self, name: str, data: bytes) -> None:
        with self.replacing(name) as file:
            file.write(data)

    @contextlib.contextmanager
    def replacing(self, name: str) -> Iterator[IO[bytes]]:
        """Write a file so that readers, and a crash, see all of it or none."""
        parent, slash, base = name.rpartition("/")
        partial = self.join(f"{parent}{slash}.{base}.{uuid.uuid4().hex[:8]}{PARTIAL}")
        try:
            with self.fs.open(partial, "wb") as file:
                yield file
                if self.is_local:
                    file.flush()
                    os.fsync(file.fileno())
            self.fs.mv(partial, self.join(name))
        except BaseException as error:
            with contextlib.suppress(OSError):
                self.fs.rm_file(partial)
            if isinstance(error, OSError):
                cause = error.strerror or error
                raise CurateError(
                    f"cannot write {name} in {self}: {cause}; mend that and run the command again"
                ) from error
            raise

    def remove_partials(self, folder: str = "") -> None:
        for name in self.names(folder):
            if name.endswith(PARTIAL) and "decisions" not in name:  # a review may be writing those now
                self.fs.rm_file(self.join(f"{folder}/{name}".lstrip("/")))

    @contextlib.contextmanager
    def parquet(self, name: str) -> Iterator[pq.ParquetFile]:
        try:
            with pa.OSFile(str(Path(self.join(name)))) if self.is_local else self.open(name) as file:
                yield pq.ParquetFile(file, page_checksum_verification=True, pre_buffer=False)
        except (pa.ArrowInvalid, FileNotFoundError) as error:
            raise CurateError(f"{name} in {self} is missing or damaged; run curate build again to redo it") from error

    def frame(self, name: str, columns: Sequence[str] | None = None) -> pd.DataFrame:
        with self.parquet(name) as file:
            return file.read(columns).to_pandas(self_destruct=True, split_blocks=True)

    def batches(self, name: str, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        with self.parquet(name) as file:
            for group in range(file.num_row_groups):
                yield file.read_row_group(group, columns)

    def rows(self, name: str, numbers: Iterable[int], columns: Sequence[str] | None = None) -> pd.DataFrame:
        """Some rows of a table, indexed by their number, holding one row group at a time."""
        wanted = pd.Index(sorted(set(numbers)), dtype="int64")
        with self.parquet(name) as file:
            parts, start = [file.schema_arrow.empty_table().select(columns or file.schema_arrow.names)], 0
            for group in range(file.num_row_groups):
                end = start + file.metadata.row_group(group).num_rows
                inside = wanted[wanted.searchsorted(start) : wanted.searchsorted(end)]
                if len(inside):
                    parts.append(file.read_row_group(group, columns).take(inside.to_numpy() - start))
                start = end
        return pa.concat_tables(parts).to_pandas().set_axis(wanted)

    @contextlib.contextmanager
    def writer(self, name: str, schema: pa.Schema) -> Iterator[pq.ParquetWriter]:
        repeated = [column for column in schema.names if column in _REPEATED]
        with (
            self.replacing(name) as file,
            pq.ParquetWriter(
                file, schema, use_dictionary=repeated, write_statistics=repeated, write_page_checksum=True
            ) as writer,
        ):
            yield writer


_REPEATED = {"split", "source_split", "folder", "status", "gender", "side", "model_side", "reason", "shard"}
