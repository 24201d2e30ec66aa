"""What runs on a Dask worker: measure one shard and commit it."""

import pickle
import socket
import time
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
import pyarrow as pa

from curate.engine.job import Job, Shard
from curate.engine.worker_side import isolation
from curate.engine.worker_side.files import measure_files, root_of
from curate.engine.worker_side.loaded_models import embedder_for, models_for
from curate.errors import CurateError, InputError
from curate.files.location import Location, printable
from curate.files.pixels import MAX_BYTES
from curate.files.video import is_video
from curate.inference.measure import MeasuredPhoto, Measurer, content_hash
from curate.inference.quality import shipped_digest
from curate.nets import detectron
from curate.nets.runtimes.devices import gpu_count
from curate.runs import shards
from curate.runs.embeddings import with_embeddings
from curate.runs.run import Run
from curate.runs.shard_rows import as_table
from curate.sources.photos import PhotoFile
from curate.version import __version__

_ready_for: set[Job] = set()


class ShardResult(NamedTuple):
    photos_measured: int  # without those whose earlier rows were reused
    seconds: dict[str, float]  # by stage


def problem(job: Job) -> str | None:
    """Return why this worker cannot do the job, or None if it can.

    Only success is cached, since the user may mend a fault.
    """
    cause = None if job in _ready_for else _find_problem(job)
    if cause is None:
        _ready_for.add(job)
    return cause


def _find_problem(job: Job) -> str | None:
    if job.version != __version__:
        return f"has earcurate {__version__}, not {job.version}"
    try:
        if not Run(job.run).exists("run.json") or Run(job.run).record().id != job.run_id:
            return f"cannot see the run folder {job.run}"
        if job.root and not Location(job.root).names():
            return f"cannot see the photos in {job.root}"
        own = zip(job.models.weight_digests().items(), job.models.graph_digests().values(), strict=True)
        for ((kind, weights), graphs), wanted in zip(own, zip(job.weights, job.graphs, strict=True), strict=True):
            if (weights, graphs) != wanted:
                return f"has other weights for the {kind}"
        if shipped_digest() != job.embedder:
            return "has other weights for the recogniser"
        if detectron.is_detectron2(job.models.detector):
            detectron.require()
    except (CurateError, OSError) as error:
        return f"is not ready: {error}"
    return "has no CUDA device" if job.device == "cuda" and not gpu_count() else None


def measure_shard(job: Job, shard: Shard, earlier: str | None, isolate: bool = False) -> ShardResult:
    """Measure and write a shard. Return how many photos had to be measured, and the seconds spent per stage.

    Photos whose bytes are as in the shard `earlier` keep their rows. With `isolate`, each photo is measured
    in a child process, so that one which kills it is found and recorded.
    """
    _check_ready(job)
    run = Run(job.run)
    reusable = _rows_by_photo(run, earlier) if earlier else {}
    parts: list[pa.Table] = []

    def changed_photos() -> Iterator[tuple[PhotoFile, bytes]]:
        for file in shard.files:
            data = _read(job, file)
            if isinstance(data, str):
                parts.append(as_table([MeasuredPhoto(file, status=data)]))
            elif reusable and (key := _photo_key(file, data)) in reusable:
                parts.append(reusable[key])
            else:
                yield file, data

    start = time.perf_counter()
    measurer, embedder = Measurer(models_for(job)), embedder_for(job)
    seconds = {"load models": time.perf_counter() - start}
    files = changed_photos()
    photos = list(isolation.measure_apart(job, files) if isolate else measure_files(job, measurer, files))
    with measurer.timed("encode"):
        measured = as_table(photos)
    with measurer.timed("embed"):
        new_crops = [ear.with_margin for photo in photos for ear in photo.findings.ears]
        rows = pa.concat_tables([with_embeddings(measured, embedder, new_crops), *parts])
        rows = with_embeddings(_in_order(rows, shard), embedder)  # reused rows may be from another embedder
    with measurer.timed("write"):
        shards.write(run, shard.name, rows)
    return ShardResult(len(photos), seconds | dict(measurer.seconds))


def embed_shard(job: Job, name: str) -> None:
    """Add the embeddings that a finished shard lacks, from its crops."""
    _check_ready(job)
    run = Run(job.run)
    shards.write(run, name, with_embeddings(shards.read(run, name), embedder_for(job)))


def run_pickled(call: bytes) -> bytes:
    """Apply a pickled function to its task, and return the pickled result."""
    cv2.setNumThreads(1)  # there is a worker for each core
    function, task = pickle.loads(call)
    return pickle.dumps(function(task), pickle.HIGHEST_PROTOCOL)


def _check_ready(job: Job) -> None:
    if cause := problem(job):
        raise InputError(f"a worker on {socket.gethostname()} {cause}")


def _in_order(rows: pa.Table, shard: Shard) -> pa.Table:
    """Return the rows in the order of the shard's files. A clip's frames are in order already."""
    position = {printable(file.path): index for index, file in enumerate(shard.files)}
    return rows.take(np.argsort([position.get(path, 0) for path in rows["path"].to_pylist()], kind="stable"))


def _read(job: Job, file: PhotoFile) -> bytes | str:
    """Return a photo's bytes, or its status if it cannot be read.

    Other errors, such as a lost connection, stop the build instead. A video in a folder is only opened here.
    """
    is_streamed = is_video(file.path) and file.data is None
    if file.size < 0 or (file.size > MAX_BYTES and not is_streamed):
        return "unreadable" if file.size < 0 else "too_large"
    try:
        if is_streamed:
            return root_of(job).read_part(file.path, 0, 1)
        return file.data if file.data is not None else root_of(job).read(file.path)
    except PermissionError:
        return "unreadable"


def _photo_key(file: PhotoFile, data: bytes) -> tuple[str, ...]:
    """Return all that must be unchanged for a photo's earlier rows to be reused."""
    place = file.place
    return printable(file.path), content_hash(data), file.split or "", place.folder, place.file_img, file.session or ""


def _rows_by_photo(run: Run, name: str) -> dict[tuple[str, ...], pa.Table]:
    """Return a shard's rows by `_photo_key`. Erased photos are left out, since they must be measured again."""
    try:
        table = shards.read(run, name)
    except shards.DamagedShardError:
        return {}
    keys = ["path", "content_hash", "split", "folder", "file_img", "session"]
    photos = table.select([*keys, "erased"]).to_pandas().fillna({"split": "", "session": ""})
    return {key: table.take(rows.index.to_numpy()) for key, rows in photos[~photos.erased].groupby(keys)}
