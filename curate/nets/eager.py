"""Runs a curation network in plain PyTorch: the reference on a CPU, and the path on a GPU."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn


class EagerNetwork:
    """Takes and returns arrays. On a GPU it uses half precision, and halves its batch when memory runs out."""

    def __init__(self, module: nn.Module, device: str | torch.device = "cpu") -> None:
        self.device = torch.device(device)
        self.module = module.to(self.device).eval()
        self.batch_size = 512 if self.device.type == "cuda" else 16

    def __call__(self, pixels: np.ndarray) -> Sequence[np.ndarray]:
        parts, start = [], 0
        while start < len(pixels):
            batch = pixels[start : start + self.batch_size]
            try:
                parts.append(self._run(batch))
                start += len(batch)
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise
                self.batch_size = len(batch) // 2
        return [np.concatenate(output) for output in zip(*parts, strict=True)]

    @torch.no_grad()
    def _run(self, batch: np.ndarray) -> list[np.ndarray]:
        with torch.autocast(self.device.type, torch.float16, enabled=self.device.type == "cuda"):
            outputs = self.module(torch.tensor(batch, device=self.device))
        return [output.float().cpu().numpy() for output in (outputs if isinstance(outputs, tuple) else [outputs])]
