"""Which GPUs this process may use."""

import os
import shutil
import warnings
from functools import cache


def _has_nvidia_driver() -> bool:
    """Known without the seconds that importing PyTorch takes."""
    return bool(shutil.which("nvidia-smi")) or os.path.exists("/dev/nvidiactl")


@cache
def _probe() -> tuple[int, str | None]:
    if not _has_nvidia_driver():
        return 0, None
    import torch

    with warnings.catch_warnings(record=True, action="always") as caught:
        count, is_usable = torch.cuda.device_count(), torch.cuda.is_available()
    if is_usable or not count:
        return count, None
    cause = str(caught[-1].message).splitlines()[0] if caught else "its driver may be too old for this PyTorch"
    return 0, f"PyTorch sees a GPU but cannot use it ({cause})"


def gpu_count() -> int:
    return _probe()[0]


def why_no_gpu() -> str | None:
    """Why a GPU that is there cannot be used, if it cannot."""
    return _probe()[1]


def gpu_names() -> list[str]:
    """Values for CUDA_VISIBLE_DEVICES, one per GPU."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[: gpu_count()] if visible else [str(index) for index in range(gpu_count())]
