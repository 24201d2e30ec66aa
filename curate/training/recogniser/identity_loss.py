"""Learning from labels: class weights, and the ArcFace or softmax loss."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from curate.nets.recognisers.network import Recogniser
from curate.training.recogniser.objective import RecogniserObjective
from curate.training.recogniser.views import Views
from curate.training.train_settings import TrainSettings


def add_margin(cosines: Tensor, labels: Tensor, margin: float) -> Tensor:
    """Return the cosines with ArcFace's margin (Deng et al., 2019): cos(θ + margin) for each sample's own class.

    Beyond an angle of π the cosine would rise again, so there a constant is subtracted instead.
    """
    own = cosines.gather(1, labels[:, None])
    angle = own.clamp(-1 + 1e-6, 1 - 1e-6).acos() + margin
    with_margin = torch.where(angle < math.pi, angle.cos(), own - margin * math.sin(margin))
    return cosines.scatter(1, labels[:, None], with_margin)


class IdentityObjective(RecogniserObjective):
    """A recogniser with a classification layer, trained with the ArcFace or the softmax loss."""

    def __init__(
        self, net: Recogniser, classes: int, settings: TrainSettings, centres: Callable[[], np.ndarray] | None = None
    ) -> None:
        """Create the class weights. For a network trained on ears, `centres` returns each class's mean embedding."""
        super().__init__(net, settings)
        self.centres = centres
        self.classes = nn.Linear(net.top_width, classes, bias=settings.loss == "softmax")
        nn.init.normal_(self.classes.weight, std=0.01)

    @torch.no_grad()
    def begin(self) -> None:
        """Set the class weights to the class centres, if there are any.

        Random class weights would damage a trained network's embeddings in the first steps.
        """
        if self.centres:
            lengths = self.classes.weight.norm(dim=1, keepdim=True)
            self.classes.weight.copy_(functional.normalize(torch.from_numpy(self.centres())).to(lengths) * lengths)

    def targets(self, batch: dict[str, Tensor], views: Views) -> Tensor:
        return batch["label"]

    def logits(self, features: Tensor) -> Tensor:
        """Return the score of each class. For ArcFace these are cosines, in full precision."""
        if self.settings.loss == "softmax":
            return self.classes(features).float()
        with torch.autocast(features.device.type, enabled=False):
            return functional.normalize(features.float()) @ functional.normalize(self.classes.weight).T

    def losses(self, features: Tensor, targets: Tensor, progress: float) -> dict[str, Tensor]:
        settings, logits = self.settings, self.logits(features)
        if settings.loss == "arcface":
            share = min(1, progress / settings.margin_warmup) if settings.margin_warmup else 1
            logits = settings.scale * add_margin(logits, targets, share * settings.margin)
        return {settings.loss: functional.cross_entropy(logits, targets)}
