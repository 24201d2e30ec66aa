"""Describe a release's CSV files for dataset hubs, in `croissant.json`.

Hubs and loaders read MLCommons' Croissant 1.0, a JSON-LD format, to learn what a dataset holds. This module describes
each CSV file twice, as the format requires: as a *file object* with its checksum, and as a *record set* with the name
and type of each column.

The format's reference loader guesses each column's type from its values, and so takes the subjects `007` and `7` for
one. A list with such names is therefore described through a copy in `croissant/`, which has a prefix before each name.
"""

import csv
import datetime
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from curate.files.spreadsheet import NOT_READ_AS_TEXT, unguard
from curate.releases import protocol
from curate.releases.citation import Citation, name_parts
from curate.releases.column_types import column_type, columns_of
from curate.releases.release_folder import checksum
from curate.runs.run import BATCH_ROWS

FILE = "croissant.json"
# The JSON-LD context that Croissant prescribes. It says which vocabulary each key of the file comes from.
_CROISSANT_TERMS = (
    *("citeAs", "column", "equivalentProperty", "extract", "field", "fileProperty", "fileObject", "fileSet", "format"),
    *("includes", "isLiveDataset", "jsonPath", "key", "md5", "parentField", "path", "recordSet", "references", "regex"),
    *("repeated", "replace", "samplingRate", "separator", "source", "subField", "transform"),
)
_CONTEXT = {
    "@language": "en",
    "@vocab": "https://schema.org/",
    "sc": "https://schema.org/",
    "cr": "http://mlcommons.org/croissant/",
    "rai": "http://mlcommons.org/croissant/RAI/",
    "dct": "http://purl.org/dc/terms/",
    "conformsTo": "dct:conformsTo",
    "data": {"@id": "cr:data", "@type": "@json"},
    "dataType": {"@id": "cr:dataType", "@type": "@vocab"},
    "examples": {"@id": "cr:examples", "@type": "@json"},
} | {term: f"cr:{term}" for term in _CROISSANT_TERMS}
_DATA_TYPES = {"int64": "sc:Integer", "float64": "sc:Float", "bool": "sc:Boolean", "string": "sc:Text"}
_COPIES = "croissant"
_NAME_COLUMNS = ["folder", "file_img", "same_as", "run", "subject"]
_NAME_PREFIX = "name:"
_DESCRIPTION_BY_FOLDER = {
    "automatic": "Every ear that passed the rules",
    "final": "The ears of the selected subjects",
    protocol.FOLDER: "A list of the evaluation protocol",
}


def write(release: Path, lists: Sequence[str], citation: Citation, description: str, date: datetime.date) -> None:
    """Write `croissant.json` into the folder `release`, with any copies of lists that it needs.

    `lists` are the CSV files to describe, as paths inside that folder. They must have been written already. Every
    field that the format requires is filled in: where the user has given no date, it is `date`.
    """
    files = {name: _file_to_load(release, name) for name in lists}
    entries = {
        "@context": _CONTEXT,
        "@type": "sc:Dataset",
        "conformsTo": "http://mlcommons.org/croissant/1.0",
        "name": citation.title,
        "description": description,
        "version": citation.version,
        "creator": [_creator(author) for author in citation.authors or ["anonymous"]],
        "license": citation.licence_url or citation.licence or "No licence is given; ask the authors",
        "url": citation.address or "./",
        "datePublished": (citation.released or date).isoformat(),
        "citeAs": str(citation),
        "isBasedOn": citation.source,
        "distribution": [_file_object(release, file) for file in files.values()],
        "recordSet": [_record_set(release, name, file) for name, file in files.items()],
    }
    text = json.dumps({key: value for key, value in entries.items() if value}, indent=1, ensure_ascii=False)
    (release / FILE).write_bytes(f"{text}\n".encode())


def _file_to_load(release: Path, name: str) -> str:
    """Return the path of the list if loaders read its names right. Otherwise write a copy, and return its path."""

    def batches() -> Iterator[pd.DataFrame]:
        with pd.read_csv(release / name, dtype="str", na_filter=False, chunksize=BATCH_ROWS) as reader:
            yield from reader

    def is_misread(names: pd.Series) -> bool:
        return bool((names.str.fullmatch(NOT_READ_AS_TEXT) | names.str.startswith("'")).any())

    if not any(is_misread(batch[column]) for batch in batches() for column in _NAME_COLUMNS if column in batch):
        return name
    copy = f"{_COPIES}/{name.replace('/', '_')}"
    (release / _COPIES).mkdir(exist_ok=True)
    with (release / copy).open("w", encoding="utf-8", newline="") as file:
        for number, batch in enumerate(batches()):
            for column in batch.columns.intersection(_NAME_COLUMNS):
                batch[column] = (_NAME_PREFIX + unguard(batch[column])).where(batch[column] != "", "")
            batch.to_csv(file, index=False, header=number == 0, lineterminator="\n", quoting=csv.QUOTE_ALL)
    return copy


def _creator(author: str) -> dict[str, str]:
    parts = name_parts(author)
    return {"@type": "sc:Person", "name": parts.get("name") or f"{parts['given-names']} {parts['family-names']}"}


def _file_object(release: Path, name: str) -> dict[str, str]:
    return {
        "@type": "cr:FileObject",
        "@id": name,
        "name": name,
        "contentUrl": name,
        "encodingFormat": "text/csv",
        "sha256": checksum(release / name),
    }


def _record_set(release: Path, name: str, file: str) -> dict[str, Any]:
    """Return the description of a list's columns. They are loaded from `file`, which is the list or its copy."""
    label = name.removesuffix(".csv").replace("/", "_")
    fields = []
    for column in columns_of(release / name):
        source: dict[str, Any] = {"fileObject": {"@id": file}, "extract": {"column": column}}
        if file != name and column in _NAME_COLUMNS:
            source["transform"] = {"regex": f"(?s)^{_NAME_PREFIX}(.*)$"}
        field = {"@type": "cr:Field", "@id": f"{label}/{column}", "name": column}
        fields.append(field | {"dataType": _DATA_TYPES[column_type(column)], "source": source})
    about = _DESCRIPTION_BY_FOLDER[name.partition("/")[0]]
    return {"@type": "cr:RecordSet", "@id": label, "name": label, "description": about, "field": fields}
