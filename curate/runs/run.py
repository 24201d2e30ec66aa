"""A run folder, on a disk or behind an fsspec URL."""

import contextlib
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from curate.errors import CurateError, InputError
from curate.files.location import Location
from curate.runs import attributes, migrations, schema
from curate.runs.record import DecidedRecord, Funnel, RunRecord, State
from curate.runs.schema import FORMAT_VERSION

INFO = "run.json"
IMAGES = "images.parquet"
EARS = "ears.parquet"
REPORT = "report.html"
UNMATCHED = "unmatched_decisions.csv"
REVIEW_CACHE = ".review"
REVIEW_LOCK = ".review.lock"
BATCH_ROWS = 65_536


class Run(Location):
    """A run folder, with methods that read and write its record and its tables.

    Get one from `open_run`, which first applies any new decisions and exclusions.
    """

    def ears(self, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """Return a table with a row for every detected ear, kept or not."""
        return self._table(EARS, columns)

    def photos(self, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """Return a table with a row for every input file."""
        return self._table(IMAGES, columns)

    def attributes(self) -> pd.DataFrame:
        """Return a table with a row for every subject, and the columns of `--attributes` as text."""
        return attributes.of_subjects(self, self.frame(IMAGES, ["folder"]).folder)

    def _table(self, name: str, columns: Sequence[str] | None) -> pd.DataFrame:
        """Return a copy of a table that the user may change. `frame` shares Arrow's read-only memory instead."""
        wanted = [columns] if isinstance(columns, str) else columns
        known = (schema.EARS if name == EARS else schema.IMAGES).names
        if unknown := [column for column in wanted or () if column not in known]:
            raise InputError(f"{name} has no column {unknown[0]!r}; it has {', '.join(known)}")
        return self.frame(name, wanted).copy()

    @property
    def funnel(self) -> Funnel:
        """The counts of what the build found, dropped and kept."""
        return self.decided().funnel

    def record(self) -> RunRecord:
        """Return the content of `run.json`. It is a `DecidedRecord` if the run is complete."""
        try:
            stored = json.loads(self.read(INFO))
            if stored["format_version"] > FORMAT_VERSION:
                raise InputError(f"{self} was written by a newer earcurate; upgrade to open it")
            stored = migrations.upgraded_record(stored)
            return (DecidedRecord if stored["state"] == State.COMPLETE else RunRecord).model_validate(stored)
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self} is not a run; make one with curate build") from error

    def decided(self) -> DecidedRecord:
        """Return the record of a complete run, or raise `InputError` if its build is not finished."""
        record = self.record()
        if not isinstance(record, DecidedRecord):
            raise self.unfinished()
        return record

    def review_cache(self) -> Path:
        """Return the folder in which a review keeps its pixels and its database. It is always on a local disk."""
        return Path(self.join(REVIEW_CACHE)) if self.is_local else Path.home() / ".cache/earcurate" / self.record().id

    def unfinished(self) -> InputError:
        """Return the error to raise when the run's build is not finished."""
        return InputError(f"the build of {self} is not finished; run the same curate build command to finish it")

    def write_record(self, record: RunRecord) -> None:
        """Write `run.json`.

        It always states the current format, so that an older earcurate refuses the files that are written next.
        """
        stored = record.as_json() | {"format_version": FORMAT_VERSION}
        self.write(INFO, json.dumps(stored, indent=2, ensure_ascii=False).encode() + b"\n")

    @contextlib.contextmanager
    def parquet(self, name: str) -> Iterator[pq.ParquetFile]:
        """Open one of the run's Parquet files. A missing or damaged file raises `CurateError`."""
        try:
            with pa.OSFile(str(Path(self.join(name)))) if self.is_local else self.open(name) as file:
                yield pq.ParquetFile(file, page_checksum_verification=True, pre_buffer=False)
        except (pa.ArrowInvalid, OSError) as error:
            if isinstance(error, OSError) and type(error) not in (OSError, FileNotFoundError):
                raise  # such as no permission; Arrow reports a failed checksum as a plain OSError
            raise CurateError(f"{name} in {self} is missing or damaged; run curate build again to redo it") from error

    def row_count(self, name: str) -> int:
        with self.parquet(name) as file:
            return file.metadata.num_rows

    def frame(self, name: str, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """Return these columns of a table as a DataFrame, which may share Arrow's read-only memory."""
        return self.arrow(name, columns).to_pandas(self_destruct=True, split_blocks=True)

    def arrow(self, name: str, columns: Sequence[str] | None = None) -> pa.Table:
        """Return these columns of a table, or all of them, as an Arrow table."""
        with self.parquet(name) as file:
            return _in_current_format(name, file.read(columns), columns)

    def batches(self, name: str, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """Yield these columns of a table, a row group at a time."""
        with self.parquet(name) as file:
            for group in range(file.num_row_groups):
                yield _in_current_format(name, file.read_row_group(group, columns), columns)

    def rows(self, name: str, numbers: Iterable[int], columns: Sequence[str] | None = None) -> pd.DataFrame:
        """Return the rows with these numbers, indexed by number. Only one row group is in memory at a time."""
        wanted = pd.Index(sorted(set(numbers)), dtype="int64")
        with self.parquet(name) as file:
            parts, start = [_in_current_format(name, file.schema_arrow.empty_table(), columns)], 0
            for group in range(file.num_row_groups):
                end = start + file.metadata.row_group(group).num_rows
                inside = wanted[wanted.searchsorted(start) : wanted.searchsorted(end)]
                if len(inside):
                    parts.append(
                        _in_current_format(name, file.read_row_group(group, columns), columns).take(
                            inside.to_numpy() - start
                        )
                    )
                start = end
        return pa.concat_tables(parts).to_pandas().set_axis(wanted)

    @contextlib.contextmanager
    def writer(self, name: str, fields: pa.Schema) -> Iterator[pq.ParquetWriter]:
        """Yield a writer for a Parquet file, which replaces the old file when the block succeeds."""
        with self.replacing(name) as file, _parquet_writer(file, fields) as writer:
            yield writer


def as_parquet(table: pd.DataFrame, fields: pa.Schema) -> bytes:
    """Return these fields of a table as a Parquet file, with the metadata of `fields`."""
    file = io.BytesIO()
    with _parquet_writer(file, fields) as writer:
        writer.write_table(pa.Table.from_pandas(table, fields, preserve_index=False).cast(fields))
    return file.getvalue()


def _parquet_writer(file: IO[bytes], fields: pa.Schema) -> pq.ParquetWriter:
    repeated = [column for column in fields.names if column in _REPEATED]
    return pq.ParquetWriter(
        file,
        fields,
        use_dictionary=[*repeated, _ITEMS_OF_FAILED],
        write_statistics=repeated,
        write_page_checksum=True,
    )


# Columns with few different values, which are stored with dictionary encoding.
_REPEATED = {
    *("split", "source_split", "folder", "subject", "status", "gender"),
    *("side", "model_side", "reason", "shard", "place", "removal"),
}
_ITEMS_OF_FAILED = "failed.list.element"


def _in_current_format(name: str, table: pa.Table, columns: Sequence[str] | None) -> pa.Table:
    """Return these columns of a table, with defaults in those that its older format lacks."""
    return migrations.with_later_columns(table, schema.EARS if name == EARS else schema.IMAGES, columns)
