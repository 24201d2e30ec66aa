"""What a worker needs to know of a build, and the fingerprints that say which work is done."""

import hashlib
import json
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from curate.errors import InputError
from curate.nets import detectron
from curate.nets.folder import ModelFolder
from curate.sources.photos import PhotoFile

MEASURE_VERSION = 1  # raise it with any change to the code that alters a measurement; a test watches that code
KINDS = ("detector", "ear-classifier", "side", "aligner")
_LEAST_PHOTOS, _MOST_PHOTOS, _MOST_BYTES = 32, 96, 32 * 2**20


@dataclass(frozen=True)
class Job:
    version: str
    run: str
    run_id: str
    root: str | None  # None when the driver sends the photos' bytes
    models: tuple[str | None, ...]  # by KINDS; None is the shipped one
    digests: tuple[str, ...]
    graphs: tuple[str, ...]  # digests of the ONNX graphs
    names_cover_graphs: bool
    search_sizes: tuple[int, ...]  # empty when rebuilding from a release
    device: str
    runtime: str


@dataclass(frozen=True)
class Shard:
    """`key` covers the first photo and how photos are measured; `name` adds all the files and their state."""

    key: str
    name: str
    files: tuple[PhotoFile, ...]


def model_digest(path: str | None, kind: str) -> str:
    if kind == "detector" and detectron.is_detectron2(path):
        return detectron.digest(Path(str(path)))
    if path and Path(path).is_file():
        raise InputError(f"--{kind} takes a model's folder, not the file {path}")
    return ModelFolder.open(path, kind).digest()


def graph_digest(path: str | None, kind: str) -> str:
    if kind == "detector" and detectron.is_detectron2(path):
        return ""
    graphs = sorted(ModelFolder.open(path, kind).path.glob("*.onnx"))
    return hashlib.sha256(b"".join(graph.read_bytes() for graph in graphs)).hexdigest()


def cut_shards(files: Iterable[PhotoFile], job: Job) -> Iterator[Shard]:
    """Shards end where a photo's name says so, so adding or removing a photo disturbs few of them."""
    batch: list[PhotoFile] = []
    size = 0
    try:
        for file in files:
            batch.append(file)
            size += file.size
            at_boundary = len(batch) >= _LEAST_PHOTOS and zlib.crc32(repr(file.place).encode()) % _LEAST_PHOTOS == 0
            if at_boundary or len(batch) >= _MOST_PHOTOS or size >= _MOST_BYTES:
                yield _shard(batch, job)
                batch, size = [], 0
    except InputError:
        if batch:
            yield _shard(batch, job)
        raise
    if batch:
        yield _shard(batch, job)


def _shard(files: list[PhotoFile], job: Job) -> Shard:
    released = [(file.path, file.released) for file in files if file.released]
    models = job.digests + job.graphs if job.names_cover_graphs else job.digests
    key = _digest([MEASURE_VERSION, models, job.search_sizes, files[0].path, files[0].place, released])
    state = _digest([(file.path, file.place, file.size, file.stamp) for file in files])
    return Shard(key, f"{key}-{state}", tuple(files))


def _digest(value: object) -> str:
    return hashlib.blake2b(json.dumps(value).encode(), digest_size=8).hexdigest()
