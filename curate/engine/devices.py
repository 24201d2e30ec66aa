"""Which GPUs this process may use."""

import os
import shutil
from functools import cache


@cache
def gpu_count() -> int:
    if not shutil.which("nvidia-smi") and not os.path.exists("/dev/nvidiactl"):
        return 0  # without the seconds that importing PyTorch takes
    import torch

    return torch.cuda.device_count()


def gpu_names() -> list[str]:
    """Values for CUDA_VISIBLE_DEVICES, one per GPU."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[: gpu_count()] if visible else [str(index) for index in range(gpu_count())]
