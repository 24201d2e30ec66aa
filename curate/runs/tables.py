"""Change some columns of a run's tables, a row group at a time."""

import numpy as np
import pandas as pd
import pyarrow as pa

from curate.runs import schema
from curate.runs.run import EARS, Run


def replace_columns(run: Run, name: str, columns: pd.DataFrame, into: Run | None = None) -> None:
    """Rewrite a table with new values in these columns. With `into`, write the result there and leave `run` as it is.

    `failed` is given as rule names with spaces between them. An excluded ear also loses its mask.
    """
    wanted = schema.EARS if name == EARS else schema.IMAGES
    others = [column for column in wanted.names if column not in columns]
    start = 0
    with (into or run).writer(name, wanted) as writer:
        for batch in run.batches(name, others):
            part = columns.iloc[start : start + len(batch)]
            start += len(batch)
            for column, values in part.items():
                batch = batch.append_column(column, _as_lists(values) if column == "failed" else pa.array(values))
            if "reason" in part and (erased := (part.reason == "excluded").to_numpy()).any():
                masks = batch["mask"].take(pa.array(np.arange(len(batch)), mask=erased))
                batch = batch.drop_columns("mask").append_column("mask", masks)
            writer.write_table(schema.conform(batch, wanted))


def _as_lists(names: pd.Series) -> pa.Array:
    """Return each text of space-separated names as a list of names."""
    codes, combinations = pd.factorize(names)
    return pa.array([combination.split() for combination in combinations], pa.list_(pa.string())).take(codes)
