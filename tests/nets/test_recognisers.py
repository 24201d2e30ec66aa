import os
import re

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from curate.errors import InputError
from curate.nets.recognisers.architecture import Architecture
from curate.nets.recognisers.initial_weights import start_from
from curate.nets.recognisers.iresnet import IResNet
from curate.nets.recognisers.network import Recogniser
from curate.nets.runtimes.eager import EagerNetwork
from curate.options import read_recipe
from curate.training.recogniser.identity_loss import IdentityObjective
from curate.training.train_settings import TrainSettings
from tests.kit import CLONE


@pytest.mark.parametrize(
    ("layout", "tensors", "parameters"), [("insightface", 925, 65_156_160), ("adaface", 917, 65_150_912)]
)
def test_iresnet_100_has_the_published_counts(layout, tensors, parameters):
    with torch.device("meta"):
        net = IResNet("iresnet100", (112, 112), layout=layout)
    assert (len(net.state_dict()), sum(parameter.numel() for parameter in net.parameters())) == (tensors, parameters)


def adaface_name(key):
    for ours, theirs in {
        "conv1": "input_layer.0",
        "bn1": "input_layer.1",
        "prelu": "input_layer.2",
        "bn2": "output_layer.0",
        "fc": "output_layer.3",
        "features": "output_layer.4",
    }.items():
        if key.startswith(f"{ours}."):
            return key.replace(ours, theirs)
    stage, index, part, rest = re.fullmatch(r"layer(\d)\.(\d)\.(\w+)\.(.*)", key).groups()
    inner = (
        "shortcut_layer"
        if part == "downsample"
        else f"res_layer.{['bn1', 'conv1', 'bn2', 'prelu', 'conv2', 'bn3'].index(part)}"
    )
    return f"body.{2 * (int(stage) - 1) + int(index)}.{inner}.{rest}"


@pytest.mark.parametrize("layout", ["insightface", "adaface"])
def test_a_face_checkpoint_loads_strictly_in_both_layouts(tmp_path, layout):
    face = IResNet("iresnet18", (32, 32), layout=layout).eval()
    for tensor in face.state_dict().values():
        tensor.copy_(tensor + torch.rand(tensor.shape) * 0.01)
    path = tmp_path / ("model.safetensors" if layout == "adaface" else "backbone.pth")
    if layout == "adaface":
        save_file({f"model.net.{adaface_name(key)}": value for key, value in face.state_dict().items()}, path)
    else:
        torch.save(face.state_dict(), path)
    net, fresh = start_from(str(path), Architecture("iresnet18", (32, 32)))
    images = torch.rand(1, 3, 32, 32) * 255
    assert fresh == []
    torch.testing.assert_close(net.eval()(images), face((images / 255 - 0.5) / 0.5), rtol=1e-3, atol=1e-3)
    assert start_from(str(path), Architecture("iresnet18", (64, 32)))[1] == ["fc"]
    with pytest.raises(InputError, match="lacks tensor"):
        start_from(str(path), Architecture("iresnet34", (32, 32)))


def test_the_original_adaface_weights_get_bgr(tmp_path):
    face = IResNet("iresnet18", (32, 32), layout="adaface").eval()
    tensors = {f"model.{adaface_name(key)}": value for key, value in face.state_dict().items()}
    torch.save({"state_dict": tensors | {"head.kernel": torch.zeros(2)}}, tmp_path / "adaface.ckpt")
    net, _ = start_from(str(tmp_path / "adaface.ckpt"), Architecture("iresnet18", (32, 32)))
    images = torch.rand(1, 3, 32, 32) * 255
    torch.testing.assert_close(net.eval()(images), face((images.flip(1) / 255 - 0.5) / 0.5), rtol=1e-3, atol=1e-3)


def test_pickled_code_is_never_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"conv1.weight": Trap()}, tmp_path / "face.pth")
    with pytest.raises(InputError, match="pickled code"):
        start_from(str(tmp_path / "face.pth"), Architecture("iresnet18", (32, 32)))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("recipe", "width"), [("arcface-gpu", 512), ("vgg16", 4096), ("vggear", 4096)])
