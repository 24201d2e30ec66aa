"""Read the ears that go into an export: the kept ears of each run, under the names that they have in the export."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from curate.runs import attributes, schema, shards
from curate.runs.record import DecidedRecord
from curate.runs.run import EARS, IMAGES, Run

_ALWAYS_READ = ["ear_id", "folder", "same_as", "kept", "selected"]
_ADDED_COLUMNS = pa.schema([("subject", pa.string()), ("run", pa.string()), ("stored_id", pa.string())])


def _nothing_left_out() -> pd.DataFrame:
    return pd.DataFrame({"reason": [], "instead": []}, pd.Index([], dtype=int), dtype="str")


@dataclass(frozen=True)
class RunPart:
    """One run's contribution to an export, which the code calls a *part*.

    The fields after `record` matter only in an export of several runs, where `curate.releases.combining` fills them in.
    """

    run: Run
    record: DecidedRecord
    name: str = ""
    # The kept ears that are not exported, by row number, with a `reason` and what the export has `instead`.
    left_out: pd.DataFrame = field(default_factory=_nothing_left_out)
    renamed: dict[str, str] = field(default_factory=dict)  # the new name of each subject that is renamed in the export
    clashing: tuple[str, ...] = ()  # ear ids that an earlier part has too; this part's name is added to them
    removed_elsewhere: tuple[str, ...] = ()  # the folders of people whom another run excludes
    # The other runs' copies of its photos: each one's fingerprint, and as `copy_of` the content hash of the photo here.
    copies_elsewhere: pd.DataFrame = field(default_factory=pd.DataFrame)

    def batches(self, columns: Sequence[str], final: bool = False, every: bool = False) -> Iterator[pa.Table]:
        """Yield these columns of the exported ears, a batch at a time.

        `final` gives only the selected ears, and `every` gives all ears of the run, dropped ones too. Besides the
        stored columns there are `subject`, `run` (the part's name) and `stored_id` (the ear's id in its run).
        """
        stored = [name for name in dict.fromkeys([*_ALWAYS_READ, *columns]) if name not in _ADDED_COLUMNS.names]
        start = 0
        for batch in self.run.batches(EARS, stored):
            is_left_out = np.isin(np.arange(start, start + len(batch)), self.left_out.index)
            start += len(batch)
            is_in = batch["selected" if final else "kept"].to_numpy() & ~is_left_out
            yield self._with_export_names(batch if every else batch.filter(is_in)).select(columns)

    def table(self, columns: Sequence[str], final: bool = False, every: bool = False) -> pa.Table:
        """Return the ears of `batches` as one table."""
        empty = pa.unify_schemas([schema.EARS, _ADDED_COLUMNS]).empty_table().select(columns)
        return pa.concat_tables([empty, *self.batches(columns, final, every)])

    def crops(self, final: bool) -> Iterator[tuple[Any, bytes]]:
        """Yield each exported ear as a named tuple of its columns, with its stored PNG."""
        for batch in self.batches(
            [*(name for name in schema.EARS.names if name != "mask"), *_ADDED_COLUMNS.names], final
        ):
            yield from self.crops_of(batch.to_pandas())

    def crops_of(self, ears: pd.DataFrame) -> Iterator[tuple[Any, bytes]]:
        """Yield each of these ears with its stored PNG. `ears` needs `ear_id`, `stored_id` and `shard`."""
        for ear, png in shards.crops(self.run, ears.assign(ear_id=ears.stored_id)):
            yield ear._replace(ear_id=ears.ear_id[ear.Index]), png  # type: ignore[attr-defined]

    def attributes(self) -> pd.DataFrame:
        """Return the subjects' attributes, indexed by folder. `gender` is always among them."""
        return attributes.with_genders(self.run, self.run.frame(IMAGES, ["folder", "gender"]))

    def ids_in_export(self, stored_ids: pa.ChunkedArray | pa.Array) -> pa.ChunkedArray | pa.Array:
        """Return the ids that these ears of the run have in the export."""
        if not self.clashing:
            return stored_ids
        marked = pc.binary_join_element_wise(stored_ids, self.name.replace(".", "-"), "-")
        return pc.if_else(pc.is_in(stored_ids, pa.array(self.clashing)), marked, stored_ids)

    def _with_export_names(self, ears: pa.Table) -> pa.Table:
        """Return the ears with the ids and subject names that they have in the export, and with the added columns."""
        ear_ids, subjects = self.ids_in_export(ears["ear_id"]), pc.coalesce(ears["same_as"], ears["folder"])
        if self.renamed:
            found = pc.index_in(subjects, pa.array(list(self.renamed)))
            subjects = pc.coalesce(pa.array(list(self.renamed.values())).take(found), subjects)
        named = {
            "ear_id": ear_ids,
            "same_as": pc.if_else(pc.equal(subjects, ears["folder"]), None, subjects),
            "subject": subjects,
            "run": pa.repeat(self.name, len(ears)),
            "stored_id": ears["ear_id"],
        }
        return pa.table(dict(zip(ears.column_names, ears.columns, strict=True)) | named)


def frame(parts: Sequence[RunPart], columns: Sequence[str], final: bool = False) -> pd.DataFrame:
    """Return these columns of the exported ears of all parts."""
    return pa.concat_tables(part.table(columns, final) for part in parts).to_pandas()


def has_final(parts: Sequence[RunPart]) -> bool:
    """Return whether any of the runs has selected subjects for the final release."""
    return not all(part.record.selection["problem"] for part in parts)
