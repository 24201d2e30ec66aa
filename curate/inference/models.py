"""Turn model folders into the steps that use them."""

from functools import cache
from pathlib import Path
from typing import Literal

from curate.inference.aligner import Aligner
from curate.inference.classify import EarClassifier, SideClassifier
from curate.inference.detect import MIN_SCORE, CompactDetector, Detector, Network
from curate.nets.folder import ModelFolder

# "onnx" is ONNX Runtime on a CPU; "cpu" and "cuda" are PyTorch devices.
Runtime = Literal["onnx", "cpu", "cuda"]
_CPU_BATCH = {"search": 1, "inspect": 2, "crop": 8}  # larger batches fall out of the cache


@cache
def _network(path: Path, kind: str, digest: str, entry: str, runtime: Runtime) -> Network:
    folder = ModelFolder.open(path, kind)
    if runtime == "onnx":
        from curate.nets.compiled import CompiledNetwork

        return CompiledNetwork(folder, entry, _CPU_BATCH[entry])
    from curate.nets.eager import EagerNetwork
    from curate.nets.zoo import entry_points

    return EagerNetwork(entry_points(folder)[entry], runtime)


def _crop_network(folder: ModelFolder, runtime: Runtime) -> tuple[Network, tuple[int, int]]:
    return _network(folder.path, folder.config["kind"], folder.digest(), "crop", runtime), tuple(folder.config["size"])


def load_detector(
    path: str | Path | None, sizes: tuple[int, ...], runtime: Runtime = "onnx", min_score: float = MIN_SCORE
) -> Detector:
    """`path` is a model folder of either back end; None is the shipped detector."""
    from curate.nets.detectron import is_detectron2

    if is_detectron2(path):
        from curate.inference.detect_detectron2 import Detectron2Detector

        return Detectron2Detector(Path(str(path)), "cuda" if runtime == "cuda" else "cpu", min_score)
    folder = ModelFolder.open(path, "detector")
    search, inspect = (
        _network(folder.path, "detector", folder.digest(), entry, runtime) for entry in ("search", "inspect")
    )
    return CompactDetector(search, inspect, sizes, min_score)


def load_ear_classifier(path: str | Path | None = None, runtime: Runtime = "onnx") -> EarClassifier:
    folder = ModelFolder.open(path, "ear-classifier")
    return EarClassifier(*_crop_network(folder, runtime), **folder.config["calibration"])


def load_side_classifier(path: str | Path | None = None, runtime: Runtime = "onnx") -> SideClassifier:
    return SideClassifier(*_crop_network(ModelFolder.open(path, "side"), runtime))


def load_aligner(path: str | Path | None = None, runtime: Runtime = "onnx") -> Aligner:
    return Aligner(*_crop_network(ModelFolder.open(path, "aligner"), runtime))
