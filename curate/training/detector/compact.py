"""The training windows and the validation of the compact detector."""

from collections.abc import Callable

import numpy as np

from curate.errors import InputError
from curate.evaluation.scoring.detection import average_precision
from curate.inference.detector.search import CompactDetector
from curate.inference.detector.views import SearchStart
from curate.nets.mask_rcnn import Inspect, MaskRCNN, Search
from curate.nets.runtimes.eager import EagerNetwork, channels_first_copy
from curate.training.detector.windows import Windows
from curate.training.fit_settings import FitSettings
from curate.training.labelled_sets import DetectorAt, SplitSet, detect_all

_MAX_STRIDE_PIXELS = 32  # of the network's coarsest feature map


def windows(settings: FitSettings, sets: list[SplitSet]) -> Windows:
    """Return the sampler of training windows that a recipe describes."""
    if settings.size[0] != settings.size[1] or settings.size[0] % _MAX_STRIDE_PIXELS:
        raise InputError(f"a detector trains on square windows whose size is a multiple of {_MAX_STRIDE_PIXELS}")
    shares = np.array([split.settings.share for split in sets])
    low, high = settings.ear_heights
    return Windows(
        [split.train for split in sets],
        shares / shares.sum(),
        settings.size[0],
        (low, high),
        settings.background,
    )


def start_of(net: MaskRCNN) -> SearchStart:
    """Return the sizes at which this network starts to search a photo.

    A detected face shows where to look closer, so a network with a face head needs only one small size.
    """
    return SearchStart((224,), least=128) if net.face_head else SearchStart((224, 448))


def detector_in_training(net: MaskRCNN) -> Callable[[tuple[int, ...]], CompactDetector]:
    """Return a function from search sizes to a detector with the current weights of `net`.

    It uses a copy of `net` in channels-first memory format, for which a GPU plans each new shape much faster.
    """
    device = net.prior.device
    net = channels_first_copy(net)
    search, inspect = EagerNetwork(Search(net), device), EagerNetwork(Inspect(net), device)
    return lambda sizes: CompactDetector(
        search, inspect, bool(net.face_head), SearchStart(sizes) if sizes else start_of(net)
    )


def score_detector(detector: DetectorAt, sets: list[SplitSet]) -> dict[str, float]:
    """Return the average precision on the held-out photos of each labelled set."""
    metrics = {}
    for split in sets:
        if split.validation and split.settings.is_labelled:
            found = [seen.ears for seen in detect_all(split.validation, detector(split.settings.search_sizes))]
            for name, value in average_precision(split.validation, found).items():
                metrics[f"{split.settings.images.as_posix()}/{name}"] = value
    return metrics
