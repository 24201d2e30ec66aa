"""Turn model folders into the steps that use them."""

import hashlib
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import Literal

from curate.errors import InputError
from curate.inference.aligner import Aligner
from curate.inference.classifiers import EarClassifier, SideClassifier
from curate.inference.detector.interface import MIN_SCORE, Detector
from curate.inference.detector.search import CompactDetector
from curate.inference.detector.views import SearchStart
from curate.nets import detectron
from curate.nets.folder import ModelFolder
from curate.nets.runtimes.callable_network import Network
from curate.nets.runtimes.devices import torch_device

# "onnx" is ONNX Runtime on a CPU; "cpu" and "cuda" are PyTorch devices.
Runtime = Literal["onnx", "cpu", "cuda"]
# By entry point: the sizes to which PyTorch batches are padded, so that a GPU sees few input shapes.
_PADDED_BATCH_SIZES = {"search": (2, 8, 32), "inspect": (32, 128), "crop": (32, 128), "view": (32, 128)}
_SEARCH_SIZES_OF_FORMAT_1 = (224, 448)  # for detectors whose config names none


class Boxes(StrEnum):
    """Where the ears' boxes come from."""

    DETECTED = "detected"
    WHOLE_IMAGE = "whole image"
    RELEASED = "released"


@dataclass(frozen=True)
class CurationModels:
    """The loaded models that measure a photo."""

    boxes: Boxes
    detector: Detector | None  # None unless the boxes are detected
    ear_classifier: EarClassifier
    side_classifier: SideClassifier
    aligner: Aligner


@dataclass(frozen=True)
class ModelChoice:
    """A folder for each curation model; None for the shipped one."""

    detector: str | None = None
    ear_classifier: str | None = None
    side: str | None = None
    aligner: str | None = None

    @classmethod
    def of(cls, settings: object) -> "ModelChoice":
        """Return the choice made by settings whose options have the names of these fields."""
        folders = {name: getattr(settings, name) for name in vars(cls())}
        return cls(**{name: str(path.expanduser().resolve()) if path else None for name, path in folders.items()})

    def by_kind(self) -> dict[str, str | None]:
        """Return each folder under its model kind, such as "ear-classifier"."""
        return {name.replace("_", "-"): folder for name, folder in vars(self).items()}

    def weight_digests(self) -> dict[str, str]:
        return {kind: _weight_digest(folder, kind) for kind, folder in self.by_kind().items()}

    def graph_digests(self) -> dict[str, str]:
        return {kind: _graph_digest(folder, kind) for kind, folder in self.by_kind().items()}

    def load(self, search_sizes: tuple[int, ...], runtime: Runtime, boxes: Boxes = Boxes.DETECTED) -> CurationModels:
        return CurationModels(
            boxes=boxes,
            detector=load_detector(self.detector, search_sizes, runtime) if boxes == Boxes.DETECTED else None,
            ear_classifier=load_ear_classifier(self.ear_classifier, runtime),
            side_classifier=load_side_classifier(self.side, runtime),
            aligner=replace(load_aligner(self.aligner, runtime), averages_mirror=False),
        )


@cache
def shipped_models(search_sizes: tuple[int, ...] = (), runtime: Runtime = "onnx") -> CurationModels:
    """Return the shipped curation models, which are loaded only once."""
    return ModelChoice().load(search_sizes, runtime)


def runtime_for(device: str, on_cpu: str = "onnx") -> Runtime:
    """Return what runs the networks under the options --device and --runtime."""
    if torch_device(device) == "cuda":
        return "cuda"
    return "onnx" if on_cpu == "onnx" else "cpu"


def _weight_digest(folder: str | None, kind: str) -> str:
    if folder and kind == "detector" and detectron.is_detectron2(folder):
        return detectron.digest(Path(folder))
    if folder and Path(folder).is_file():
        raise InputError(f"--{kind} takes a model's folder, not the file {folder}")
    return ModelFolder.open(folder, kind).digest()


def _graph_digest(folder: str | None, kind: str) -> str:
    if kind == "detector" and detectron.is_detectron2(folder):
        return ""
    graphs = sorted(ModelFolder.open(folder, kind).path.glob("*.onnx"))
    return hashlib.sha256(b"".join(graph.read_bytes() for graph in graphs)).hexdigest()


@cache
def _network(path: Path, kind: str, digest: str, entry: str, runtime: Runtime) -> Network:
    """Load a network, once per process. `digest` is only part of the cache's key, so changed weights load again."""
    folder = ModelFolder.open(path, kind)
    if runtime == "onnx":
        from curate.nets.runtimes.compiled import CompiledNetwork

        return CompiledNetwork(folder, entry)
    from curate.nets.runtimes.graphed import GraphedNetwork
    from curate.nets.zoo import entry_points

    return GraphedNetwork(entry_points(folder)[entry], _PADDED_BATCH_SIZES[entry], runtime)


def load_network(folder: ModelFolder, entry: str, runtime: Runtime) -> Network:
    return _network(folder.path, folder.config["kind"], folder.digest(), entry, runtime)


def _crop_network(folder: ModelFolder, runtime: Runtime) -> tuple[Network, tuple[int, int]]:
    """Return the network of a model that takes crops, and its input height and width."""
    return load_network(folder, "crop", runtime), tuple(folder.config["size"])


def load_detector(
    path: str | Path | None, sizes: tuple[int, ...], runtime: Runtime = "onnx", min_score: float = MIN_SCORE
) -> Detector:
    """Return the detector in the model folder `path`, of either back end. None gives the shipped detector.

    With empty `sizes`, the search starts at the detector's own sizes.
    """
    if detectron.is_detectron2(path):
        from curate.inference.detector.detectron2_detector import Detectron2Detector

        return Detectron2Detector(Path(str(path)), "cuda" if runtime == "cuda" else "cpu", min_score)
    folder = ModelFolder.open(path, "detector")
    search, inspect = (load_network(folder, entry, runtime) for entry in ("search", "inspect"))
    own_start = SearchStart(
        tuple(folder.config.get("search_sizes", _SEARCH_SIZES_OF_FORMAT_1)), folder.config.get("least_search_size")
    )
    return CompactDetector(
        search, inspect, folder.config.get("faces", False), SearchStart(sizes) if sizes else own_start, min_score
    )


def load_ear_classifier(path: str | Path | None = None, runtime: Runtime = "onnx") -> EarClassifier:
    folder = ModelFolder.open(path, "ear-classifier")
    return EarClassifier(*_crop_network(folder, runtime), **folder.config["calibration"])


def load_side_classifier(path: str | Path | None = None, runtime: Runtime = "onnx") -> SideClassifier:
    return SideClassifier(*_crop_network(ModelFolder.open(path, "side"), runtime))


def load_aligner(path: str | Path | None = None, runtime: Runtime = "onnx") -> Aligner:
    return Aligner(*_crop_network(ModelFolder.open(path, "aligner"), runtime))
