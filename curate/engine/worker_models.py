"""The models that a worker measures with, loaded once per process."""

import threading
from functools import cache

import cv2

from curate.engine.job import Job
from curate.inference import models
from curate.inference.measure import Measurer, Row
from curate.nets.devices import gpu_count
from curate.sources.photos import PhotoFile

_loading = threading.Lock()


def steps(job: Job) -> tuple:
    with _loading:  # or each of a GPU worker's threads would load a copy
        return _load_steps(job)


@cache
def _load_steps(job: Job) -> tuple:
    cv2.setNumThreads(1)
    on_gpu = job.device != "cpu" and gpu_count() > 0
    runtime: models.Runtime = "cuda" if on_gpu else "onnx" if job.runtime == "onnx" else "cpu"
    detector, ear_classifier, side, aligner = job.models
    return (
        models.load_detector(detector, job.search_sizes, runtime) if job.search_sizes else None,
        models.load_ear_classifier(ear_classifier, runtime),
        models.load_side_classifier(side, runtime),
        models.load_aligner(aligner, runtime),
        256 if on_gpu else 32,
    )


def measure_photo(job: Job, file: PhotoFile, data: bytes) -> list[Row]:
    return list(Measurer(*steps(job))(iter([(file, data)])))
