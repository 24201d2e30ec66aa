"""Record which photos went into each export of a run, so that a removal can say which exports must be made again."""

import hashlib
from collections.abc import Iterator

import pandas as pd
import pyarrow as pa
from pydantic import BaseModel

from curate.runs.run import Run, as_parquet

FOLDER = "exported"
_FIELDS = pa.schema([("content_hash", pa.string())])
_ABOUT = b"export"


class LoggedExport(BaseModel):
    """What an export was, and where it was written."""

    path: str
    format: str
    version: str | None = None  # of a release


def add(run: Run, export: LoggedExport, content_hashes: pd.Series) -> None:
    """Store the photos of an export, in place of those of an export that it replaced.

    Each version of a release keeps its own entry, since it may have been published before it was replaced.
    """
    name = hashlib.blake2b(repr((export.path, export.version)).encode(), digest_size=8).hexdigest()
    fields = _FIELDS.with_metadata({_ABOUT: export.model_dump_json()})
    run.fs.makedirs(run.join(FOLDER), exist_ok=True)
    run.write(f"{FOLDER}/{name}.parquet", as_parquet(content_hashes.to_frame("content_hash"), fields))


def read(run: Run) -> Iterator[tuple[LoggedExport, pd.Series]]:
    """Yield each export of the run with the content hashes of its photos."""
    for name in (name for name in run.names(FOLDER) if name.endswith(".parquet")):
        with run.parquet(f"{FOLDER}/{name}") as file:
            export = LoggedExport.model_validate_json(file.schema_arrow.metadata[_ABOUT])
            content_hashes = file.read().to_pandas().content_hash
        yield export, content_hashes
