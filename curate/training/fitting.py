"""Train a curation model from a recipe and write its folder."""

import hashlib
import json
import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields
from functools import cache
from typing import Any

import numpy as np
import torch

from curate.errors import InputError
from curate.files.text import counted
from curate.inference.detector.inspection import WINDOW
from curate.inference.detector.interface import Detector
from curate.inference.models import load_detector
from curate.nets import detectron, zoo
from curate.nets.folder import CONFIG, ModelFolder
from curate.nets.mask_rcnn import FaceHead
from curate.nets.runtimes.eager import EagerNetwork, channels_first_copy
from curate.nets.weights import load_weights, save_model
from curate.training.crop_models.examples import FALSE_POSITIVE_SCORE, ears_of, false_positives
from curate.training.crop_models.loss import CropObjective
from curate.training.crop_models.samples import CropSamples
from curate.training.crop_models.validation import calibrate, score
from curate.training.detector import compact
from curate.training.detector.loss import DetectorObjective
from curate.training.embedding_heads import HeadObjective, LogisticHead, read_examples
from curate.training.fit_settings import KINDS_FROM_RUNS, FitSettings
from curate.training.labelled_sets import HARD_NEGATIVE_SCORE, SplitSet, add_faces_and_hard_negatives, read_labelled
from curate.training.loop import Draw, Objective, Schedule, train
from curate.training.model_output import claimed

log = logging.getLogger(__name__)

_CLASSIFIER_LABEL_SMOOTHING = 0.01


def fit(settings: FitSettings) -> None:
    """Train a model and write it to `settings.out`, with its metrics on held-out photos in `validation.json`."""
    if settings.backend == "detectron2":
        detectron.require()
    with claimed(settings.out):
        if settings.kind in KINDS_FROM_RUNS:
            _fit_head(settings)
        else:
            _fit_on_photos(settings)


def _fit_head(settings: FitSettings) -> None:
    examples = read_examples(settings.kind, settings.sets, settings.data)
    log.info(f"{counted(len(examples.targets), 'ear')}, {examples.is_held_out.sum():,} of them held out")
    torch.manual_seed(settings.seed)
    objective = HeadObjective(LogisticHead(examples.features), settings.kind)
    if _train(settings, [examples.targets.tobytes()], objective, examples, examples.held_out_metrics):
        save_model(objective.net, {"kind": settings.kind}, settings.out)


def _fit_on_photos(settings: FitSettings) -> None:
    @cache
    def teacher(sizes: tuple[int, ...], min_score: float = HARD_NEGATIVE_SCORE) -> Detector:
        return load_detector(settings.teacher, sizes, min_score=min_score)

    sets = [read_labelled(entry, settings.data, teacher) for entry in settings.sets]
    for split in sets:
        ears = sum(ear.trust > 0 for photo in split.train for ear in photo.ears)
        training = f"{counted(len(split.train), 'photo')} with {counted(ears, 'ear')}"
        log.info(f"{split.settings.images}: {training}, {len(split.validation):,} held out")
        if settings.kind == "detector" and settings.backend == "compact" and split.settings.is_labelled:
            add_faces_and_hard_negatives(
                split.train, teacher(split.settings.search_sizes), hard_negatives=bool(settings.teacher)
            )
    torch.manual_seed(settings.seed)
    if settings.kind != "detector":
        _fit_crop_model(settings, sets, teacher)
    elif settings.backend == "detectron2":
        _fit_detectron2(settings, sets)
    else:
        _fit_compact_detector(settings, sets)


def _network(settings: FitSettings) -> Any:
    """Return the network with its initial weights."""
    start = ModelFolder.open(settings.init, settings.kind) if settings.init else None
    faces = bool(start and start.config.get("faces"))
    net = zoo.create(settings.kind, settings.backbone, settings.pretrained and not start, faces)
    if start:
        load_weights(net, start)
    return net


def _label_bytes(sets: list[SplitSet]) -> Iterator[bytes]:
    """Yield the name and the labels of each training photo, for the checkpoint's fingerprint."""
    for photo in (photo for split in sets for photo in split.train):
        yield repr((photo.path.name, [(ear.box, ear.side) for ear in photo.ears])).encode()


