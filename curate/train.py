"""`curate train`: train an ear recogniser."""

import shlex
import sys
from collections.abc import Sequence
from typing import Any

from curate.engine.devices import gpu_count
from curate.nets.folder import packaged
from curate.options import parse, read_recipe, run_command
from curate.training.train_settings import TrainSettings


def _recipe_for_hardware(given: dict[str, Any]) -> dict[str, Any]:
    name = "arcface-gpu.toml" if given.get("device") != "cpu" and gpu_count() else "arcface-cpu.toml"
    print(f"using the recipe pipelines/{name}, which suits this machine", flush=True)
    recipe = read_recipe(packaged("pipelines") / name)
    if given.get("backbone", recipe["backbone"]) != recipe["backbone"]:  # these fit its own backbone only
        recipe = {key: value for key, value in recipe.items() if key not in ("size", "freeze", "pooling")}
    if "epochs" in given:
        recipe.pop("steps", None)
    return recipe


def main(argv: Sequence[str] | None = None) -> int:
    def work() -> None:
        settings = parse(TrainSettings, "train", argv, positional=["inputs"], default_recipe=_recipe_for_hardware)
        from curate.training.recognition import train_recogniser

        train_recogniser(settings)
        print(f"Next: curate verify {shlex.quote(str(settings.out))} --dataset awe=DIR")

    return run_command(work)


if __name__ == "__main__":
    sys.exit(main())
