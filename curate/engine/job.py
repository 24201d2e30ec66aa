"""What a worker needs to know of a build, and the fingerprints that say which work is done."""

import hashlib
import json
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from curate.errors import InputError
from curate.files.video import is_video
from curate.inference.models import Boxes, ModelChoice
from curate.sources.photos import PhotoFile

MEASURE_VERSION = 6  # raise it with any change to the code that alters a measurement; a test compares some
_MIN_SHARD_PHOTOS = 32
_MAX_SHARD_PHOTOS = 96
_MAX_SHARD_BYTES = 32 * 2**20
_PHOTOS_PER_BOUNDARY = 32  # on average, one photo in this many has a name that may end a shard


@dataclass(frozen=True)
class Job:
    """What is the same for every task of a build."""

    version: str
    run: str
    run_id: str
    root: str | None  # None when the driver sends the photos' bytes
    models: ModelChoice
    weights: tuple[str, ...]  # the models' digests
    graphs: tuple[str, ...]  # and those of their ONNX graphs
    embedder: str  # its digest, which is not part of a shard's name, since a new embedder needs only the crops
    boxes: Boxes
    search_sizes: tuple[int, ...]  # empty for the detector's own
    frames_per_second: float
    device: str
    runtime: str


@dataclass(frozen=True)
class Shard:
    """The photos of one task.

    `key` is a digest of the first photo and of how photos are measured. `name` adds a digest of all the files and their
    state.
    """

    key: str
    name: str
    files: tuple[PhotoFile, ...]


def cut_shards(files: Iterable[PhotoFile], job: Job) -> Iterator[Shard]:
    """Yield the photos in shards.

    A hash of each photo's name decides where shards end (content-defined chunking), so adding or removing a photo
    changes few of them.
    """
    batch: list[PhotoFile] = []
    size = 0
    try:
        for file in files:
            if is_video(file.path):  # it is as much work as many photos
                yield from [_shard(own, job) for own in (batch, [file]) if own]
                batch, size = [], 0
                continue
            batch.append(file)
            size += file.size
            at_boundary = len(batch) >= _MIN_SHARD_PHOTOS and _may_end_a_shard(file)
            if at_boundary or len(batch) >= _MAX_SHARD_PHOTOS or size >= _MAX_SHARD_BYTES:
                yield _shard(batch, job)
                batch, size = [], 0
    except InputError:
        if batch:
            yield _shard(batch, job)
        raise
    if batch:
        yield _shard(batch, job)


def _may_end_a_shard(file: PhotoFile) -> bool:
    return zlib.crc32(repr(file.place).encode()) % _PHOTOS_PER_BOUNDARY == 0


def _shard(files: list[PhotoFile], job: Job) -> Shard:
    released = [(file.path, file.released) for file in files if file.released]
    method: tuple[object, ...] = (MEASURE_VERSION, job.weights, job.graphs, job.boxes, job.search_sizes)
    if is_video(files[0].path):
        method += (job.frames_per_second,)
    key = _digest([method, files[0].path, files[0].place, released])
    state = _digest([(file.path, file.place, file.size, file.stamp, file.session) for file in files])
    return Shard(key, f"{key}-{state}", tuple(files))


def _digest(value: object) -> str:
    return hashlib.blake2b(json.dumps(value).encode(), digest_size=8).hexdigest()
