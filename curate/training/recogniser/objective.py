"""The steps that all recogniser objectives share: augmentation, embedding, and a one-way network's gate loss."""

from typing import Any, Self

import torch
from timm.optim import param_groups_layer_decay, param_groups_weight_decay
from torch import Tensor, nn
from torch.nn import functional

from curate.nets.recognisers.network import Recogniser
from curate.nets.recognisers.timm_embedder import TimmEmbedder
from curate.training.loop import Objective
from curate.training.recogniser.batch_augment import as_in_the_paper, mirror_half
from curate.training.recogniser.canvas import Canvas
from curate.training.recogniser.views import Views, views_of
from curate.training.train_settings import TrainSettings

_EARS_PER_MIRRORED = 16  # a one-way network is also shown one ear in this many mirrored, to train its gate
_GATE_WEIGHT = 0.2


class RecogniserObjective(Objective):
    """A recogniser in training. A subclass defines the `targets` of a batch, and the `losses` of its features."""

    def __init__(self, net: Recogniser, settings: TrainSettings) -> None:
        super().__init__()
        self.net, self.settings, self.canvas = net, settings, Canvas.of(settings)

    def train(self, mode: bool = True) -> Self:
        """Set the mode. With `freeze_statistics`, the backbone's batch norms stay in the mode of evaluation."""
        super().train(mode)
        for module in self.modules():
            if self.settings.freeze_statistics and isinstance(module, nn.BatchNorm2d):
                module.eval()
        return self

    def targets(self, batch: dict[str, Tensor], views: Views) -> Tensor:
        raise NotImplementedError

    def losses(self, features: Tensor, targets: Tensor, progress: float) -> dict[str, Tensor]:
        raise NotImplementedError

    def forward(self, batch: dict[str, Tensor], progress: float) -> dict[str, Tensor]:
        settings = self.settings
        with torch.autocast(batch["canvas"].device.type, enabled=False):
            views = views_of(batch, self.canvas, with_blends=bool(settings.teacher))
            images = views.fitted(settings.shape, settings.padding)
            if not settings.one_way:
                images = mirror_half(images)
            if settings.augmentation == "paper":
                images = as_in_the_paper(images)
        targets = self.targets(batch, views)
        if not settings.one_way:
            features = self.net.top(images.contiguous(memory_format=torch.channels_last))
            return self.losses(features, targets, progress)
        features, gate_loss = self._one_way_forward(images)
        return self.losses(features, targets, progress) | {"gate": gate_loss}

    def _one_way_forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features of ears that are all oriented as right ears, and the gate's loss.

        The gate learns to tell those ears from a few mirrored copies.
        """
        embedder, count = self.net.net, len(images)
        shown = torch.cat([images, images[::_EARS_PER_MIRRORED].flip(3)])
        pooled = embedder.pooled(self.net.normalised(shown).contiguous(memory_format=torch.channels_last))
        logits = embedder.gate(pooled).float()
        gate_loss = functional.softplus(-logits[:count]).mean() + functional.softplus(logits[count:]).mean()
        return embedder.head(pooled[:count]), _GATE_WEIGHT * gate_loss

    def parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        """Return the parameter groups, each with its learning rate.

        That of a timm backbone decays from its last layer to its first (Clark et al., 2020). Whatever follows the
        backbone has `head_rate` times the rate of its last layer.
        """
        embedder, settings = self.net.net, self.settings
        if isinstance(embedder, TimmEmbedder):
            undecayed: set[str] = getattr(embedder.body, "no_weight_decay", set)()
            backbone = param_groups_layer_decay(
                embedder.body, settings.weight_decay, undecayed, layer_decay=settings.layer_decay
            )
        else:
            backbone = param_groups_weight_decay(embedder, settings.weight_decay)
        groups = [group | {"lr": learning_rate * group.get("lr_scale", 1)} for group in backbone]
        in_backbone = {parameter for group in backbone for parameter in group["params"]}
        for group in super().parameter_groups(learning_rate):
            if in_head := [parameter for parameter in group["params"] if parameter not in in_backbone]:
                groups.append(group | {"params": in_head, "lr": learning_rate * settings.head_rate})
        return groups
