"""What a recogniser adds to the training loop: class weights, and the ArcFace or softmax loss."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from curate.nets.recogniser import Recogniser
from curate.training.batch_augment import augment
from curate.training.loop import Objective
from curate.training.train_settings import TrainSettings


def add_margin(cosines: Tensor, labels: Tensor, margin: float) -> Tensor:
    """cos(θ + margin) for each sample's own class. Past π it goes on falling, where the cosine would rise."""
    own = cosines.gather(1, labels[:, None])
    angle = own.clamp(-1 + 1e-6, 1 - 1e-6).acos() + margin
    return cosines.scatter(
        1, labels[:, None], torch.where(angle < math.pi, angle.cos(), own - margin * math.sin(margin))
    )


class IdentityObjective(Objective):
    def __init__(self, net: Recogniser, classes: int, settings: TrainSettings) -> None:
        super().__init__()
        self.net, self.settings = net, settings
        self.classes = nn.Linear(net.top_width, classes, bias=settings.loss == "softmax")
        nn.init.normal_(self.classes.weight, std=0.01)

    def logits(self, images: Tensor) -> Tensor:
        """For ArcFace these are cosines, in full precision."""
        features = self.net.top(images.contiguous(memory_format=torch.channels_last))
        if self.settings.loss == "softmax":
            return self.classes(features).float()
        with torch.autocast(images.device.type, enabled=False):
            return functional.normalize(features.float()) @ functional.normalize(self.classes.weight).T

    def forward(self, batch: dict[str, Tensor], progress: float) -> dict[str, Tensor]:
        settings = self.settings
        with torch.no_grad(), torch.autocast(batch["pixels"].device.type, enabled=False):
            images = augment(batch["pixels"].permute(0, 3, 1, 2).float(), settings.augmentation)
        logits = self.logits(images)
        if settings.loss == "arcface":
            share = min(1, progress / settings.margin_warmup) if settings.margin_warmup else 1
            logits = settings.scale * add_margin(logits, batch["label"], share * settings.margin)
        return {settings.loss: functional.cross_entropy(logits, batch["label"])}

    def parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        new = {
            id(parameter)
            for name, parameter in self.named_parameters()
            if name.startswith(("classes.", "net.net.head."))
        }
        return [
            group | {"params": chosen, "lr": learning_rate * (self.settings.head_rate if is_new else 1)}
            for group in super().parameter_groups(learning_rate)
            for is_new in (False, True)
            if (chosen := [parameter for parameter in group["params"] if (id(parameter) in new) == is_new])
        ]
