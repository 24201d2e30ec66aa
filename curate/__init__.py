"""Turn a face dataset into a clean, labelled ear dataset, and train ear recognition on it."""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

from curate.errors import CurateError, InputError
from curate.version import __version__

if TYPE_CHECKING:
    from curate.assessment.cards import assess
    from curate.assessment.settings import AssessSettings, BenchmarkSettings
    from curate.assessment.speed import benchmark
    from curate.cleaning.finding import Ear, find_ears
    from curate.cleaning.opening import open_run
    from curate.ear_sets.torch_dataset import EarDataset
    from curate.engine.building import build
    from curate.engine.export_settings import ExportSettings
    from curate.engine.exporting import export
    from curate.engine.settings import BuildSettings
    from curate.evaluation.ear_model import EarModel
    from curate.evaluation.identification import identify
    from curate.evaluation.settings import IdentifySettings, OverlapSettings, VerifySettings
    from curate.evaluation.shared_people import find_shared_people
    from curate.evaluation.verification import verify
    from curate.reviewing.session import review
    from curate.reviewing.settings import ReviewSettings
    from curate.runs.run import Run
    from curate.training.experiment_settings import ExperimentSettings
    from curate.training.experiments import run_experiment
    from curate.training.fit_settings import FitSettings
    from curate.training.fitting import fit
    from curate.training.recognition import train_recogniser
    from curate.training.train_settings import TrainSettings

# Each name is imported when it is first used, since PyTorch alone takes seconds.
_MODULE_OF_NAME = {
    "AssessSettings": "assessment.settings",
    "BenchmarkSettings": "assessment.settings",
    "BuildSettings": "engine.settings",
    "Ear": "cleaning.finding",
    "EarDataset": "ear_sets.torch_dataset",
    "EarModel": "evaluation.ear_model",
    "ExperimentSettings": "training.experiment_settings",
    "ExportSettings": "engine.export_settings",
    "FitSettings": "training.fit_settings",
    "IdentifySettings": "evaluation.settings",
    "OverlapSettings": "evaluation.settings",
    "ReviewSettings": "reviewing.settings",
    "Run": "runs.run",
    "TrainSettings": "training.train_settings",
    "VerifySettings": "evaluation.settings",
    "assess": "assessment.cards",
    "benchmark": "assessment.speed",
    "build": "engine.building",
    "export": "engine.exporting",
    "find_ears": "cleaning.finding",
    "find_shared_people": "evaluation.shared_people",
    "fit": "training.fitting",
    "identify": "evaluation.identification",
    "open_run": "cleaning.opening",
    "review": "reviewing.session",
    "run_experiment": "training.experiments",
    "train_recogniser": "training.recognition",
    "verify": "evaluation.verification",
}
__all__ = [
    "AssessSettings", "BenchmarkSettings", "BuildSettings", "CurateError", "Ear", "EarDataset", "EarModel",
    "ExperimentSettings", "ExportSettings", "FitSettings", "IdentifySettings", "InputError", "OverlapSettings",
    "ReviewSettings", "Run", "TrainSettings", "VerifySettings", "__version__", "assess", "benchmark", "build", "export",
    "find_ears", "find_shared_people", "fit", "identify", "open_run", "review", "run_experiment", "train_recogniser",
    "verify",
]  # fmt: skip


class _Package(ModuleType):
    """The type of this package: it imports each public name on first use."""

    def __getattr__(self, name: str) -> Any:
        if name not in _MODULE_OF_NAME:
            raise AttributeError(f"module 'curate' has no attribute {name!r}")
        return getattr(importlib.import_module(f"curate.{_MODULE_OF_NAME[name]}"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        """Set an attribute, unless that would replace a public function with a module of the same name.

        Python tries that whenever a command's module, such as `curate.build`, is imported.
        """
        if not (name in _MODULE_OF_NAME and isinstance(value, ModuleType)):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *__all__})


sys.modules[__name__].__class__ = _Package
