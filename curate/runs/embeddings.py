"""The ears' embeddings. They are biometric data, and lie in the shards alone, beside the crops."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from curate.curation import crops, vectors
from curate.curation.align import Alignment, upright
from curate.curation.columns import ALIGNMENT
from curate.inference.embedder import Embedder
from curate.runs import schema, shards
from curate.runs.run import EARS, Run

_TO_CUT = ["crop", "x", "y", "height", "width", *ALIGNMENT]


@dataclass(frozen=True)
class Embeddings:
    """An entry for each row of the ears table. An erased ear has zeros, and NaN for its quality."""

    packed: np.ndarray  # see `vectors.pack`
    quality: np.ndarray


def read(run: Run) -> Embeddings:
    ears = run.arrow(EARS, ["ear_id", "shard"])
    packed, quality = np.zeros((len(ears), vectors.WIDTH), np.int8), np.full(len(ears), np.nan)
    for name, rows in ears.select(["shard"]).to_pandas().groupby("shard").indices.items():
        stored = shards.read(run, name, ["ear_id", "quality", "embedding"])
        wanted = ears["ear_id"].slice(rows[0], rows[-1] + 1 - rows[0]).take(rows - rows[0])
        stored = stored.take(pc.index_in(wanted, stored["ear_id"]))
        present = stored["embedding"].is_valid().to_numpy()
        values = b"".join(stored["embedding"].drop_null().to_pylist())
        packed[rows[present]] = np.frombuffer(values, np.int8).reshape(-1, vectors.WIDTH)
        quality[rows] = stored["quality"].to_numpy()
    return Embeddings(packed, quality)


def shard_lacks_some(run: Run, name: str, digest: str) -> bool:
    return bool(_lacking(shards.read(run, name, ["ear_id", "erased", "embedder"]), digest).any())


def with_embeddings(shard: pa.Table, embedder: Embedder) -> pa.Table:
    """A shard's rows, with every crop embedded by this embedder."""
    lacking = _lacking(shard, embedder.digest)
    if not lacking.any():
        return shard
    found = embedder([_aligned(ear) for ear in shard.select(_TO_CUT).filter(lacking).to_pylist()])
    columns = {
        "quality": found.quality,
        "embedding": [row.tobytes() for row in vectors.pack(found.embeddings)],
        "embedder": [embedder.digest] * len(found.quality),
    }
    for field in schema.EMBEDDED:
        filled = pc.replace_with_mask(shard[field.name], pa.array(lacking), pa.array(columns[field.name], field.type))
        shard = shard.set_column(shard.column_names.index(field.name), field, filled)
    return shard


def _lacking(shard: pa.Table, digest: str) -> np.ndarray:
    has_crop = pc.and_(shard["ear_id"].is_valid(), pc.invert(shard["erased"]))
    return pc.and_(has_crop, pc.not_equal(shard["embedder"].fill_null(""), digest)).to_numpy()


def _aligned(ear: dict) -> np.ndarray:
    bare = crops.bare(crops.from_png(ear["crop"]), ear["height"], ear["width"])
    return upright(bare, Alignment.from_stored([ear[name] for name in ALIGNMENT], corner=(ear["x"], ear["y"])))