def _train(
    settings: FitSettings,
    data: Iterable[bytes],
    objective: Objective,
    draw: Draw,
    validate: Callable[[Any], dict[str, float]],
) -> bool:
    """Train, and write `validation.json`. Return whether this is the main process, which saves the model."""
    schedule = Schedule(**settings.model_dump(include={field.name for field in fields(Schedule)}))
    digest = hashlib.sha256(settings.model_dump_json(exclude={"out", "data", "loaders", "device"}).encode())
    for part in data:
        digest.update(part)
    is_main = train(objective, draw, schedule, settings.out, digest.hexdigest(), validate)
    if is_main:
        (settings.out / "validation.json").write_text(json.dumps(validate(objective), indent=2) + "\n")
    return is_main


def _fit_compact_detector(settings: FitSettings, sets: list[SplitSet]) -> None:
    def validate(objective: DetectorObjective) -> dict[str, float]:
        return compact.score_detector(compact.detector_in_training(objective.net), sets)

    net = _network(settings)
    faces = any(photo.faces for split in sets for photo in split.train)
    net.face_head = (net.face_head or FaceHead()) if faces else None
    if _train(settings, _label_bytes(sets), DetectorObjective(net), compact.windows(settings, sets), validate):
        config: dict[str, Any] = {"kind": "detector", "backbone": settings.backbone}
        start = compact.start_of(net)
        config |= {"faces": faces, "search_sizes": start.sizes, "least_search_size": start.least}
        zoo.write_graphs(save_model(net, config, settings.out, half=True), WINDOW)


def _fit_detectron2(settings: FitSettings, sets: list[SplitSet]) -> None:
    from curate.training.detector.detectron2_loss import Detectron2Objective

    objective = Detectron2Objective(settings)
    draw = compact.windows(settings, sets)
    if _train(
        settings, _label_bytes(sets), objective, draw, lambda trained: compact.score_detector(trained.detector, sets)
    ):
        save_model(objective.net, {}, settings.out)
        (settings.out / CONFIG).unlink()
        (settings.out / detectron.CONFIG).write_text(objective.config.dump())


def _fit_crop_model(settings: FitSettings, sets: list[SplitSet], teacher: Callable[..., Detector]) -> None:
    kind = settings.kind
    size = (settings.size[0], settings.size[1])
    test_size = (settings.test_size[0], settings.test_size[1]) if settings.test_size else size
    if kind == "aligner" and any(side % 32 for side in (*size, *test_size)):
        raise InputError("the aligner's height and width must be multiples of 32")
    with_ears = [split for split in sets if split.settings.format != "backgrounds"]
    groups = [ears_of(split.train, kind) for split in with_ears]
    for split, group in zip(with_ears, groups, strict=True):
        if not group:
            need = " of a known side; set `side_from`" if kind == "side" else " of at least 10 pixels"
            raise InputError(f"{split.settings.images} has no ear{need}")
    shares = np.array([split.settings.share for split in with_ears])
    shares /= shares.sum()
    held_out = [example for split in sets for example in ears_of(split.validation, kind)]
    if kind == "ear-classifier":
        groups.append([])
        for split in sets:
            detector = teacher(split.settings.search_sizes, FALSE_POSITIVE_SCORE)
            groups[-1] += false_positives(split.train, detector)
            held_out += false_positives(split.validation, detector)
        if not groups[-1]:
            raise InputError("the detector has no false positive in these photos to learn from; add photos")
        log.info(counted(len(groups[-1]), "false positive"))
        shares = np.append(shares, 1) / 2  # half of the samples are false positives

    def network(objective: CropObjective) -> EagerNetwork:
        return EagerNetwork(channels_first_copy(objective.net), next(objective.parameters()).device)

    objective = CropObjective(_network(settings), smoothing=0 if kind == "aligner" else _CLASSIFIER_LABEL_SMOOTHING)
    draw = CropSamples(kind, groups, shares, size, settings.augmentation == "paper")
    if _train(
        settings,
        _label_bytes(sets),
        objective,
        draw,
        lambda trained: score(kind, network(trained), test_size, held_out),
    ):
        config: dict[str, Any] = {"kind": kind, "backbone": settings.backbone, "size": test_size}
        if kind == "ear-classifier":
            config["calibration"] = calibrate(network(objective), test_size, held_out)
        zoo.write_graphs(save_model(objective.net, config, settings.out, half=True), test_size)
