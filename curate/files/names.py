"""Names of subjects and files, as people, spreadsheets and file systems write them."""

import re
import unicodedata
from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from curate.files.spreadsheet import whole_number

_LINE_ENDS = re.compile(r"[\r\n]+")  # a CSV file does not keep their kind
_INVISIBLE = re.compile("[\u00ad\u200b\u2060\ufeff]")  # a soft hyphen, and spaces without width


def portable_name(name: str) -> str:
    """Return a name in a form that survives any file system or spreadsheet: NFC, trimmed, with plain line ends."""
    return _LINE_ENDS.sub("\n", unicodedata.normalize("NFC", name).strip())


def loose_name(name: str) -> str:
    """Return a name without what a spreadsheet or a web page may change in it.

    That is its letter case, the encoding of its accents, the kind and number of its spaces, and the form of a number:
    007, 7.0 and 7.00E+00 are all 7.
    """
    words = _INVISIBLE.sub("", unicodedata.normalize("NFC", name)).split()
    name = whole_number(" ".join(words)).casefold()
    number = re.fullmatch(r"0*([0-9]+)(\.00?)?", name)
    return number[1] if number else name


def renamed(names: pd.Series, new_names: Mapping[str, str]) -> pd.Series:
    """Return the names, with each one that is a key of `new_names` replaced by its value."""
    if not new_names:
        return names
    return names.map(pd.Series(new_names, dtype="str")).astype("str").fillna(names)


def positions(wanted: pd.Series, among: pd.Series) -> np.ndarray:
    """Return the position in `among` of the first match of each wanted text, or -1 if there is none.

    A null matches nothing.
    """
    texts, known = (pa.array(series, pa.large_string()) for series in (wanted, among))
    return np.asarray(
        pc.index_in(texts, known, skip_nulls=True).fill_null(-1)
    ).copy()  # Arrow's own memory is read-only
