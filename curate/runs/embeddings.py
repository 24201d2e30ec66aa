"""Read and compute the ears' embeddings.

Embeddings are biometric data, so they are stored only in the shards, beside the crops.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from curate.curation import crops, vectors
from curate.curation.align import Alignment, upright
from curate.curation.columns import ALIGNMENT
from curate.inference.quality import Embedder
from curate.parallel import MapTasks, task_size, whole_groups
from curate.runs import schema, shards
from curate.runs.run import EARS, Run

_MIN_EARS_PER_TASK = 2_000
_MAX_EARS_PER_TASK = 20_000
_CROP_COLUMNS = ["crop", "x", "y", "height", "width", "model_side", *ALIGNMENT]


@dataclass(frozen=True)
class Embeddings:
    """The embedding, quality and yaw of each row of the ears table. An erased ear has zeros and NaN."""

    packed: np.ndarray  # see `vectors.pack`
    quality: np.ndarray
    yaw: np.ndarray

    @classmethod
    def missing(cls, count: int) -> Self:
        """Return the values of ears that have not been embedded, to be filled in."""
        return cls(np.zeros((count, vectors.WIDTH), np.int8), np.full(count, np.nan), np.full(count, np.nan))

    def fill(self, rows: np.ndarray, found: "Embeddings") -> None:
        self.packed[rows], self.quality[rows], self.yaw[rows] = found.packed, found.quality, found.yaw

    def take(self, rows: np.ndarray) -> "Embeddings":
        return Embeddings(self.packed[rows], self.quality[rows], self.yaw[rows])


class _ReadTask(NamedTuple):
    """The ears whose embeddings one task reads. All the ears of a shard are in the same task."""

    ear_ids: pa.Array
    shards: list[str]


def read(run: Run, map_tasks: MapTasks = map, embedder: Embedder | None = None) -> Embeddings:
    """Return the embeddings of all of a run's ears, in the order of its ears table.

    With an `embedder`, the crops that another one has embedded are embedded anew. The result is not stored.
    """
    ears = run.arrow(EARS, ["ear_id", "shard"])
    shard_numbers, names = pd.factorize(ears["shard"].to_pandas())
    ear_ids = ears["ear_id"].combine_chunks()
    rows_by_task = whole_groups(shard_numbers, task_size(len(ears), _MIN_EARS_PER_TASK, _MAX_EARS_PER_TASK))

    def task_for(rows: np.ndarray) -> _ReadTask:
        return _ReadTask(ear_ids.take(rows), names[np.unique(shard_numbers[rows])].tolist())

    of_all = Embeddings.missing(len(ears))
    results = map_tasks(partial(_read_task, run.url, embedder), map(task_for, rows_by_task))
    for rows, found in zip(rows_by_task, results, strict=True):
        of_all.fill(rows, found)
    return of_all


def _read_task(run_url: str, embedder: Embedder | None, task: _ReadTask) -> Embeddings:
    run, columns = Run(run_url), ["ear_id", "quality", "yaw", "embedding"]
    if embedder:
        tables = (with_embeddings(shards.read(run, name), embedder).select(columns) for name in task.shards)
    else:
        tables = (shards.read(run, name, columns) for name in task.shards)
    stored = pa.concat_tables(tables)
    found = stored.take(pc.index_in(task.ear_ids, stored["ear_id"].combine_chunks()))
    packed = np.zeros((len(found), vectors.WIDTH), np.int8)
    values = b"".join(found["embedding"].drop_null().to_pylist())
    packed[found["embedding"].is_valid().to_numpy()] = np.frombuffer(values, np.int8).reshape(-1, vectors.WIDTH)
    return Embeddings(packed, found["quality"].to_numpy(), found["yaw"].to_numpy())


def shard_lacks_some(run: Run, name: str, digest: str) -> bool:
    """Return whether the shard has a crop that the embedder with this digest has not embedded."""
    return bool(_needs_embedding(shards.read(run, name, ["ear_id", "erased", "embedder"]), digest).any())


def with_embeddings(shard: pa.Table, embedder: Embedder, decoded: Sequence[np.ndarray] = ()) -> pa.Table:
    """Return a shard's rows, with every crop embedded by this embedder.

    A caller that still holds the pixels of all the crops to embed gives them as `decoded`, which saves decoding them.
    """
    lacking = _needs_embedding(shard, embedder.digest)
    if not lacking.any():
        return shard
    ears = shard.select(_CROP_COLUMNS).filter(lacking).to_pylist()
    with_margins = decoded or (crops.from_png(ear["crop"]) for ear in ears)
    aligned = [_aligned_crop(ear, pixels) for ear, pixels in zip(ears, with_margins, strict=True)]
    found = embedder(aligned, [ear["model_side"] for ear in ears])
    columns = {
        "quality": found.quality,
        "yaw": found.yaw,
        "embedding": [row.tobytes() for row in vectors.pack(found.embeddings)],
        "embedder": [embedder.digest] * len(found.quality),
    }
    for field in schema.EMBEDDED:
        filled = pc.replace_with_mask(shard[field.name], pa.array(lacking), pa.array(columns[field.name], field.type))
        shard = shard.set_column(shard.column_names.index(field.name), field, filled)
    return shard


def _needs_embedding(shard: pa.Table, digest: str) -> np.ndarray:
    """Return whether each row has a crop that the embedder with this digest has not embedded."""
    has_crop = pc.and_(shard["ear_id"].is_valid(), pc.invert(shard["erased"]))
    return pc.and_(has_crop, pc.not_equal(shard["embedder"].fill_null(""), digest)).to_numpy()


def _aligned_crop(ear: dict, with_margin: np.ndarray) -> np.ndarray:
    bare = crops.bare(with_margin, ear["height"], ear["width"])
    return upright(bare, Alignment.from_stored([ear[name] for name in ALIGNMENT], corner=(ear["x"], ear["y"])))
