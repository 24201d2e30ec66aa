"""`curate experiment`: train and verify every cell of a table."""

import sys
from collections.abc import Sequence

from curate.command import run_command


def main(argv: Sequence[str] | None = None) -> int:
    def work() -> None:
        from curate.options import parse
        from curate.training.experiment_settings import ExperimentSettings

        settings = parse(ExperimentSettings, "experiment", argv, positional=["recipe"])
        from curate.training.experiments import plan, run_experiment

        if settings.check:
            for trial in plan(settings)[1]:
                model = f"{trial.train.backbone} at {trial.train.size}" if trial.train else trial.verify.model[0]
                print(f"{trial.cell}, seed {trial.seed}: {model}")
        else:
            print(
                run_experiment(settings).to_string(),
                "\n\n* not cross-dataset; ? not known to be. All trials:",
                settings.folder / "trials.csv",
            )

    return run_command(work)


if __name__ == "__main__":
    sys.exit(main())
