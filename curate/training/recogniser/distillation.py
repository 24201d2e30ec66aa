"""Knowledge distillation: learning a teacher's embedding of each view as it comes, which needs no labels."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import default_collate

from curate.errors import InputError
from curate.nets.folder import ModelFolder
from curate.nets.recognisers.architecture import Architecture
from curate.nets.recognisers.network import Recogniser
from curate.nets.weights import load_weights
from curate.training.loop import Draw
from curate.training.recogniser.objective import RecogniserObjective
from curate.training.recogniser.views import Views, views_of
from curate.training.train_settings import TrainSettings

_PAIRS_WEIGHT = 4  # of the loss on the batch's table of cosines, where the cosine distance has 1
_MAX_VIEWS_FOR_PROJECTION = 4096
_VIEWS_PER_BATCH = 32


class Teacher:
    """A finished recogniser. It is no module, so that a checkpoint does not hold it and nothing trains it."""

    def __init__(self, settings: TrainSettings) -> None:
        folder = ModelFolder.open(settings.teacher, "recogniser")
        if folder.config["aligned"] and not settings.aligned:
            raise InputError("the teacher sees the student's views, and needs them upright; leave out --no-aligned")
        self.net, self.padding = Recogniser(Architecture.from_config(folder.config)).eval(), folder.config["padding"]
        load_weights(self.net, folder)
        with torch.no_grad():
            self.width = self.net(torch.zeros(1, 3, *self.net.architecture.size)).shape[1]

    @torch.no_grad()
    def __call__(self, views: Views) -> Tensor:
        """Return the unit embedding of each view."""
        net = self.net
        with torch.autocast(views.images.device.type, enabled=False):
            images = views.fitted(net.architecture.size, self.padding)
        if net.mean.device != images.device:
            net.to(images.device)
        if net.architecture.one_way:  # every view faces its way, so it needs neither its gate nor the mirror image
            return functional.normalize(net.net.head(net.net.pooled(net.normalised(images))).float())
        return functional.normalize(net(images).float() + net(images.flip(3)).float())


def principal_axes(embeddings: Tensor, width: int) -> Tensor:
    """Return the matrix that projects embeddings on `width` principal axes, which best preserve their cosines.

    They are not centred first. If they have fewer than `width` values, the matrix pads them with zeros.
    """
    axes = torch.linalg.eigh((embeddings.T @ embeddings).double()).eigenvectors.flip(1)[:, :width].float()
    return functional.pad(axes, (0, width - axes.shape[1]))


def rotation_towards(targets: Tensor, embeddings: Tensor) -> Tensor:
    """Return the rotation of `targets` that best matches `embeddings`: orthogonal Procrustes (Schönemann, 1966)."""
    left, _, right = torch.linalg.svd((targets.T @ embeddings).double())
    return (left @ right).float()


class DistillationObjective(RecogniserObjective):
    """A recogniser that learns its teacher's embeddings, and the cosines between them (Tung and Mori, 2019)."""

    projection: Tensor  # from the teacher's embeddings to the student's

    def __init__(
        self, net: Recogniser, settings: TrainSettings, draw: Draw, sample_count: int, is_trained_on_ears: bool
    ) -> None:
        """Load the teacher. `draw` gives the training's samples, and `sample_count` says how many it will take."""
        super().__init__(net, settings)
        self.teacher, self.draw, self.is_trained_on_ears = Teacher(settings), draw, is_trained_on_ears
        self.batches_for_projection = math.ceil(min(sample_count, _MAX_VIEWS_FOR_PROJECTION) / _VIEWS_PER_BATCH)
        self.register_buffer("projection", torch.eye(self.teacher.width, net.top_width))

    @torch.no_grad()
    def begin(self) -> None:
        """Fit the projection on some views, unless a new student can take the teacher's embeddings as they are."""
        if self.teacher.width == self.net.top_width and not self.is_trained_on_ears:
            return
        rng, teachers, students = np.random.default_rng(self.settings.seed), [], []
        for _ in range(self.batches_for_projection):
            batch = default_collate([self.draw(rng) for _ in range(_VIEWS_PER_BATCH)])
            batch = {name: value.to(self.projection.device) for name, value in batch.items()}
            views = views_of(batch, self.canvas, with_blends=True)
            teachers.append(self.teacher(views))
            if self.is_trained_on_ears:
                images = views.fitted(self.settings.shape, self.settings.padding)
                students.append(functional.normalize(self.net.eval().top(images)))
        projection = principal_axes(torch.cat(teachers), self.net.top_width)
        if students:  # without the rotation, the student would first have to unlearn its own embedding space
            projection = projection @ rotation_towards(torch.cat(teachers) @ projection, torch.cat(students))
        self.projection.copy_(projection)

    def targets(self, batch: dict[str, Tensor], views: Views) -> Tensor:
        return self.teacher(views)

    def losses(self, features: Tensor, targets: Tensor, progress: float) -> dict[str, Tensor]:
        with torch.autocast(features.device.type, enabled=False):
            own, wanted = functional.normalize(features.float()), functional.normalize(targets @ self.projection)
            return {
                "distance": 1 - (own * wanted).sum(1).mean(),
                "pairs": _PAIRS_WEIGHT * functional.mse_loss(own @ own.T, wanted @ wanted.T),
            }
