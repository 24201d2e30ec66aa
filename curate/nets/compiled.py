"""Runs a curation network in ONNX Runtime: the fast path on a CPU. PyTorch is never imported."""

from collections.abc import Sequence

import numpy as np
import onnx
import onnxruntime
from safetensors import SafetensorError
from safetensors.numpy import load_file

from curate.errors import InputError
from curate.nets.folder import WEIGHTS, ModelFolder


class CompiledNetwork:
    def __init__(self, folder: ModelFolder, entry: str, batch_size: int) -> None:
        try:
            model = onnx.load(folder.path / f"{entry}.onnx", load_external_data=False)
            weights = load_file(folder.path / WEIGHTS)
            for tensor in model.graph.initializer:
                if not tensor.HasField("raw_data"):
                    values = weights[tensor.name.removeprefix("net.")].reshape(tensor.dims)
                    tensor.raw_data = values.astype(onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)).tobytes()
        except (OSError, SafetensorError, KeyError, ValueError) as error:
            raise InputError(f"the model in {folder.path} is damaged or incomplete: {error}") from error
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1  # one worker to a core
        options.log_severity_level = 3
        self.session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        self.input = self.session.get_inputs()[0].name
        self.batch_size = batch_size

    def __call__(self, pixels: np.ndarray) -> Sequence[np.ndarray]:
        parts = [
            self.session.run(None, {self.input: pixels[start : start + self.batch_size]})
            for start in range(0, len(pixels), self.batch_size)
        ]
        return [np.concatenate(output) for output in zip(*parts, strict=True)]
