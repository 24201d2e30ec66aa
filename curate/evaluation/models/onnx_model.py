"""Anyone's recogniser as an ONNX graph. A graph does not say how its input is prepared, so a file beside it must."""

import logging
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnxruntime
from pydantic import PositiveFloat, PositiveInt

from curate.curation.prepare import to_size
from curate.errors import InputError
from curate.evaluation.ear_model import ONNX_NOTE
from curate.evaluation.models.onnx_graph import read_graph_facts
from curate.files.location import printable
from curate.inference.recogniser import mirrored_embeddings
from curate.nets.folder import CONFIG, ModelFolder
from curate.options import Settings, read_recipe, validate

log = logging.getLogger(__name__)

_TYPES = {
    "tensor(float)": np.float32,
    "tensor(float16)": np.float16,
    "tensor(double)": np.float64,
    "tensor(uint8)": np.uint8,
}
_TRAINED_GRAPH_FILE = "model.onnx"
_CHANNEL_AXES = {"first": 1, "last": 3}
_CHANNEL_AXIS_NAME = re.compile(r"(?i)c|.*chan.*")
_USUAL_NORMALISATIONS = (
    "ImageNet's have mean = [123.675, 116.28, 103.53] and std = [58.395, 57.12, 57.375], most of insightface's have "
    "mean = 127.5 and std = 127.5, and pixels from 0 to 1 have mean = 0 and std = 255"
)
_OWN_NORMALISATION = "it begins by normalising the pixels itself, so it needs mean = 0 and std = 1"
_GREY_WEIGHTS = np.array([0.299, 0.587, 0.114])  # of red, green and blue, as in ITU-R BT.601


class Preparation(Settings):
    """How a graph's input is prepared, as `GRAPH.toml` states it.

    A graph that takes floats gets (pixel - mean) / std, for pixels from 0 to 255.
    """

    size: tuple[PositiveInt, PositiveInt] | None = None
    mean: tuple[float, ...] = (0,)
    std: tuple[PositiveFloat, ...] = (255,)
    bgr: bool = False
    padding: Literal["edge", "stretch"] = "stretch"
    aligned: bool = False
    channels: Literal["first", "last"] | None = None
    grey: bool = False
    output: str | None = None


