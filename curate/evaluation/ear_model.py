"""A trained recogniser, ready to embed and compare ears."""

import logging
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from curate.curation.align import Alignment
from curate.curation.prepare import to_size, turn_upright
from curate.errors import InputError
from curate.inference.models import load_aligner
from curate.nets.architecture import VGGS, Architecture
from curate.nets.eager import EagerNetwork
from curate.nets.folder import SHIPPED, ModelFolder
from curate.nets.recogniser import Recogniser
from curate.nets.weights import load_weights
from curate.sources.labelled import read_photo

Ear = np.ndarray | str | Path


class MirroredEmbedding(nn.Module):
    """uint8 (batch, height, width, 3) RGB to normalise(f(crop) + f(mirrored crop))."""

    def __init__(self, net: Recogniser) -> None:
        super().__init__()
        self.net = net

    def forward(self, pixels: Tensor) -> Tensor:
        images = pixels.permute(0, 3, 1, 2).float()
        return functional.normalize(self.net(images).float() + self.net(images.flip(3)).float())


class EarModel:
    """`shipped`, `shipped-small` or a folder from `curate train`. Ears are bare crops: files or uint8 RGB arrays."""

    def __init__(
        self,
        path: str | Path = SHIPPED,
        device: str = "auto",
        align: bool | None = None,
        feature_layer: str | None = None,
    ) -> None:
        """`align` and `feature_layer` override how the model was trained to be used."""
        self.folder = ModelFolder.open(path, "recogniser")
        config = self.folder.config
        architecture = Architecture.from_config(config)
        if feature_layer and architecture.backbone not in VGGS:
            raise InputError("--feature-layer is for vgg16 and vggear models")
        if device == "cuda" and not torch.cuda.is_available():
            raise InputError("PyTorch sees no CUDA device; use --device cpu")
        self.net = Recogniser(replace(architecture, feature_layer=feature_layer or architecture.feature_layer))
        load_weights(self.net, self.folder)
        self.size, self.padding = architecture.size, config["padding"]
        self.aligned = config["aligned"] if align is None else align
        aligner = self.folder.path / "aligner" if config["aligned"] else None
        self.aligner = load_aligner(aligner) if self.aligned else None
        self.aligner_digest = ModelFolder.open(aligner, "aligner").digest()
        self._network = EagerNetwork(
            MirroredEmbedding(self.net), "cuda" if device != "cpu" and torch.cuda.is_available() else "cpu"
        )

    def embed(self, ears: Sequence[Ear], alignments: Sequence[Alignment | None] = ()) -> np.ndarray:
        """A row of unit length per ear."""
        crops = [ear if isinstance(ear, np.ndarray) else read_photo(Path(ear)) for ear in ears]
        if not crops or any(crop.dtype != np.uint8 or crop.shape[2:] != (3,) or not crop.size for crop in crops):
            raise InputError("give one or more ears, each a file or a uint8 array of shape (height, width, 3)")
        if self.aligner:
            crops = turn_upright(crops, alignments, self.aligner)
        return self._network(np.stack([to_size(crop, self.size, self.padding) for crop in crops]))[0]

    def compare(self, first: Ear, second: Ear) -> float:
        """The cosine similarity of two ears, from -1 to 1."""
        one, other = self.embed([first, second])
        return float(one @ other)

    def export_onnx(self, path: str | Path) -> None:
        """The graph takes uint8 `pixels` (batch, height, width, 3), aligned and fitted, and gives `embedding`."""
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        example = torch.zeros(2, *self.size, 3, dtype=torch.uint8, device=self.net.mean.device)
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                MirroredEmbedding(self.net).eval(),
                (example,),
                input_names=["pixels"],
                output_names=["embedding"],
                dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
                verbose=False,
            )
        assert program is not None
        for node in program.model.graph:
            node.metadata_props.clear()  # stack traces, with this machine's paths
        program.save(path)
