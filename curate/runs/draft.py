"""Read a run as it would be after a change, without making the change."""

from contextlib import AbstractContextManager

import pyarrow.parquet as pq

from curate.runs.run import Run


class Draft(Run):
    """A run in which the files of the folder `changed` stand in for its own. It is only for reading."""

    def __init__(self, run: Run, changed: Run) -> None:
        vars(self).update(vars(run))
        self._changed = changed

    def exists(self, name: str = "") -> bool:
        return self._changed.exists(name) or super().exists(name)

    def read(self, name: str) -> bytes:
        return self._changed.read(name) if self._changed.exists(name) else super().read(name)

    def parquet(self, name: str) -> AbstractContextManager[pq.ParquetFile]:  # type: ignore[override]
        return self._changed.parquet(name) if self._changed.exists(name) else super().parquet(name)
