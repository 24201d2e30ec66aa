"""Measure the files of one shard, which are some photos or one video."""

import itertools
from collections.abc import Iterable, Iterator
from functools import cache

from curate.engine.job import Job
from curate.engine.worker_side.loaded_models import embedder_for
from curate.files.location import Location
from curate.files.video import is_video
from curate.inference.clips import measure_clip
from curate.inference.measure import MeasuredPhoto, Measurer
from curate.sources.photos import PhotoFile


def measure_files(job: Job, measurer: Measurer, files: Iterable[tuple[PhotoFile, bytes]]) -> Iterator[MeasuredPhoto]:
    """Yield the measurements of each photo, and of the best frames of each video, which is read as a stream."""
    for are_videos, some in itertools.groupby(files, lambda each: is_video(each[0].path)):
        if not are_videos:
            yield from measurer.photos(some)
            continue
        for file, _ in some:
            with file.open(root_of(job) if job.root else None) as opened:
                yield from measure_clip(file, opened, job.frames_per_second, measurer, embedder_for(job))


@cache
def root_of(job: Job) -> Location:
    return Location(str(job.root))
