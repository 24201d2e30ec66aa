"""Train and verify every cell of a table over seeds, and sum it up."""

import hashlib
import json
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from curate.errors import InputError
from curate.evaluation.settings import VerifySettings
from curate.files import outputs
from curate.files.location import Location
from curate.options import overridden, read_recipe, validate
from curate.training.experiment_settings import ExperimentRecipe, ExperimentSettings
from curate.training.train_settings import TrainSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trial:
    cell: str
    seed: int
    train: TrainSettings
    verify: VerifySettings


def plan(settings: ExperimentSettings) -> tuple[ExperimentRecipe, list[Trial]]:
    """Validate the whole recipe. Cells that train alike share a model."""
    recipe = validate(ExperimentRecipe, read_recipe(settings.recipe))
    return recipe, [trial for seed in settings.seed or recipe.seeds for trial in _trials(recipe, settings, seed)]


def _trials(recipe: ExperimentRecipe, settings: ExperimentSettings, seed: int) -> Iterator[Trial]:
    def placed(value: Any) -> Any:
        if isinstance(value, dict):
            return {key.replace("-", "_"): placed(item) for key, item in value.items()}
        if isinstance(value, list):
            return [placed(item) for item in value]
        return (
            value.replace("{data}", str(settings.data)).replace("{runs}", str(settings.runs))
            if isinstance(value, str)
            else value
        )

    base = read_recipe(settings.recipe.parent / recipe.base) if recipe.base else {}
    models: dict[str, Path] = {}
    for cell in recipe.cells:
        shared = overridden(TrainSettings, base, placed(recipe.train))
        values = overridden(TrainSettings, shared, placed(cell.train)) | {"seed": seed}
        if cell.name in models or (cell.after and cell.after not in models):
            raise InputError(f"cell {cell.name!r}: names must differ, and `after` must name an earlier cell")
        if cell.after:
            values["init"] = str(models[cell.after])
        model = models[cell.name] = (
            settings.folder / "models" / _digest(validate(TrainSettings, values).model_dump(mode="json"))
        )
        checks = placed(recipe.verify) | placed(cell.verify)
        out = settings.folder / "verifications" / f"{model.name}-{_digest(checks)}"
        yield Trial(
            cell.name,
            seed,
            validate(TrainSettings, values | {"out": model}).whole(),
            validate(VerifySettings, {"report": False} | checks | {"model": model, "out": out}),
        )


def _digest(values: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:12]


def run_experiment(settings: ExperimentSettings) -> pd.DataFrame:
    """Do what is not yet done, write `trials.csv` and `table.csv`, and return the table."""
    recipe, trials = plan(settings)
    from curate.ear_sets.resolving import Split, open_set
    from curate.evaluation.verification import verify
    from curate.training.recogniser.ear_store import fingerprint
    from curate.training.recognition import train_recogniser

    folder = settings.folder
    outputs.claim(folder, outputs.EXPERIMENT)
    # Every input is opened before hours are spent. Its state goes beside each result, so that none goes stale unseen.
    states: dict[tuple[Any, ...], str] = {}

    def state(specs: tuple[str, ...], split: Split, final: bool, train: TrainSettings) -> str:
        key: tuple[Any, ...] = (
            specs,
            split,
            final,
            train.size,
            train.aligned,
            train.padding,
            train.aligner,
            train.side,
        )
        key += (train.teacher, train.recuts)
        if key not in states:
            states[key] = fingerprint([open_set(spec, split, final) for spec in specs], train)
        return states[key]

    inputs = [
        (
            state(each.train.inputs, "train", each.train.final, each.train),
            state(each.verify.dataset, "test", each.verify.final, each.train),
        )
        for each in trials
    ]
    (folder / "models").mkdir(parents=True, exist_ok=True)
    (folder / outputs.EXPERIMENT_MARK).touch()
    rows = []
    for trial, (trained_on, tested_on) in zip(trials, inputs, strict=True):
        log.info(f"== {trial.cell}, seed {trial.seed}")
        assert trial.verify.out is not None
        for out, data, work in (
            (trial.train.out, trained_on, train_recogniser),
            (trial.verify.out, trained_on + tested_on, verify),
        ):
            mark = out / ".done"
            if not mark.exists() or mark.read_text() != data:
                work(trial.train if work is train_recogniser else trial.verify)  # type: ignore[arg-type]
                mark.write_text(data)
        held_out = json.loads((trial.train.out / "validation.json").read_text())
        results = pd.read_csv(trial.verify.out / "results.csv", dtype={"dataset": str})
        rows.append(results.assign(cell=trial.cell, seed=trial.seed, **held_out))
    every = pd.concat(rows, ignore_index=True).set_index(["cell", "seed"]).reset_index()
    Location(folder).write("trials.csv", every.to_csv(index=False).encode())
    table = tabulate(every, recipe)
    Location(folder).write("table.csv", table.to_csv().encode())
    return table


def tabulate(trials: pd.DataFrame, recipe: ExperimentRecipe) -> pd.DataFrame:
    """Mean ± sample standard deviation over seeds. A result that is not cross-dataset has a star."""

    def spread(values: pd.Series) -> str:
        return (
            "-"
            if values.isna().all()
            else f"{values.mean():.3f}" + (f" ± {values.std():.3f}" if len(values) > 1 else "")
        )

    chosen = trials[trials.protocol.isin(recipe.protocols)]
    groups = chosen.reindex(columns=["cell", "protocol", "dataset", "cross_dataset", *recipe.metrics]).groupby(
        ["cell", "protocol", "dataset"], sort=False
    )
    stars = groups.cross_dataset.all().map({True: "", False: " *"})
    table = groups[list(recipe.metrics)].agg(spread).add(stars, axis=0)
    return table.unstack("dataset").reindex(table.index.droplevel("dataset").unique()).fillna("-")
