"""Train a recogniser and write its folder."""

import contextlib
import hashlib
import json
import logging
import math
import shutil
from dataclasses import asdict, fields
from functools import partial
from pathlib import Path

import pandas as pd
import torch

from curate.cleaning.duplicates.hash_search import as_words
from curate.ear_sets.checks import open_checked
from curate.ear_sets.ear_set import EarSet
from curate.errors import CurateError
from curate.evaluation.ear_model import EarModel
from curate.evaluation.provenance import UNKNOWN_ORIGIN, Provenance, Search
from curate.files.location import Location
from curate.files.spreadsheet import ColumnNames
from curate.files.text import counted
from curate.nets import zoo
from curate.nets.folder import CONFIG, WEIGHTS, ModelFolder, is_model, packaged
from curate.nets.recognisers.architecture import VGGS
from curate.nets.recognisers.initial_weights import is_checkpoint, start_from
from curate.nets.recognisers.network import Recogniser
from curate.nets.weights import save_model
from curate.training.loop import Schedule, train
from curate.training.model_output import CHECKPOINT, claimed
from curate.training.recogniser import classes, ear_store, validation
from curate.training.recogniser.collapse import CollapseCheck
from curate.training.recogniser.default_recipe import with_batch_for, with_default_recipe
from curate.training.recogniser.distillation import DistillationObjective
from curate.training.recogniser.ear_store import EarStore
from curate.training.recogniser.identity_loss import IdentityObjective
from curate.training.recogniser.inputs import open_inputs
from curate.training.recogniser.objective import RecogniserObjective
from curate.training.recogniser.samples import Samples
from curate.training.recogniser.without import leave_out
from curate.training.train_settings import TrainSettings

log = logging.getLogger(__name__)


def train_recogniser(settings: TrainSettings) -> dict[str, float]:
    """Train a recogniser, write it to `settings.out`, and return its metrics on the held-out ears.

    Settings that were not given come from the recipe that the command would choose, unless they are `whole()`.
    """
    given, settings = settings.model_fields_set, with_default_recipe(settings)
    if settings.recuts or settings.blends:
        log.info("--recuts and --blends have no effect: the strong augmentation cuts and blends every sample anew")
    columns = ColumnNames(settings.column)
    sets = open_inputs(settings, columns)
    others = open_checked(list(dict.fromkeys(settings.without)), "all", columns)
    columns.check_all_were_found()
    sets, searches = leave_out(sets, others, settings)
    settings = with_batch_for(sum(len(ears.table) for ears in sets), settings, given)
    torch.manual_seed(settings.seed)
    net, fresh = start_from(settings.init, settings.architecture)
    net.freeze(settings.freeze)
    net.freeze_unused()
    net.drop_paths(settings.drop_path)
    log.info(f"{settings.backbone} at {settings.size}; layers that start fresh: {', '.join(fresh) or 'none'}")
    for model in settings.earlier_models:
        terms = "terms (non-commercial research only)" if model.path.parent == packaged("models") else "terms"
        log.info(f"the result inherits the {terms} of {model.path.name}, and counts as trained on its people too")
    inherited = [Provenance.read(model.path) for model in settings.earlier_models]
    with claimed(settings.out):
        data_digest = ear_store.fingerprint(sets, settings)
        try:
            store, ears = ear_store.open_store(sets, settings, data_digest)
            with contextlib.closing(store):
                ears = classes.divide(ears, settings)
                is_trained_on_ears = is_model(settings.init) and not fresh and settings.backbone not in VGGS
                metrics = _train_network(net, store, ears, settings, data_digest, is_trained_on_ears)
        except CurateError:
            ear_store.remove(settings)
            raise
        if metrics is not None:
            model = _save(net, settings, _provenance(sets, ears, inherited, settings.init), searches, metrics)
            ear_store.remove(settings)  # a model folder is passed around, and must hold no crops
            _write_graphs(model, settings)
    return metrics or {}


