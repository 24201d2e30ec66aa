"""Train and verify every cell of a table with each seed, and summarise the results."""

import hashlib
import json
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pandas as pd

from curate.errors import InputError
from curate.evaluation.settings import UNKNOWN, VerifySettings
from curate.files import outputs
from curate.files.location import Location
from curate.nets.folder import ModelFolder
from curate.options import overridden, read_recipe, validate
from curate.training.experiment_settings import ExperimentRecipe, ExperimentSettings
from curate.training.train_settings import TrainSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trial:
    """One cell with one seed."""

    cell: str
    seed: int
    train: TrainSettings | None  # None for a finished model
    verify: VerifySettings


def plan(settings: ExperimentSettings) -> tuple[ExperimentRecipe, list[Trial]]:
    """Validate the whole recipe, and return it with its trials. Cells with equal training settings share a model."""
    recipe = validate(ExperimentRecipe, read_recipe(settings.recipe))
    return recipe, [trial for seed in settings.seed or recipe.seeds for trial in _trials(recipe, settings, seed)]


def _trials(recipe: ExperimentRecipe, settings: ExperimentSettings, seed: int) -> Iterator[Trial]:
    def expanded(value: Any) -> Any:
        """Return the value with {data} and {runs} filled in, and with underscores for hyphens in its keys."""
        if isinstance(value, dict):
            return {key.replace("-", "_"): expanded(item) for key, item in value.items()}
        if isinstance(value, list):
            return [expanded(item) for item in value]
        if isinstance(value, str):
            return value.replace("{data}", str(settings.data)).replace("{runs}", str(settings.runs))
        return value

    base = read_recipe(settings.recipe.parent / recipe.base) if recipe.base else {}
    models: dict[str, str] = {}
    for cell in recipe.cells:
        shared = overridden(TrainSettings, base, expanded(recipe.train))
        values = overridden(TrainSettings, shared, expanded(cell.train)) | {"seed": seed}
        if cell.name in models or (cell.after and cell.after not in models):
            raise InputError(f"cell {cell.name!r}: names must differ, and `after` must name an earlier cell")
        if cell.after:
            values["init"] = models[cell.after]
        verify_values = expanded(recipe.verify) | expanded(cell.verify)
        if cell.model:
            models[cell.name], train = expanded(cell.model), None
            name = _digest({"model": models[cell.name]})
        else:
            name = _digest(validate(TrainSettings, values).model_dump(mode="json"))
            models[cell.name] = str(settings.folder / "models" / name)
            train = validate(TrainSettings, values | {"out": models[cell.name]}).whole()
        out = settings.folder / "verifications" / f"{name}-{_digest(verify_values)}"
        verify = validate(VerifySettings, {"report": False} | verify_values | {"model": models[cell.name], "out": out})
        yield Trial(cell.name, seed, train, verify)


def _digest(values: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:12]


def run_experiment(settings: ExperimentSettings) -> pd.DataFrame:
    """Run the trials that are not yet done, write `trials.csv` and `table.csv`, and return the table."""
    recipe, trials = plan(settings)
    folder = settings.folder
    outputs.claim(folder, outputs.EXPERIMENT)
    _set_fingerprint.cache_clear()
    fingerprints = [_fingerprints(trial) for trial in trials]  # so every input is opened before hours are spent
    (folder / "models").mkdir(parents=True, exist_ok=True)
    (folder / outputs.EXPERIMENT_MARK).touch()
    rows = [_run(trial, fingerprint) for trial, fingerprint in zip(trials, fingerprints, strict=True)]
    results = pd.concat(rows, ignore_index=True).set_index(["cell", "seed"]).reset_index()
    Location(folder).write("trials.csv", results.to_csv(index=False).encode())
    table = tabulate(results, recipe)
    Location(folder).write("table.csv", table.to_csv().encode())
    return table


class _Fingerprints(NamedTuple):
    """Digests of a trial's inputs. They are stored beside each result, so that changed inputs are noticed."""

    model: str
    test: str


def _fingerprints(trial: Trial) -> _Fingerprints:
    from curate.training.recogniser.ear_store import preparation_digest

    train, verify = trial.train, trial.verify
    split: Literal["test", "all"] = "test" if verify.split == "test" else "all"
    tested = "".join(_set_fingerprint(spec, split, verify.final, verify.column) for spec in verify.dataset)
    if train is None:
        return _Fingerprints(ModelFolder.open(verify.model[0], "recogniser").digest(), tested)
    trained = "".join(_set_fingerprint(spec, "train", train.final, train.column) for spec in train.inputs)
    return _Fingerprints(preparation_digest(train) + trained, tested)


@cache
def _set_fingerprint(spec: str, split: Literal["train", "test", "all"], final: bool, column: tuple[str, ...]) -> str:
    from curate.ear_sets.resolving import open_set
    from curate.files.spreadsheet import ColumnNames
    from curate.training.recogniser.ear_store import set_digest

    return set_digest(open_set(spec, split, final, columns=ColumnNames(column)))


def _run(trial: Trial, fingerprint: _Fingerprints) -> pd.DataFrame:
    """Train and verify one trial unless that is already done, and return its rows of results."""
    from curate.evaluation.verification import verify
    from curate.training.recognition import train_recogniser

    log.info(f"== {trial.cell}, seed {trial.seed}")
    held_out, verified = {}, trial.verify.out_folder
    if trial.train:
        _unless_done(trial.train.out, fingerprint.model, partial(train_recogniser, trial.train))
        held_out = json.loads((trial.train.out / "validation.json").read_text())
    _unless_done(verified, fingerprint.model + fingerprint.test, partial(verify, trial.verify))
    results = pd.read_csv(verified / "results.csv", dtype={"dataset": str})
    return results.assign(cell=trial.cell, seed=trial.seed, **held_out)


def _unless_done(out: Path, fingerprint: str, work: Callable[[], object]) -> None:
    """Call `work`, unless `out` already holds its result for this fingerprint."""
    mark = out / ".done"
    if not mark.exists() or mark.read_text() != fingerprint:
        work()
        mark.write_text(fingerprint)


def _cross_dataset_mark(cross_dataset: pd.Series) -> str:
    """Return " *" if any result is not cross-dataset, " ?" if that is unknown for any, and otherwise ""."""
    values = set(cross_dataset.astype("str"))
    if "False" in values:
        return " *"
    return " ?" if UNKNOWN in values else ""


def tabulate(trials: pd.DataFrame, recipe: ExperimentRecipe) -> pd.DataFrame:
    """Return a table of the mean ± the sample standard deviation over seeds.

    A result that is not known to be cross-dataset is marked.
    """

    def mean_and_deviation(values: pd.Series) -> str:
        if values.isna().all():
            return "-"
        if values.nunique() > 1:
            return f"{values.mean():.3f} ± {values.std():.3f}"
        return f"{values.mean():.3f}"

    chosen = trials[trials.protocol.isin(recipe.protocols)]
    groups = chosen.reindex(columns=["cell", "protocol", "dataset", "cross_dataset", *recipe.metrics]).groupby(
        ["cell", "protocol", "dataset"], sort=False
    )
    marks = groups.cross_dataset.agg(_cross_dataset_mark)
    table = groups[list(recipe.metrics)].agg(mean_and_deviation).add(marks, axis=0)
    return table.unstack("dataset").reindex(table.index.droplevel("dataset").unique()).fillna("-")
