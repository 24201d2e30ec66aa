"""Other people's ONNX graphs: what is read from them, and what must be stated."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from curate import InputError
from curate.evaluation.models.onnx_model import OnnxModel

CROP = np.random.default_rng(0).integers(0, 255, (6, 4, 3), np.uint8)
WEIGHTS = np.array([1, 2, 3], np.float32)


def graph(folder, shape, outputs=("flat",), constants=False, normalises=False, stated=None):
    """Write a graph that weights each channel, with the outputs `map`, `flat` (the map as a vector) and `mean`."""
    is_first = shape[1] == 3 or shape[1] == "num_channels"
    values = {"w": WEIGHTS.reshape([3, 1, 1] if is_first else [3]), "middle": np.float32(127.5), "step": np.float32(2)}
    tensors = [numpy_helper.from_array(np.asarray(value), name) for name, value in values.items()]
    nodes = [helper.make_node("Constant", [], [tensor.name], value=tensor) for tensor in tensors if constants]
    if normalises:
        nodes += [helper.make_node("Sub", ["x", "middle"], ["less"]), helper.make_node("Mul", ["less", "step"], ["in"])]
    nodes += [
        helper.make_node("Mul", ["in" if normalises else "x", "w"], ["map"]),
        helper.make_node("Flatten", ["map"], ["flat"]),
        helper.make_node("GlobalAveragePool", ["map"], ["mean"]),
    ]
    ends = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
    start = helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)
    network = helper.make_graph(nodes, "weighted", [start], ends, [] if constants else tensors)
    onnx.save(helper.make_model(network, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), folder / "g.onnx")
    if stated is not None:
        (folder / "g.toml").write_text(stated)
    return folder / "g.onnx"


def unit(values):
    return values.ravel() / np.linalg.norm(values)


@pytest.mark.parametrize(
    "shape",
    [["n", 3, 6, 4], [5, 6, 4, 3], [1, 3, "h", "w"], ["batch_size", "num_channels", "height", "width"]],
    ids=str,
)
@pytest.mark.parametrize("constants", [False, True], ids=["initializers", "constants"])
def test_a_graph_gets_its_input_as_the_file_beside_it_says(tmp_path, shape, constants):
    stated = "size = [6, 4]\nmean = 127.5\nstd = [1, 2, 4]\nbgr = true"
    model = OnnxModel(graph(tmp_path, shape, constants=constants, stated=stated), None)
    one_way = (CROP[..., ::-1] - 127.5) / [1, 2, 4] * WEIGHTS
    both = one_way + one_way[:, ::-1]
    assert model([CROP])[0] == pytest.approx(unit(both if shape[3] == 3 else both.transpose(2, 0, 1)), abs=1e-5)
    assert model.facts.parameters == 3


@pytest.mark.parametrize("stated", [None, "", "size = [6, 4]"])
def test_without_a_mean_and_std_it_is_refused_with_the_file_to_write(tmp_path, stated, caplog):
    with pytest.raises(InputError, match=r"does not say how its input is prepared; write that in .*g\.toml"):
        OnnxModel(graph(tmp_path, [1, 3, "h", "w"], stated=stated), None)
    written = caplog.messages[0].replace("MEAN", "0").replace("STD", "255").replace("HEIGHT, WIDTH", "6, 4")
    assert OnnxModel(graph(tmp_path, [1, 3, "h", "w"], stated=written), None)([CROP]).shape == (1, 72)


def test_a_graph_that_normalises_its_own_input_is_not_given_normalised_pixels(tmp_path):
    for stated in (None, "mean = 127.5\nstd = 127.5"):
        with pytest.raises(InputError, match="needs mean = 0 and std = 1"):
            OnnxModel(graph(tmp_path, ["n", 3, 6, 4], normalises=True, stated=stated), None)
    model = OnnxModel(graph(tmp_path, ["n", 3, 6, 4], normalises=True, stated="mean = 0\nstd = 1"), None)
    both = (CROP - 127.5 + CROP[:, ::-1] - 127.5) * WEIGHTS
    assert model([CROP])[0] == pytest.approx(unit(both.transpose(2, 0, 1)), abs=1e-5)


@pytest.mark.parametrize(
    ("outputs", "named", "length"),
    [(["map", "mean"], "", 3), (["flat", "mean"], "", 72), (["map"], "map", 72), (["map", "mean", "flat"], "flat", 72)],
)
def test_a_feature_map_is_the_embedding_only_if_it_is_named(tmp_path, outputs, named, length):
    path = graph(tmp_path, ["n", 3, 6, 4], outputs, stated="std = 255")
    if named:
        with pytest.raises(InputError, match=r'gives map 3×6×4.*output = "NAME"'):
            OnnxModel(path, None)
        (tmp_path / "g.toml").write_text(f'std = 255\noutput = "{named}"')
    assert OnnxModel(path, None)([CROP]).shape == (1, length)


def test_axes_that_say_nothing_must_be_stated(tmp_path):
    with pytest.raises(InputError, match='channels = "first" or "last"'):
        OnnxModel(graph(tmp_path, ["a", "b", "d", "e"], stated="std = 255"), (6, 4))
    path = graph(tmp_path, ["a", "b", "d", "e"], stated='std = 255\nchannels = "last"')
    with pytest.raises(InputError, match="give the one that it was trained on as --size"):
        OnnxModel(path, None)
    assert OnnxModel(path, (6, 4))([CROP]).shape == (1, 72)