def _train_network(
    net: Recogniser,
    store: EarStore,
    ears: pd.DataFrame,
    settings: TrainSettings,
    data_digest: str,
    is_trained_on_ears: bool,
) -> dict[str, float] | None:
    """Train `net` in place. Return its held-out metrics in the main process, and None in any other."""
    taught = ears[ears.part == classes.TAUGHT]
    samples = Samples(store, taught, classes.sampling_weights(taught, settings))
    schedule = _schedule(taught, settings)
    objective: RecogniserObjective
    if settings.teacher:
        sample_count = schedule.steps * schedule.batch_size
        objective = DistillationObjective(net, settings, samples, sample_count, is_trained_on_ears)
    else:
        has_centres = is_trained_on_ears and settings.loss == "arcface"
        centres = partial(validation.class_centres, net, store, taught) if has_centres else None
        objective = IdentityObjective(net, taught.label.nunique(), settings, centres)
    _log_plan(ears, schedule, settings)
    metrics: dict[str, float] = {}

    def validate(trained: RecogniserObjective) -> dict[str, float]:
        metrics.update(validation.held_out_metrics(trained, store, ears))
        return metrics

    collapse = CollapseCheck(net, store, taught, schedule.steps)
    if not train(objective, samples, schedule, settings.out, _recipe_digest(data_digest, settings), validate):
        return None
    has_changed = net.floor_variances()
    if collapse.has_collapsed():
        (settings.out / CHECKPOINT).unlink()  # so that the folder takes a training with other settings
        raise CurateError(
            f"the training collapsed: different people's ears have a cosine of {collapse.cosine():.4f}, so no model "
            f"was written; train again with a --learning-rate well below {settings.learning_rate:g}"
        )
    return validate(objective) if has_changed or not metrics else metrics


def _recipe_digest(data_digest: str, settings: TrainSettings) -> str:
    """Return a digest of the data and of every setting that affects the weights."""
    without_effect = {"defaults", "inputs", "names", "out", "loaders", "device", "compiled", "onnx", "validations"}
    return hashlib.sha256((data_digest + settings.model_dump_json(exclude=without_effect)).encode()).hexdigest()


def _schedule(taught: pd.DataFrame, settings: TrainSettings) -> Schedule:
    groups = taught.person if settings.teacher else taught.label
    epoch = groups.nunique() * settings.balance if settings.balance else len(taught)
    steps = settings.steps or math.ceil(settings.epochs * epoch / settings.batch_size)
    return Schedule(steps=steps, **settings.model_dump(include={field.name for field in fields(Schedule)} - {"steps"}))


def _log_plan(ears: pd.DataFrame, schedule: Schedule, settings: TrainSettings) -> None:
    people = ears.groupby("part").person.nunique()
    if too_few := people.get(classes.TOO_FEW_PHOTOS):
        log.info(f"left out: {counted(too_few, 'subject')} with ears in fewer than {settings.min_photos} photos")
    taught = ears[ears.part == classes.TAUGHT]
    supervision = "from a teacher" if settings.teacher else f"in {counted(taught.label.nunique(), 'class', 'classes')}"
    steps = f"{counted(schedule.steps, 'step')} of {schedule.batch_size}"
    held_out = people.get(classes.HELD_OUT_PERSON, 0)
    log.info(f"{counted(len(taught), 'ear')} {supervision}; {counted(held_out, 'subject')} held out; {steps}")


def _provenance(sets: list[EarSet], ears: pd.DataFrame, inherited: list[Provenance], start: str) -> Provenance:
    """Return the record of what the model was trained on.

    The held-out ears count too, since they guide the choice of settings.
    """
    used = ears[ears.part != classes.TOO_FEW_PHOTOS]
    origins = [origin for each in sets for origin in each.origins]
    if is_checkpoint(start):
        origins.append(UNKNOWN_ORIGIN)
    provenance = Provenance.of(origins, used, as_words(used["hash"]))
    for earlier in inherited:
        provenance |= earlier
    return provenance


def _save(
    net: Recogniser, settings: TrainSettings, provenance: Provenance, searches: list[Search], metrics: dict[str, float]
) -> ModelFolder:
    """Write the model folder: the weights, the config, the aligner, the provenance and the metrics."""
    out = settings.out
    for graph in out.glob("*.onnx"):
        graph.unlink()
    provenance.write(out)
    if settings.aligned:
        aligner = ModelFolder.open(settings.aligner, "aligner").path
        (out / "aligner").mkdir(exist_ok=True)
        for name in (CONFIG, WEIGHTS, "crop.onnx"):
            shutil.copyfile(aligner / name, out / "aligner" / name)
    Location(out).write("validation.json", json.dumps(metrics, indent=2).encode() + b"\n")
    recipe = settings.model_dump(
        mode="json", exclude={"inputs", "defaults", "names", "column", "without", "out", "aligner", "side"}
    )
    recipe |= {name: Path(recipe[name]).name for name in ("init", "teacher") if recipe[name]}  # no local paths
    config = {
        "kind": "recogniser",
        "architecture": asdict(net.architecture),
        "aligned": settings.aligned,
        "padding": settings.padding,
        "recipe": recipe,
        "without": [search._asdict() for search in searches],
    }
    return save_model(net, config, out, half=settings.half)


def _write_graphs(model: ModelFolder, settings: TrainSettings) -> None:
    if settings.compiled:
        zoo.write_graphs(model, settings.shape)
    if settings.onnx:
        EarModel(model.path, "cpu").export_onnx(model.path / "model.onnx")
