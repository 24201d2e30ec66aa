"""A trained recogniser, ready to embed and compare ears."""

import itertools
import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from joblib import cpu_count
from PIL import Image
from torch import Tensor
from torch.nn import functional

from curate.cleaning.finding import Ear
from curate.curation.align import Alignment
from curate.curation.prepare import to_size, turn_upright
from curate.errors import InputError
from curate.files.pixels import ImageLike, as_pixels
from curate.inference.models import load_aligner, load_side_classifier
from curate.inference.portraits import MAX_SAMPLE_IMAGES, Shown, what_is_shown
from curate.inference.recogniser import OPEN_GATE_NORM, embeddings_of, features_of_both_views
from curate.nets.folder import SHIPPED, ModelFolder
from curate.nets.onnx_export import export_graph
from curate.nets.recognisers.architecture import VGGS, Architecture
from curate.nets.recognisers.network import PixelInput, Recogniser
from curate.nets.runtimes.callable_network import Network
from curate.nets.runtimes.compiled import CompiledNetwork
from curate.nets.runtimes.devices import torch_device
from curate.nets.runtimes.eager import EagerNetwork
from curate.nets.weights import load_weights

ONNX_NOTE = "earcurate"  # the key under which an exported graph says how its input is prepared
_EARS_PER_BATCH = 256


class _SelfContainedGraph(PixelInput):
    """`mirrored_embeddings` as a module, since an exported graph must do all of it by itself."""

    def forward(self, pixels: Tensor) -> Tensor:
        return functional.normalize(super().forward(pixels) + super().forward(pixels.flip(2)))


def _refuse_portraits(images: Sequence[np.ndarray]) -> None:
    """Refuse the images if half of a sample of them, or more, are photos of whole heads."""
    shown = what_is_shown(images[:MAX_SAMPLE_IMAGES])
    if shown and 2 * shown[Shown.HEAD] >= shown.total():
        raise InputError("this is a photo of a head, not a crop of an ear; give an ear from curate.find_ears(photo)")


class EarModel:
    """A shipped recogniser by its name, or a folder from `curate train`.

    An ear is one from `find_ears`, or a bare crop: a file, a PIL image or a uint8 RGB array.
    """

    def __init__(
        self,
        path: str | Path = SHIPPED,
        device: str = "auto",
        align: bool | None = None,
        feature_layer: str | None = None,
    ) -> None:
        """Load the model. `align` and `feature_layer` override how it was trained to be used."""
        self.folder = ModelFolder.open(path, "recogniser")
        config = self.folder.config
        architecture = Architecture.from_config(config)
        if feature_layer and architecture.backbone not in VGGS:
            raise InputError("--feature-layer is for vgg16 and vggear models")
        where = torch_device(device)
        self.net = Recogniser(replace(architecture, feature_layer=feature_layer or architecture.feature_layer))
        load_weights(self.net, self.folder)
        self.size, self.padding = architecture.size, config["padding"]
        self.aligned = config["aligned"] if align is None else align
        self.aligner_folder = ModelFolder.open(self.folder.path / "aligner" if config["aligned"] else None, "aligner")
        self.aligner = load_aligner(self.aligner_folder.path) if self.aligned else None
        self.aligner_digest = self.aligner_folder.digest()
        has_graph = (self.folder.path / "view.onnx").is_file() and not feature_layer
        self._network: Network = (
            CompiledNetwork(self.folder, "view", threads=cpu_count())
            if has_graph and where == "cpu"
            else EagerNetwork(PixelInput(self.net), where)
        )
        # To find the side and compute one view pays only where a view is slow: in PyTorch, on a CPU.
        self._open_gate_norm = config.get(OPEN_GATE_NORM, 0) if where == "cpu" and not has_graph else 0

    def embed(self, ears: Iterable[ImageLike | Ear], alignments: Sequence[Alignment | None] = ()) -> np.ndarray:
        """Return a unit-length embedding for each ear, as the rows of an array.

        `alignments` are any that this model's aligner has found already.
        """
        if isinstance(ears, str | os.PathLike | Image.Image | Ear):
            raise InputError("embed takes a list of ears; put a single one in [ ]")
        parts: list[np.ndarray] = []
        waiting = iter(ears)
        while batch := list(itertools.islice(waiting, _EARS_PER_BATCH)):
            start = _EARS_PER_BATCH * len(parts)
            crops = [ear.crop if isinstance(ear, Ear) else as_pixels(ear) for ear in batch]
            if not parts:
                _refuse_portraits([crop for crop, ear in zip(crops, batch, strict=True) if not isinstance(ear, Ear)])
            parts.append(self.embed_crops(crops, alignments[start : start + _EARS_PER_BATCH]))
        if not parts:
            raise InputError("give one or more ears")
        return np.concatenate(parts)

    def embed_crops(self, crops: Sequence[np.ndarray], alignments: Sequence[Alignment | None] = ()) -> np.ndarray:
        """Return the embeddings of one batch of arrays that are known to be crops of ears."""
        sides = load_side_classifier()(crops)[0] if self._open_gate_norm else []
        if self.aligner:
            crops = turn_upright(crops, alignments, self.aligner)
        pixels = np.stack([to_size(crop, self.size, self.padding) for crop in crops])
        return embeddings_of(features_of_both_views(self._network, pixels, sides, self._open_gate_norm))

    def compare(self, first: ImageLike | Ear, second: ImageLike | Ear) -> float:
        """Return the cosine similarity of two ears, from -1 to 1."""
        one, other = self.embed([first, second])
        return float(one @ other)

    def export_onnx(self, path: str | Path) -> None:
        """Write the model as an ONNX graph.

        The graph takes uint8 `pixels` (batch, height, width, 3), already aligned and resized, and gives `embedding`.
        """
        example = torch.zeros(2, *self.size, 3, dtype=torch.uint8, device=self.net.mean.device)
        program = export_graph(_SelfContainedGraph(self.net), example, free_axes={}, outputs=["embedding"])
        program.model.metadata_props[ONNX_NOTE] = json.dumps({"aligned": self.aligned, "padding": self.padding})
        program.save(path)
