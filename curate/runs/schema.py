"""The columns of a run's tables. `annotations/` describes them, and a test checks that it agrees with this file."""

from typing import Any, Protocol

import pyarrow as pa

from curate.curation.columns import ALIGNMENT, FACE, HEAD

FORMAT_VERSION = 3


_PHOTO_NAME = [("split", pa.string()), ("folder", pa.string()), ("file_img", pa.string())]

PHOTO_MEASURES = pa.schema(
    [
        *_PHOTO_NAME,
        ("status", pa.string()),
        ("photo_width", pa.int32()),
        ("photo_height", pa.int32()),
        ("detections", pa.int32()),
        ("faces", pa.int32()),
        ("content_hash", pa.string()),
        ("perceptual_hash", pa.string()),
        ("bytes", pa.int64()),
        ("path", pa.string()),
        ("session", pa.string()),
    ]
)
EAR_MEASURES = pa.schema(
    [
        ("ear_id", pa.string()),
        ("num_object", pa.int32()),
        ("score", pa.float64()),
        *((name, pa.int32()) for name in ("y", "x", "y2", "x2", "height", "width")),
        *((name, pa.float64()) for name in ("ratio", "mask_per", "ear_nonear")),
        ("model_side", pa.string()),
        *((name, pa.float64()) for name in ("side_score", "angle", *ALIGNMENT)),
        *((name, pa.float32()) for name in HEAD),
        ("mask", pa.struct([("size", pa.list_(pa.int32())), ("counts", pa.string())])),
    ]
)
# What the recogniser computes from a stored crop. `embedder` is the digest of the models that did so.
EMBEDDED = pa.schema(
    [("quality", pa.float64()), ("yaw", pa.float64()), ("embedding", pa.binary()), ("embedder", pa.string())]
)
# A row per ear with its photo's measures, and one row without an ear for each photo that has none.
SHARD = pa.schema(
    [
        *PHOTO_MEASURES,
        *EAR_MEASURES,
        ("crop", pa.binary()),
        ("thumbnail", pa.binary()),
        ("erased", pa.bool_()),
        *EMBEDDED,
    ]
)

IMAGES = pa.schema(
    [
        *(field.with_name(field.name.removeprefix("photo_")) for field in PHOTO_MEASURES),
        ("source_split", pa.string()),
        ("gender", pa.string()),
        *((name, pa.int32()) for name in FACE),
        ("copy_group", pa.int32()),
        ("copy_elsewhere", pa.bool_()),
        ("excluded", pa.bool_()),
        ("released_elsewhere", pa.bool_()),
        ("shard", pa.string()),
    ]
)
VERDICTS = pa.schema(
    [
        ("side", pa.string()),
        ("kept", pa.bool_()),
        ("reason", pa.string()),
        ("selected", pa.bool_()),
        ("reviewed", pa.bool_()),
        ("owner_doubtful", pa.bool_()),
        ("doubt", pa.float64()),
        ("failed", pa.list_(pa.string())),
        ("identity_doubtful", pa.bool_()),
        ("same_as", pa.string()),
    ]
)
FROM_EMBEDDINGS = pa.schema([("quality", pa.float64()), ("identity_score", pa.float64()), ("yaw", pa.float64())])
EARS = pa.schema(
    [
        EAR_MEASURES[0],
        *_PHOTO_NAME,
        ("session", pa.string()),
        *list(EAR_MEASURES)[1:],
        *FROM_EMBEDDINGS,
        *VERDICTS,
        ("photo", pa.int32()),
        ("shard", pa.string()),
    ]
)

PAPER_COLUMNS = [
    *("folder", "file_img", "num_object", "score", "y", "x", "y2", "x2"),
    *("height", "width", "ratio", "mask_per", "ear_nonear"),
]
VIEW_COLUMNS = ["yaw", "session"]  # since format 3
RELEASE_COLUMNS = [
    *PAPER_COLUMNS,
    *("ear_id", "split", "side", "side_score", "angle", *ALIGNMENT),
    *("reviewed", "copy_elsewhere", "photo_width", "photo_height"),
    *("quality", "identity_doubtful", "same_as"),
    *VIEW_COLUMNS,
]


class StoredEar(Protocol):
    """A row of the ears table as `itertuples` gives it. It has only the columns that were read."""

    Index: int
    ear_id: str
    split: str
    folder: str
    file_img: str
    photo: int
    shard: str
    x: int
    y: int
    x2: int
    y2: int
    height: int
    width: int
    mask: dict[str, Any] | None
    side: str
    model_side: str
    kept: bool
    reason: str
    doubt: float
    quality: float
    identity_doubtful: bool
    same_as: str | float  # NaN for most


def conform(table: pa.Table, wanted: pa.Schema) -> pa.Table:
    """Return the table with the `wanted` schema, and with nulls in the columns that it lacks."""
    if table.schema == wanted:
        return table
    present = set(table.column_names)
    columns = [
        table[field.name].cast(field.type) if field.name in present else pa.nulls(len(table), field.type)
        for field in wanted
    ]
    return pa.Table.from_arrays(columns, schema=wanted)
