"""What an ONNX file shows of itself: its size, and whether it normalises its own input."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import onnx
from onnx import numpy_helper

_PASSING_OPERATORS = ("Identity", "Cast", "Transpose")  # they leave the pixels' values as they are
_SCALING_OPERATORS = ("Mul", "Div")
_MAX_UNIT_MEAN = 1  # a larger mean is one of pixels from 0 to 255


class GraphFacts(NamedTuple):
    parameters: int
    file_bytes: int  # with those of the files that hold its weights
    normalises_pixels: bool  # it begins by subtracting a mean from pixels of 0 to 255 and scaling them


def read_graph_facts(path: Path, input_name: str) -> GraphFacts:
    graph = onnx.load(path, load_external_data=False).graph
    tensors = dict(_tensors(graph))
    beside = {entry.value for tensor in tensors.values() for entry in tensor.external_data if entry.key == "location"}
    weights = [tensor for tensor in tensors.values() if tensor.dims and tensor.data_type != onnx.TensorProto.INT64]
    return GraphFacts(
        parameters=sum(math.prod(tensor.dims) for tensor in weights),
        file_bytes=sum(file.stat().st_size for file in [path, *(path.parent / name for name in beside)]),
        normalises_pixels=_normalises_pixels(graph, input_name, tensors),
    )


def _tensors(graph: onnx.GraphProto) -> Iterator[tuple[str, onnx.TensorProto]]:
    """Yield the name and the value of each initializer and of each Constant node."""
    yield from ((tensor.name, tensor) for tensor in graph.initializer)
    for node in graph.node:
        if node.op_type == "Constant":
            yield from ((node.output[0], attribute.t) for attribute in node.attribute if attribute.name == "value")


def _normalises_pixels(graph: onnx.GraphProto, input_name: str, tensors: dict[str, onnx.TensorProto]) -> bool:
    """Return whether the input goes through Sub and then Mul or Div, as in insightface's graphs from MXNet."""
    first_steps, flowing = [], input_name
    for node in graph.node:
        if flowing in node.input and node.op_type != "Shape":
            flowing = node.output[0]
            if node.op_type not in _PASSING_OPERATORS:
                first_steps.append(node)
    if len(first_steps) < 2 or first_steps[0].op_type != "Sub" or first_steps[1].op_type not in _SCALING_OPERATORS:
        return False
    mean = tensors.get(first_steps[0].input[1])
    return mean is not None and not mean.external_data and bool(numpy_helper.to_array(mean).max() > _MAX_UNIT_MEAN)
