"""The recognition network: any backbone behind its own normalisation."""

import re
from typing import Any

import timm
import torch
from torch import Tensor, nn

from curate.errors import InputError
from curate.nets.recognisers.architecture import DEPTHS, VGGS, Architecture
from curate.nets.recognisers.iresnet import IResNet
from curate.nets.recognisers.timm_embedder import TimmEmbedder
from curate.nets.recognisers.vgg import VGG

_VGG_TOP_WIDTH = 2622
_MIN_VARIANCE_SHARE = 0.2  # of the median variance of a layer's channels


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
            self.net = TimmEmbedder(architecture, pretrained)
            mean, std = (255 * torch.tensor(self.net.body.pretrained_cfg[key]) for key in ("mean", "std"))
        self.register_buffer("mean", mean.view(1, 3, 1, 1))
        self.register_buffer("std", std.view(1, 3, 1, 1))

    @property
    def top_width(self) -> int:
        """The number of features that `top` returns."""
        return _VGG_TOP_WIDTH if isinstance(self.net, VGG) else self.architecture.embedding

    def normalised(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std

    def forward(self, images: Tensor) -> Tensor:
        return self.net(self.normalised(images))

    def top(self, images: Tensor) -> Tensor:
        """Return the output of the last layer, which the loss sees. A VGG's features may come from an earlier one."""
        return self.net(self.normalised(images), "fc8") if isinstance(self.net, VGG) else self(images)

    def freeze(self, blocks: int) -> None:
        """Freeze the first convolution groups of a VGG, stages of an IResNet, or layer groups of a timm model."""
        if not blocks:
            return
        if isinstance(self.net, TimmEmbedder):
            groups = timm.models.group_parameters(self.net.body, self.net.body.group_matcher())
            frozen = [
                self.net.body.get_parameter(name)
                for index, names in groups.items()
                if index <= blocks
                for name in names
            ]
        else:
            numbers = "|".join(str(number) for number in range(1, blocks + 1))
            pattern = rf"conv({numbers})_|(conv1|bn1|prelu|layer({numbers}))\."
            frozen = [parameter for name, parameter in self.net.named_parameters() if re.match(pattern, name)]
        for parameter in frozen:
            parameter.requires_grad = False

    def freeze_unused(self) -> None:
        """Freeze the parameters that the output does not depend on.

        Grid pooling skips the last layers of many backbones, and DistributedDataParallel refuses parameters that get no
        gradient.
        """
        if not isinstance(self.net, TimmEmbedder):
            return
        was_training, trained = self.training, [parameter for parameter in self.parameters() if parameter.requires_grad]
        output = self.eval()(torch.zeros(1, 3, *self.architecture.size))
        for parameter, gradient in zip(
            trained, torch.autograd.grad(output.sum(), trained, allow_unused=True), strict=True
        ):
            parameter.requires_grad = gradient is not None
        self.train(was_training)

    def drop_paths(self, rate: float) -> None:
        """Give a ViT stochastic depth (Huang et al., 2016), which grows from 0 at its first block towards `rate`."""
        if not rate:
            return
        blocks: list[Any] = [module for module in self.modules() if hasattr(module, "drop_path1")]
        if not blocks:
            raise InputError(f"--drop-path is for ViTs, not {self.architecture.backbone}")
        for depth, block in enumerate(blocks):
            block.drop_path1 = block.drop_path2 = timm.layers.DropPath(rate * depth / len(blocks))

    def floor_variances(self) -> bool:
        """Raise the lowest variances of a MobileNetV4's depthwise layers, and return whether there are such layers.

        A channel that seldom fires has almost no variance. Without a floor, the rare ear that fires it gets enormous
        activations, and all such ears get the same embedding.
        """
        variances = [buffer for name, buffer in self.named_buffers() if name.endswith("dw_mid.bn.running_var")]
        for variance in variances:
            variance.clamp_(min=_MIN_VARIANCE_SHARE * variance.median())
        return bool(variances)


class PixelInput(nn.Module):
    """Lets a network of (batch, 3, height, width) floats take uint8 (batch, height, width, 3), as crops are stored."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, pixels: Tensor) -> Tensor:
        return self.net(pixels.permute(0, 3, 1, 2).float())
