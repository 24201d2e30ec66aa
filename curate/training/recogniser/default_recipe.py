"""Choose the default recipe of a recogniser from the settings that were given."""

import logging
import math
from collections.abc import Collection
from typing import Any, NamedTuple

from curate.nets.folder import SHIPPED, ModelFolder, is_model, is_shipped, packaged
from curate.nets.recognisers.architecture import DEPTHS, Architecture
from curate.nets.runtimes.devices import gpu_count
from curate.options import overridden, read_recipe, validate
from curate.training.train_settings import TrainSettings

log = logging.getLogger(__name__)

_HEAD_SETTINGS = ("pooling", "depth", "cell_width", "embedding", "one_way")
_ARCHITECTURE_SETTINGS = ("backbone", *_HEAD_SETTINGS)
_BACKBONE_SPECIFIC_SETTINGS = ("size", "freeze", "layer_decay", *_HEAD_SETTINGS)
_EPOCHS_FROM_IMAGENET = 14
_LEARNING_RATE_FROM_SCRATCH = 1e-3
_MAX_BATCH_SIZE = 256
_MIN_STEPS = 200  # the batch grows only while the training keeps this many steps


class Recipe(NamedTuple):
    name: str  # in `pipelines`
    values: dict[str, Any]


def with_default_recipe(settings: TrainSettings) -> TrainSettings:
    """Return `settings`, with the default recipe's values for those that were not given."""
    if settings.defaults == "plain" or settings.model_fields_set >= TrainSettings.model_fields.keys():
        return settings.whole()
    given = {name: getattr(settings, name) for name in settings.model_fields_set}
    recipe = default_recipe(given)
    log.info(f"using the recipe pipelines/{recipe.name}")
    values = overridden(TrainSettings, recipe.values, given)
    return validate(TrainSettings, values).whole()


def with_batch_for(ear_count: int, settings: TrainSettings, given: Collection[str]) -> TrainSettings:
    """Return the default fine-tuning with a batch that suits this many ears. `given` names the user's own settings.

    A GPU idles on a small batch, but few ears need one, to get enough steps. The batch follows the ears and not the
    device, so the device does not change the model. The learning rate grows with its square root, as is usual for Adam.
    """
    if settings.defaults == "plain" or not is_shipped(settings.init) or {"batch_size", "steps", "size"} & set(given):
        return settings
    samples, batch_size = settings.epochs * ear_count, settings.batch_size
    while batch_size < _MAX_BATCH_SIZE and samples / (2 * batch_size) >= _MIN_STEPS:
        batch_size *= 2
    growth = 1 if "learning_rate" in given else math.sqrt(batch_size / settings.batch_size)
    return settings.model_copy(update={"batch_size": batch_size, "learning_rate": settings.learning_rate * growth})


def default_recipe(given: dict[str, Any]) -> Recipe:
    """Return the recipe that suits the `given` settings. Its number of steps always follows the number of ears."""
    start = str(given.get("init", SHIPPED))
    if given.get("teacher") and not ("init" in given and is_model(start)):
        return _read("distil.toml", given)
    if is_model(start):
        network = _network_of(ModelFolder.open(start, "recogniser"))
        is_that_network = all(given[key] == network[key] for key in _ARCHITECTURE_SETTINGS if key in given)
        if is_that_network or "init" in given:
            name, values = _read("fine-tune.toml", network)
            return Recipe(name, values | network | {"init": start})
    if _is_the_papers_network(given):
        return _read("arcface-gpu.toml", {})
    name, values = _read("arcface-cpu.toml", given)
    if start == "scratch":  # the recipe's frozen blocks and low learning rate suit only pretrained weights
        values |= {"freeze": 0, "learning_rate": _LEARNING_RATE_FROM_SCRATCH, "head_rate": 1}
    return Recipe(name, overridden(TrainSettings, values, {"epochs": _EPOCHS_FROM_IMAGENET}))


def _read(name: str, given: dict[str, Any]) -> Recipe:
    """Return a shipped recipe. If another backbone is `given`, omit the settings specific to the recipe's own."""
    values = read_recipe(packaged("pipelines") / name)
    del values["defaults"]
    if given.get("backbone", values["backbone"]) != values["backbone"]:
        values = {key: value for key, value in values.items() if key not in _BACKBONE_SPECIFIC_SETTINGS}
    return Recipe(name, values)


def _network_of(model: ModelFolder) -> dict[str, Any]:
    """Return the settings that create this model's network and prepare its input."""
    architecture = Architecture.from_config(model.config)
    network = {key: getattr(architecture, key) for key in (*_ARCHITECTURE_SETTINGS, "feature_layer")}
    height, width = architecture.size
    preparation = {"size": f"{height}x{width}"} | {key: model.config[key] for key in ("aligned", "padding")}
    return network | preparation | {"aligner": model.path / "aligner" if model.config["aligned"] else None}


def _is_the_papers_network(given: dict[str, Any]) -> bool:
    """Return whether the settings mean an IResNet on a GPU.

    The IResNet is either named, or implied by a face checkpoint or by training from scratch.
    """
    is_implied = "backbone" not in given and given.get("init", "auto") not in ("auto", "imagenet")
    return (is_implied or given.get("backbone") in DEPTHS) and given.get("device") != "cpu" and gpu_count() > 0
