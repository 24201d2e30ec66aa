"""The recipe of a training that names none."""

import logging
from typing import Any

from curate.nets.architecture import DEPTHS, Architecture
from curate.nets.devices import gpu_count
from curate.nets.folder import ModelFolder, is_model, packaged
from curate.options import read_recipe

log = logging.getLogger(__name__)

_SHAPE_THE_WEIGHTS = ("backbone", "pooling", "depth", "cell_width", "embedding", "one_way")
_FIT_ONE_BACKBONE = ("size", "freeze", "pooling", "depth", "cell_width")
_EPOCHS_FROM_IMAGENET = 14


def default_recipe(given: dict[str, Any]) -> dict[str, Any]:
    """What to use where the `given` settings are silent. Its length always follows the number of ears."""
    start = str(given.get("init", "auto"))
    if given.get("teacher") and not ("init" in given and is_model(start)):
        return _for_backbone(_read("distil.toml"), given)
    if is_model(start):
        network = _network_of(ModelFolder.open(start, "recogniser"))
        is_that_network = all(str(given[key]) == str(network[key]) for key in _SHAPE_THE_WEIGHTS if key in given)
        if is_that_network or "init" in given:
            return _for_backbone(_read("fine-tune.toml"), network) | network | {"init": start}
    if _is_the_papers_network(given):
        return _read("arcface-gpu.toml")
    recipe = _for_backbone(_read("arcface-cpu.toml"), given)
    del recipe["steps"]
    return recipe | {"epochs": _EPOCHS_FROM_IMAGENET}


def _read(name: str) -> dict[str, Any]:
    log.info(f"using the recipe pipelines/{name}")
    return read_recipe(packaged("pipelines") / name)


def _for_backbone(recipe: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    if given.get("backbone", recipe["backbone"]) == recipe["backbone"]:
        return recipe
    return {key: value for key, value in recipe.items() if key not in _FIT_ONE_BACKBONE}


def _network_of(model: ModelFolder) -> dict[str, Any]:
    """The settings that make this model's network and prepare its input."""
    architecture = Architecture.from_config(model.config)
    network = {key: getattr(architecture, key) for key in (*_SHAPE_THE_WEIGHTS, "feature_layer")}
    height, width = architecture.size
    return network | {"size": f"{height}x{width}"} | {key: model.config[key] for key in ("aligned", "padding")}


def _is_the_papers_network(given: dict[str, Any]) -> bool:
    """An IResNet on a GPU: asked for by name, or implied by a face checkpoint."""
    from_checkpoint = "backbone" not in given and given.get("init", "auto") not in ("auto", "scratch", "imagenet")
    return (from_checkpoint or given.get("backbone") in DEPTHS) and given.get("device") != "cpu" and gpu_count() > 0
