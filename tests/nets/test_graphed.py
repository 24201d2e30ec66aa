"""The class that runs the networks on a GPU, on the CPU. Only its CUDA calls are left to the tests marked `gpu`."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from curate.curation.geometry import resize
from curate.errors import CurateError
from curate.inference.measure import Measurer
from curate.inference.models import ModelChoice
from curate.nets import zoo
from curate.nets.folder import ModelFolder
from curate.nets.runtimes.folding import fold_batch_norms
from curate.nets.runtimes.graphed import GraphedNetwork
from tests.kit import face

NETWORKS = [
    (None, "detector", "search"),
    (None, "detector", "inspect"),
    (None, "ear-classifier", "crop"),
    (None, "side", "crop"),
    (None, "aligner", "crop"),
    ("shipped-small", "recogniser", "view"),
]
MAX_SEARCH_SHAPES = 40  # docs/scale.md states it. Each other network has two at most


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)


def test_the_sample_gives_the_boxes_of_onnx_runtime_from_few_shapes(data):
    paths = sorted(data.glob("vggface2/*/*/*.jpg"))[::13]
    compiled, graphed = (Measurer(ModelChoice().load((), runtime)) for runtime in ("onnx", "cpu"))
    search = graphed.models.detector.search
    search.recordings.clear()
    ears = []
    for start in range(0, len(paths), 64):  # a shard's worth
        photos = [compiled.decode(path.read_bytes()) for path in paths[start : start + 64]]
        for expected, found in zip(compiled.ears(photos), graphed.ears(photos), strict=True):
            ears += zip(expected.ears, found.ears, strict=True)
    assert len(ears) > len(paths)
    for expected, found in ears:
        assert (found.found.box, found.side) == (expected.found.box, expected.side)
        assert found.ear_score == pytest.approx(expected.ear_score, abs=1e-3)
    assert np.mean([abs(found.angle - expected.angle) < 0.1 for expected, found in ears]) > 0.99
    assert len(search.recordings) <= MAX_SEARCH_SHAPES
    models = graphed.models
    others = [models.detector.inspect, *(step.network for step in (models.ear_classifier, models.aligner))]
    assert all(len(network.recordings) <= 2 for network in others)


def test_a_builds_alignment_mirrors_with_the_crop_and_is_the_full_one_for_a_round_ear():
    aligner = ModelChoice().load((), "onnx").aligner
    narrow = face()[130:220, 262:300]
    wide = resize(narrow, 90, 80)
    for crop in (narrow, wide):
        plain, mirrored = aligner([crop, crop[:, ::-1].copy()])
        assert plain.angle == pytest.approx(-mirrored.angle, abs=0.01)
    in_full = replace(aligner, averages_mirror=True)
    assert aligner([wide])[0].angle == pytest.approx(in_full([wide])[0].angle, abs=0.01)


class Brightness(nn.Module):
    def forward(self, pixels):
        return pixels.float().mean((1, 2, 3))


@pytest.mark.parametrize(("count", "side", "shapes"), [(1, 32, [2]), (3, 32, [8]), (17, 32, [8, 2]), (3, 288, [])])
def test_padding_never_reaches_the_results(count, side, shapes):
    network, pixels = GraphedNetwork(Brightness(), (2, 8), "cpu"), noise(count, side, side)
    assert network(pixels)[0] == pytest.approx(pixels.mean((1, 2, 3)))
    assert [shape[0] for shape in network.recordings] == shapes


def test_a_full_gpu_is_one_line_of_advice():
    network = GraphedNetwork(Brightness(), (2,), "cpu")

    def run_out(*_):
        raise torch.OutOfMemoryError

    network.module.register_forward_hook(run_out)
    with pytest.raises(CurateError, match="fewer --workers"):
        network(noise(1, 32, 32))


@pytest.mark.parametrize(("kind", "backbone"), [("side", "iresnet18"), ("side", "resnet18"), ("aligner", "mobilenet")])
def test_folding_changes_no_output(kind, backbone):
    torch.manual_seed(0)
    net, pixels = zoo.create(kind, backbone), torch.from_numpy(noise(4, 96, 64))
    with torch.no_grad():
        net(pixels)  # so that the norms have statistics
        before, norms = net.eval()(pixels), sum(isinstance(layer, nn.BatchNorm2d) for layer in net.modules())
        fold_batch_norms(net, pixels)
        torch.testing.assert_close(net(pixels), before, atol=1e-4, rtol=1e-3)
    assert sum(isinstance(layer, nn.BatchNorm2d) for layer in net.modules()) < norms / 2


class HostTraffic(TorchDispatchMode):
    """Lists the operations that read a tensor from the host."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if any(torch.is_tensor(each) and each.is_cpu and each.ndim for each in tree_leaves((args, kwargs))):
            self.operations.append(operation)
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize(("path", "kind", "entry"), NETWORKS)
def test_each_network_could_be_captured(path, kind, entry):
    """A CUDA graph cannot copy from the host, nor read a value back. The meta device refuses the latter."""
    network = GraphedNetwork(zoo.entry_points(ModelFolder.open(path, kind))[entry], (2,), "meta")
    with torch.no_grad(), HostTraffic() as traffic:
        network.module(torch.zeros(2, 96, 96, 3, dtype=torch.uint8, device="meta"))
    assert traffic.operations == []
