"""The option `--column NAME=THEIRS`, which every command that reads a user's table has."""

from typing import Annotated

from pydantic import AfterValidator

from curate.options import Settings

_COLUMNS = (
    *("path", "subject", "split", "session", "gender", "ethnicity", "side", "role", "x", "y", "w", "h"),
    *("path_1", "path_2", "genuine", "fold"),
)


def _normalised(option: str) -> str:
    name, _, theirs = (part.strip() for part in option.partition("="))
    if name.lower() not in _COLUMNS or not theirs:
        raise ValueError(f"write NAME=THEIRS, where NAME is one of {', '.join(_COLUMNS)}")
    return f"{name.lower()}={theirs}"


class ColumnOption(Settings):
    column: tuple[Annotated[str, AfterValidator(_normalised)], ...] = ()
    """NAME=THEIRS: your table's name for a column, such as subject=CID. Repeatable."""
