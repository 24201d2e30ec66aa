"""The recognition network: any backbone behind its own normalisation."""

import re
from dataclasses import dataclass
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from curate.errors import InputError
from curate.nets.iresnet import DEPTHS, IResNet, Layout
from curate.nets.vgg import VGG

EMBEDDING = 512
VGGS = ("vgg16", "vggear")
GRID = (4, 2)


@dataclass(frozen=True)
class Architecture:
    """What `config.json` says of a recogniser's network."""

    backbone: str
    size: tuple[int, int]
    dropout: float = 0.0
    pooling: str = "average"
    layout: Layout = "insightface"
    feature_layer: str = "fc7"


class _TimmEmbedder(nn.Module):
    def __init__(self, architecture: Architecture, pretrained: bool) -> None:
        super().__init__()
        name, self.pooling = architecture.backbone, architecture.pooling
        try:
            config = timm.get_pretrained_cfg(name)
            sized: dict[str, Any] = {"img_size": architecture.size} if config and config.fixed_input_size else {}
            self.body: Any = timm.create_model(name, pretrained=pretrained, num_classes=0, **sized)
            with torch.no_grad():
                width = self.eval()._pooled(torch.zeros(1, 3, *architecture.size)).shape[1]
        except (RuntimeError, OSError, AssertionError, ValueError) as error:
            raise InputError(
                f"cannot make the timm backbone {name} at this size: {str(error).splitlines()[0]}"
            ) from error
        self.head = nn.Sequential(
            nn.BatchNorm1d(width),
            nn.Dropout(architecture.dropout),
            nn.Linear(width, EMBEDDING, bias=False),
            nn.BatchNorm1d(EMBEDDING),
        )
        self.train()

    def _pooled(self, images: Tensor) -> Tensor:
        if self.pooling == "average":
            return self.body(images)
        maps = self.body.forward_intermediates(images, indices=1, norm=True, intermediates_only=True)[0]
        # A matrix product averages over the cells of any size of map, and exports to ONNX.
        rows, columns = (
            functional.adaptive_avg_pool1d(torch.eye(length)[None], cells)[0].to(maps)
            for length, cells in zip(maps.shape[2:], GRID, strict=True)
        )
        return (rows.T @ maps @ columns).flatten(1)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self._pooled(images))


class Recogniser(nn.Module):
    """Takes (batch, 3, height, width) RGB from 0 to 255 and gives features that are not yet normalised."""

    mean: Tensor
    std: Tensor

    def __init__(self, architecture: Architecture, pretrained: bool = False) -> None:
        super().__init__()
        self.architecture = architecture
        name, size = architecture.backbone, architecture.size
        self.net: Any
        if name in DEPTHS:
            self.net = IResNet(name, size, architecture.dropout, architecture.layout)
            mean, std = torch.full((3,), 127.5), torch.full((3,), 127.5)
        elif name in VGGS:
            self.net = VGG(size, architecture.dropout, architecture.feature_layer)
            mean, std = torch.tensor([123.675, 116.28, 103.53]), torch.tensor([58.395, 57.12, 57.375])
        else:
            self.net = _TimmEmbedder(architecture, pretrained)
            mean, std = (255 * torch.tensor(self.net.body.pretrained_cfg[key]) for key in ("mean", "std"))
        self.register_buffer("mean", mean.view(1, 3, 1, 1))
        self.register_buffer("std", std.view(1, 3, 1, 1))

    @property
    def top_width(self) -> int:
        return 2622 if isinstance(self.net, VGG) else EMBEDDING

    def forward(self, images: Tensor) -> Tensor:
        return self.net((images - self.mean) / self.std)

    def top(self, images: Tensor) -> Tensor:
        """What the loss sees: the last layer, whichever one gives the features."""
        return self.net((images - self.mean) / self.std, "fc8") if isinstance(self.net, VGG) else self(images)

    def freeze(self, blocks: int) -> None:
        """Freeze the first convolution groups of a VGG, stages of an IResNet, or layer groups of a timm model."""
        if not blocks:
            return
        if isinstance(self.net, _TimmEmbedder):
            groups = timm.models.group_parameters(self.net.body, self.net.body.group_matcher())
            frozen = [
                self.net.body.get_parameter(name)
                for index, names in groups.items()
                if index <= blocks
                for name in names
            ]
        else:
            pattern = rf"conv[1-{blocks}]_|(conv1|bn1|prelu|layer[1-{blocks}])\."
            frozen = [parameter for name, parameter in self.net.named_parameters() if re.match(pattern, name)]
        for parameter in frozen:
            parameter.requires_grad = False
