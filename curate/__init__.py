"""Turn a face dataset into a clean, labelled ear dataset, and train ear recognition on it."""

import importlib
from typing import TYPE_CHECKING, Any

from curate.version import __version__

if TYPE_CHECKING:
    from curate.evaluation.ear_model import EarModel


__all__ = ["EarModel", "__version__"]

# Each name is imported when it is first used, since PyTorch alone takes seconds.
_HOMES = {"EarModel": "curate.evaluation.ear_model"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'curate' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