class OnnxModel:
    """An ONNX graph that takes one batch of images, with channels first or last.

    The embedding is its output for a crop, summed with that for the mirror image.
    """

    def __init__(self, path: Path, size: tuple[int, int] | None) -> None:
        self._name, self._file = printable(path.name), path.with_suffix(".toml")
        self._session = _open_session(path)
        self._input, *others = self._session.get_inputs()
        if others or self._input.type not in _TYPES or len(self._input.shape) != 4:
            raise InputError(f"{path} must take one batch of images, as floats or uint8")
        self._takes_floats = self._input.type != "tensor(uint8)"
        self.facts = read_graph_facts(path, self._input.name)
        is_in_a_model = (
            path.name == _TRAINED_GRAPH_FILE and self._input.name == "pixels" and (path.parent / CONFIG).is_file()
        )
        self.model_folder = ModelFolder.open(path.parent, "recogniser") if is_in_a_model else None
        note = self._session.get_modelmeta().custom_metadata_map.get(ONNX_NOTE)
        self._mirrors_itself = bool(note or self.model_folder)
        self.preparation = self._preparation(note, size)
        channel_axis = self._channel_axis()
        self._is_channels_first = channel_axis == _CHANNEL_AXES["first"]
        self._is_grey = self._input.shape[channel_axis] == 1 or self.preparation.grey
        self._check_normalisation()
        self._size = self._input_size(self.preparation.size or size)
        self._output = self._embedding_output()

    @property
    def description(self) -> str:
        how = self.preparation
        mean, std = (", ".join(f"{value:g}" for value in values) for values in (how.mean, how.std))
        values = f"less {mean}, over {std}" if self._takes_floats else "0 to 255"
        colours = "grey" if self._is_grey else "BGR" if how.bgr else "RGB"
        fitted = "stretched" if how.padding == "stretch" else "padded"
        height, width = self._size
        return f"{self._output} of the graph {self._name}, on crops {fitted} to {height}×{width}, {colours}, {values}"

    def __call__(self, crops: Sequence[np.ndarray]) -> np.ndarray:
        pixels = np.stack([to_size(crop, self._size, self.preparation.padding) for crop in crops])
        if self._mirrors_itself:
            return self._embed(pixels)
        return mirrored_embeddings(lambda views: [self._embed(views)], pixels)

    def _preparation(self, note: str | None, size: tuple[int, int] | None) -> Preparation:
        """Return how to prepare the input, from the model folder or the graph's note, overridden by `GRAPH.toml`."""
        stated: dict[str, Any] = {}
        if self.model_folder:
            stated = {name: self.model_folder.config[name] for name in ("aligned", "padding")}
        elif note:
            stated = dict(Preparation.model_validate_json(note))
        if self._file.is_file():
            stated |= read_recipe(self._file)
        if not stated or (self._takes_floats and not stated.keys() & {"mean", "std"}):
            raise self._unstated(size)
        return validate(Preparation, stated)

    def _unstated(self, size: tuple[int, int] | None) -> InputError:
        """Log the file that the user must write, and return the refusal."""
        lines = ["bgr = false  # true if it takes blue first", 'padding = "stretch"  # "edge" keeps an ear\'s shape']
        lines.append("aligned = false  # true if it was trained on upright ears")
        if size is None and not all(isinstance(length, int) for length in self._input.shape[1:]):
            lines.append("size = [HEIGHT, WIDTH]  # as it was trained")
        advice = "bgr = false, or true if it takes blue first"
        if self.facts.normalises_pixels:
            lines, advice = ["mean = 0", "std = 1", *lines], _OWN_NORMALISATION
        elif self._takes_floats:
            lines = ["mean = MEAN  # it gets (pixel - mean) / std, for pixels from 0 to 255", "std = STD", *lines]
            advice = _USUAL_NORMALISATIONS
        log.warning("\n".join([f"# {printable(str(self._file))}", *lines]))
        return InputError(f"{self._name} does not say how its input is prepared; write that in {self._file}: {advice}")

    def _channel_axis(self) -> int:
        """Return the input's axis of colours: the stated one, or the first that has their number or their name."""
        if self.preparation.channels:
            return _CHANNEL_AXES[self.preparation.channels]
        for axis in _CHANNEL_AXES.values():
            length = self._input.shape[axis]
            if length in (1, 3) or _CHANNEL_AXIS_NAME.fullmatch(str(length)):
                return axis
        raise InputError(
            f"{self._name} takes the shape {self._input.shape}, which shows no axis of 1 or 3 colours; "
            f'write channels = "first" or "last" in {self._file}'
        )

    def _check_normalisation(self) -> None:
        how = self.preparation
        if not {len(how.mean), len(how.std)} <= {1, 1 if self._is_grey else 3}:
            raise InputError(f"{self._file}: mean and std are one number, or one for each channel")
        if self.facts.normalises_pixels and self._takes_floats and (any(how.mean) or set(how.std) != {1}):
            raise InputError(f"{self._file} does not fit {self._name}: {_OWN_NORMALISATION}")

    def _embedding_output(self) -> str:
        """Return the name of the output that is the embedding.

        It is the stated one. Otherwise it is the first output if that is a vector, or else the only one that is.
        """
        names, stated = [output.name for output in self._session.get_outputs()], self.preparation.output
        if stated in names:
            return str(stated)
        outputs = self._run(np.zeros((1, *self._size, 3), np.uint8), names)
        shapes = {name: values.shape[1:] for name, values in zip(names, outputs, strict=True)}
        vectors = [name for name, shape in shapes.items() if sum(length > 1 for length in shape) == 1]
        if stated is None and vectors and (vectors[0] == names[0] or len(vectors) == 1):
            return vectors[0]
        listed = ", ".join(f"{name} {'×'.join(map(str, shape))}" for name, shape in shapes.items())
        raise InputError(f'{self._name} gives {listed}; name the embedding with output = "NAME" in {self._file}')

    def _input_size(self, asked: tuple[int, int] | None) -> tuple[int, int]:
        """Return the graph's fixed height and width, or `asked` if it takes any size."""
        height, width = self._input.shape[2:] if self._is_channels_first else self._input.shape[1:3]
        if isinstance(height, int) and isinstance(width, int):
            if self.preparation.size not in (None, (height, width)):
                raise InputError(f"{self._name} takes only {height}×{width}, not the size in the file beside it")
            return height, width
        if asked is None:
            raise InputError(f"{self._name} takes images of any size; give the one that it was trained on as --size")
        return asked

    def _embed(self, pixels: np.ndarray) -> np.ndarray:
        return self._run(pixels, [self._output])[0].reshape(len(pixels), -1).astype(np.float32)

    def _run(self, pixels: np.ndarray, outputs: list[str]) -> list[np.ndarray]:
        """Return these outputs for uint8 RGB images. A graph with a fixed batch size gets padded batches."""
        how = self.preparation
        images = pixels[..., ::-1] if how.bgr else pixels
        if self._is_grey:
            images = (pixels @ _GREY_WEIGHTS).round()[..., None]
        if self._takes_floats:
            images = (images - np.array(how.mean, np.float32)) / np.array(how.std, np.float32)
        images = images.transpose(0, 3, 1, 2) if self._is_channels_first else images
        images = np.ascontiguousarray(images, _TYPES[self._input.type])
        step = self._input.shape[0] if isinstance(self._input.shape[0], int) else len(images)
        whole_batches = np.resize(images, (math.ceil(len(images) / step) * step, *images.shape[1:]))
        try:
            parts = [
                self._session.run(outputs, {self._input.name: batch})
                for batch in np.split(whole_batches, len(whole_batches) // step)
            ]
        except Exception as error:  # ONNX Runtime's errors have no common class
            raise InputError(f"{self._name} fails on these images: {str(error).splitlines()[0]}") from error
        # A graph may squeeze away the batch's axis if there is one image.
        return [np.concatenate(list(map(np.atleast_2d, each)))[: len(images)] for each in zip(*parts, strict=True)]


def _open_session(path: Path) -> onnxruntime.InferenceSession:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # or the next model's time would count it
    try:
        return onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors have no common class
        raise InputError(f"cannot load {path}: {str(error).splitlines()[0]}") from error
