"""Any timm backbone, with a head that turns its features into an ear's embedding."""

from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from curate.errors import InputError
from curate.nets.recognisers.architecture import Architecture

GRID = (4, 2)  # rows and columns of grid pooling


class TimmEmbedder(nn.Module):
    """A timm backbone with pooling and an embedding head.

    With `one_way`, the head knows only ears that face like a right ear, and a gate silences the others.

    The sum over a crop and its mirror image is then the embedding of whichever faces that way. No side label is
    needed, and none of the network is spent on learning each ear twice.
    """

    def __init__(self, architecture: Architecture, pretrained: bool) -> None:
        super().__init__()
        self.pooling = architecture.pooling
        try:
            self.body = _backbone(architecture, pretrained).eval()
            with torch.no_grad():
                _, channels, cells = self._cells(torch.zeros(1, 3, *architecture.size)).shape
        except (RuntimeError, OSError, AssertionError, ValueError, AttributeError, IndexError) as error:
            raise InputError(
                f"cannot make the timm backbone {architecture.backbone} with these settings: "
                f"{str(error).splitlines()[0]}"
            ) from error
        narrowed = architecture.cell_width
        self.narrow = nn.Conv1d(channels, narrowed, 1, bias=False) if narrowed else nn.Identity()
        width = (narrowed or channels) * cells
        self.head = nn.Sequential(
            nn.BatchNorm1d(width),
            nn.Dropout(architecture.dropout),
            nn.Linear(width, architecture.embedding, bias=False),
            nn.BatchNorm1d(architecture.embedding),
        )
        self.gate = nn.Linear(width, 1) if architecture.one_way else None
        self.train()

    def _cells(self, images: Tensor) -> Tensor:
        """Return the backbone's pooled features as (batch, channels, cells). Average pooling has one cell."""
        if self.pooling == "average":
            return self.body(images)[..., None]
        maps = self.body.forward_intermediates(images, indices=1, norm=True, intermediates_only=True)[0]
        # A matrix product averages over the cells of any size of map, and exports to ONNX. Its matrix is made on the
        # device, since a CUDA graph cannot copy from the host.
        positions = torch.eye(maps.shape[2] * maps.shape[3], device=maps.device).view(-1, *maps.shape[2:])
        weights = functional.adaptive_avg_pool2d(positions, GRID).flatten(1)  # (positions, cells)
        # One product for all the maps: ONNX Runtime would otherwise make a slow, tiny one for each.
        return (maps.flatten(2).flatten(0, 1) @ weights.to(maps.dtype)).unflatten(0, maps.shape[:2])

    def pooled(self, images: Tensor) -> Tensor:
        """Return the flat features that the head and the gate take."""
        return self.narrow(self._cells(images)).flatten(1)

    def forward(self, images: Tensor) -> Tensor:
        pooled = self.pooled(images)
        features = self.head(pooled)
        return features if self.gate is None else features.float() * self.gate(pooled).float().sigmoid()


def _backbone(architecture: Architecture, pretrained: bool) -> Any:
    config = timm.get_pretrained_cfg(architecture.backbone)
    sized: dict[str, Any] = {"img_size": architecture.size} if config and config.fixed_input_size else {}
    body: Any = timm.create_model(architecture.backbone, pretrained=pretrained, num_classes=0, **sized)
    if architecture.depth:
        body.prune_intermediate_layers([architecture.depth - 1])
    return body
