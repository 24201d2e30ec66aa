"""Give the type of each column of a release's CSV files, for the loaders that would otherwise guess it."""

from pathlib import Path

import pyarrow as pa

from curate.runs import schema

# The types of the columns that are neither text nor in a run's table of ears.
_OTHER_TYPES = {
    "photo_width": "int64",
    "photo_height": "int64",
    "copy_elsewhere": "bool",
    "fold": "int64",
    "genuine": "int64",
}


def columns_of(path: Path) -> list[str]:
    """Return the names in the header of a list that earcurate has written."""
    with path.open(encoding="utf-8") as file:
        return file.readline().strip().split(",")


def column_type(column: str) -> str:
    """Return the type of a column: "int64", "float64", "bool" or "string"."""
    if column not in schema.EARS.names:
        return _OTHER_TYPES.get(column, "string")
    stored = schema.EARS.field(column).type
    kinds = {"int64": pa.types.is_integer, "float64": pa.types.is_floating, "bool": pa.types.is_boolean}
    return next((kind for kind, fits in kinds.items() if fits(stored)), "string")
