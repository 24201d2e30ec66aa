"""A training sees the ears that verification sees, and varies them within bounds."""

import numpy as np
import pytest
import torch

from curate.curation.geometry import resize
from curate.curation.prepare import to_size, turn_upright
from curate.ear_sets.resolving import open_set
from curate.inference.models import load_aligner
from curate.training.recogniser import views
from curate.training.recogniser.canvas import Canvas
from curate.training.recogniser.preparation import prepare_ears
from curate.training.recogniser.views import Views, views_of
from curate.training.train_settings import TrainSettings
from tests.kit import face

CANVAS = Canvas(view_size=(140, 84), margin_share=0.175)


def batch_of(canvases):
    sizes = {"height": torch.full((len(canvases),), 90.0), "aspect_ratio": torch.full((len(canvases),), 1.6)}
    return sizes | {"canvas": torch.from_numpy(np.stack(canvases))}


@pytest.fixture
def geometry_only(monkeypatch):
    monkeypatch.setattr(views, "degraded", lambda images, _: images)
    torch.manual_seed(0)


@pytest.mark.parametrize("augmentation", ["strong", "paper"])
def test_the_middle_of_a_canvas_is_the_ear_that_verification_sees_facing_right(finished, augmentation):
    settings = TrainSettings(inputs=str(finished), augmentation=augmentation)
    ears = open_set(str(finished), "test")
    ((prepared,), _), (batch,) = prepare_ears(settings, ears), ears.batches()
    assert set(prepared.table.side) == {"left", "right"}
    upright = turn_upright(batch.crops, batch.alignments, load_aligner())
    for canvas, side, ear in zip(prepared.canvases, prepared.table.side, upright, strict=True):
        assert canvas.shape[0] / ear.shape[0] == pytest.approx(1.35 if augmentation == "strong" else 1, abs=0.02)
        middle = Canvas.of(settings).without_margin(canvas)[:, :: -1 if side == "left" else 1]
        assert np.median(np.abs(middle.astype(int) - ear)) == 0  # the corners show the real surroundings


@pytest.mark.parametrize("padding", ["stretch", "edge"])
@pytest.mark.parametrize("size", [(96, 64), (112, 112), (128, 48)])
def test_a_view_is_fitted_to_a_network_as_a_crop_is(size, padding):
    ear = face()[130:220, 255:310]
    stretched = torch.from_numpy(resize(ear, 140, 84)).permute(2, 0, 1)[None].float()
    fitted = Views(stretched, torch.tensor([[[[90.0]]]]), torch.tensor([[[[90 / 55]]]])).fitted(size, padding)
    assert np.abs(fitted[0].permute(1, 2, 0).numpy() - to_size(ear, size, padding)).mean() < 5


def test_views_keep_most_of_the_ear_and_show_its_margin(geometry_only):
    canvas = np.zeros((*CANVAS.size, 3), np.uint8)
    CANVAS.without_margin(canvas)[:] = 255
    ear_shares = views_of(batch_of([canvas] * 200), CANVAS, with_blends=False).images.mean((1, 2, 3)) / 255
    assert 0.55 < ear_shares.min() < 0.72
    assert ear_shares.mean() == pytest.approx(0.85, abs=0.04)


def test_only_a_teachers_second_half_is_blended(geometry_only):
    batch = batch_of([np.full((*CANVAS.size, 3), level, np.uint8) for level in (0, 255) * 8])
    for with_blends, blended in ((False, [False] * 16), (True, [False] * 8 + [True] * 8)):
        assert (views_of(batch, CANVAS, with_blends).images.std((1, 2, 3)) > 0.1).tolist() == blended