def test_the_full_size_networks_take_training_steps(recipe, width):
    torch.manual_seed(0)
    settings = TrainSettings(**read_recipe(CLONE / f"pipelines/{recipe}.toml"), inputs=["unused"])
    net = Recogniser(Architecture(settings.backbone, settings.shape, settings.dropout))
    objective = IdentityObjective(net, 3, settings)
    optimizer = torch.optim.SGD(objective.parameter_groups(0.01), 0.01)
    batch = {"canvas": torch.randint(255, (2, *settings.shape, 3), dtype=torch.uint8), "label": torch.tensor([0, 1])}
    batch |= {"height": torch.tensor([60.0, 90.0]), "aspect_ratio": torch.tensor([1.5, 2.0])}
    first = next(net.parameters())
    before = first.detach().clone()
    objective(batch, 0)[settings.loss].backward()
    optimizer.step()
    assert first.isfinite().all()
    assert not torch.equal(first, before)
    with torch.no_grad():
        assert net.eval()(torch.zeros(1, 3, *settings.shape)).shape == (1, width)


def test_the_learning_rate_decays_from_the_last_block_to_the_first():
    rates = {"layer_decay": 0.5, "head_rate": 3, "weight_decay": 0.05}
    network = {"backbone": "test_vit", "size": "64x32", "pooling": "grid", "depth": 3, "one_way": True}
    settings = TrainSettings(inputs="unused", **network, **rates)
    objective = IdentityObjective(Recogniser(settings.architecture), 3, settings)
    groups = torch.optim.AdamW(objective.parameter_groups(8), weight_decay=0.05).param_groups
    found = {parameter: (group["lr"], group["weight_decay"]) for group in groups for parameter in group["params"]}
    assert found.keys() == set(objective.parameters())
    expected = {
        "net.net.body.pos_embed": (1, 0),
        "net.net.body.patch_embed.proj.weight": (1, 0.05),
        "net.net.body.blocks.0.attn.qkv.weight": (2, 0.05),
        "net.net.body.blocks.1.attn.qkv.bias": (4, 0),
        "net.net.body.blocks.2.attn.qkv.weight": (8, 0.05),
        "net.net.body.norm.weight": (8, 0),
        "net.net.head.2.weight": (24, 0.05),
        "net.net.gate.bias": (24, 0),
        "classes.weight": (24, 0.05),
    }
    assert {name: found[objective.get_parameter(name)] for name in expected} == expected


def test_stochastic_depth_grows_with_the_blocks_and_is_only_for_vits():
    vit = Recogniser(Architecture("test_vit", (64, 32), pooling="grid", depth=3))
    vit.drop_paths(0.3)
    assert [block.drop_path2.drop_prob for block in vit.net.body.blocks] == pytest.approx([0, 0.1, 0.2])
    with pytest.raises(InputError, match="is for ViTs"):
        Recogniser(Architecture("test_resnet", (64, 32))).drop_paths(0.3)


def test_only_the_lowest_depthwise_variances_are_raised():
    net = Recogniser(Architecture("mobilenetv4_conv_small", (64, 32), pooling="grid", depth=5))
    variances = net.get_buffer("net.body.blocks.2.0.dw_mid.bn.running_var")
    variances[:3] = torch.tensor([1e-9, 0.5, 7])
    assert net.floor_variances()
    assert variances[:4].tolist() == pytest.approx([0.2, 0.5, 7, 1])


def test_the_batch_shrinks_when_memory_runs_out():
    class Cramped(torch.nn.Module):
        def forward(self, pixels):
            if len(pixels) > 3:
                raise torch.OutOfMemoryError
            return pixels * 2

    network = EagerNetwork(Cramped())
    assert network(np.arange(20))[0].tolist() == list(range(0, 40, 2))
    assert network.batch_size == 2


@pytest.mark.parametrize(
    ("backbone", "options"), [("resnet18", {}), ("vit_tiny_patch16_224", {"pooling": "grid", "depth": 3})]
)
def test_a_plain_timm_state_dict_is_a_start(tmp_path, backbone, options):
    import timm

    tensors, architecture = timm.create_model(backbone).state_dict(), Architecture(backbone, (64, 32), **options)
    torch.save(tensors, tmp_path / "theirs.pth")
    net, fresh = start_from(str(tmp_path / "theirs.pth"), architecture)
    assert fresh == ["head"]
    assert all(
        torch.equal(value, tensors[key]) for key, value in net.net.body.state_dict().items() if key != "pos_embed"
    )
    torch.save(dict(list(tensors.items())[1:]), tmp_path / "theirs.pth")
    with pytest.raises(InputError, match="lacks tensor"):
        start_from(str(tmp_path / "theirs.pth"), architecture)
