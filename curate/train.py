"""`curate train`: train an ear recogniser."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from curate.command import run_command


def main(argv: Sequence[str] | None = None) -> int:
    def work() -> None:
        from curate.options import parse
        from curate.training.recogniser.default_recipe import default_recipe
        from curate.training.train_settings import TrainSettings

        settings = parse(
            TrainSettings,
            "train",
            argv,
            positional=["inputs"],
            recipe_defaults=lambda: default_recipe({}).values | {"aligner": None},
        )
        from curate.training.recognition import train_recogniser

        train_recogniser(settings)
        print(f"Next: curate verify {shlex.quote(str(settings.out))} --dataset {_test_set(settings.inputs)}")

    return run_command(work)


def _test_set(inputs: Sequence[str]) -> str:
    """Return what to verify on: the first input that is a run with test ears, or else a placeholder."""
    from curate.ear_sets.resolving import name_and_place
    from curate.runs.run import INFO, Run

    for name, place in map(name_and_place, inputs):
        if (Path(place) / INFO).is_file() and len(Run(place).ears(["kept", "split"]).query("kept and split == 'test'")):
            return shlex.quote(f"{name or 'test'}={place}")
    return "NAME=DIR"


if __name__ == "__main__":
    sys.exit(main())
