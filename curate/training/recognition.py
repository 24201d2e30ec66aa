"""Train a recogniser and write its folder."""

import hashlib
import json
import math
import shutil
from dataclasses import asdict, dataclass, fields
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from curate.curation.duplicates import as_words
from curate.curation.selection import lots
from curate.engine.ear_sets import open_set
from curate.errors import CurateError, InputError
from curate.evaluation.ear_model import EarModel, MirroredEmbedding
from curate.evaluation.overlap import Provenance
from curate.evaluation.pairs import score_pairs
from curate.nets.eager import EagerNetwork
from curate.nets.folder import CONFIG, WEIGHTS, ModelFolder, claim_output
from curate.nets.recogniser import Architecture
from curate.nets.starts import start_from
from curate.nets.weights import save_model
from curate.training import ear_store
from curate.training.ear_store import EarStore
from curate.training.identity_loss import IdentityObjective
from curate.training.loop import Schedule, train
from curate.training.train_settings import TrainSettings

_MOST_VALIDATION_EARS = 5000


@dataclass
class _Samples:
    store: EarStore
    rows: np.ndarray
    labels: np.ndarray
    cumulative: np.ndarray  # of each ear's chance of being drawn

    def __call__(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        index = np.searchsorted(self.cumulative, rng.random() * self.cumulative[-1])
        return {"pixels": self.store[self.rows[index]], "label": self.labels[index]}


def train_recogniser(settings: TrainSettings) -> dict[str, float]:
    """Write the model to `settings.out`, and return its figures on the held-out ears."""
    sets = [open_set(spec, training=True, final=settings.final) for spec in dict.fromkeys(settings.inputs)]
    torch.manual_seed(settings.seed)
    architecture = Architecture(
        settings.backbone,
        settings.shape,
        settings.dropout,
        settings.pooling,
        feature_layer=settings.feature_layer,
    )
    net, fresh = start_from(settings.init, architecture)
    net.freeze(settings.freeze)
    print(
        f"{settings.backbone} at {settings.size}; layers that start fresh: {', '.join(fresh) or 'none'}",
        flush=True,
    )
    claim_output(settings.out)
    data = ear_store.fingerprint(sets, settings)
    try:
        store, ears = ear_store.open_store(sets, settings, data)
        ears = _split(ears, settings)
        taught = ears[ears.part == "train"]
        counts = np.bincount(taught.label)
        chances = np.minimum(counts, 1 if settings.balance else settings.most_per_class or counts) / np.maximum(
            counts, 1
        )
        samples = _Samples(store, taught.index.to_numpy(), taught.label.to_numpy(), np.cumsum(chances[taught.label]))
        epoch = len(counts) * settings.balance if settings.balance else len(taught)
        steps = settings.steps or math.ceil(settings.epochs * epoch / settings.batch_size)
        held_out = ears.identity[ears.part == "subject"].nunique()
        print(
            f"{len(taught):,} ears in {len(counts):,} classes; {held_out} subjects held out; {steps:,} steps",
            flush=True,
        )
        shared = settings.model_dump(include={field.name for field in fields(Schedule)} - {"steps"})
        schedule = Schedule(steps=steps, **shared)
        recipe = settings.model_dump_json(exclude={"inputs", "out", "loaders", "device", "onnx", "validations"})
        objective = IdentityObjective(net, len(counts), settings)
        figures: dict[str, float] = {}

        def validate(trained: IdentityObjective) -> dict[str, float]:
            figures.update(_validate(trained, store, ears))
            return figures

        if not train(
            objective,
            samples,
            schedule,
            settings.out,
            hashlib.sha256((data + recipe).encode()).hexdigest(),
            validate,
        ):
            return {}
        figures = figures or validate(objective)
    except CurateError:
        shutil.rmtree(settings.out / ear_store.FOLDER, ignore_errors=True)
        raise
    shutil.rmtree(settings.out / ear_store.FOLDER)  # a model folder is passed around, and must hold no crops
    provenance = Provenance.of([each.origin for each in sets], ears.identity, as_words(ears["hash"]))
    _save(objective, settings, provenance, figures)
    return figures


def _split(ears: pd.DataFrame, settings: TrainSettings) -> pd.DataFrame:
    """Adds `label`, and `part`: train, held out by `subject`, or held out within its `class`."""
    subjects = ears.identity.unique()
    count = round(len(subjects) * settings.validation_subjects)
    held_out = subjects[np.argsort(lots(subjects, 0))[: count if count >= 2 else 0]]  # one subject has no impostors
    ears = ears.assign(part=np.where(ears.identity.isin(held_out), "subject", "train"))
    taught = ears[ears.part == "train"]
    classes = taught.groupby(["identity", "side"] if settings.classes == "subject-side" else "identity")
    if classes.ngroups < 2:
        raise InputError(f"training needs two classes at least, and these ears make {classes.ngroups}")
    ears["label"] = classes.ngroup().reindex(ears.index, fill_value=-1)
    spare = (classes.part.transform("size") // 2).clip(upper=settings.validation_per_class)
    turn = pd.Series(np.random.default_rng(0).random(len(taught)), taught.index).groupby(ears.label).rank()
    ears.loc[turn.index[turn <= spare], "part"] = "class"
    return ears


def _validate(objective: IdentityObjective, store: EarStore, ears: pd.DataFrame) -> dict[str, float]:
    figures, device = {}, objective.net.mean.device

    def some(part: str) -> tuple[pd.DataFrame, list[np.ndarray]]:
        chosen = ears[ears.part == part]
        chosen = chosen.sample(min(len(chosen), _MOST_VALIDATION_EARS), random_state=0)
        return chosen, np.array_split(chosen.index, math.ceil(len(chosen) / 32))

    if (ears.part == "subject").any():
        chosen, batches = some("subject")
        network = EagerNetwork(MirroredEmbedding(objective.net), device)
        embeddings = np.concatenate([network(np.stack([store[row] for row in rows]))[0] for rows in batches])
        results = score_pairs(
            embeddings, pd.factorize(chosen.identity)[0], (chosen.side == "left").to_numpy(), resamples=0
        ).results
        figures = {
            f"same_side_{name}": value
            for name, value in results["same_side"].figures.items()
            if name in ("auc", "eer", "rank_1")
        }
    for part, name in (
        (("class", "validation_accuracy"), ("train", "train_accuracy")) if (ears.part == "class").any() else ()
    ):
        chosen, batches = some(part)
        with torch.no_grad():
            images = (
                torch.from_numpy(np.stack([store[row] for row in rows])).to(device).permute(0, 3, 1, 2).float()
                for rows in batches
            )
            guesses = torch.cat([objective.logits(batch).argmax(1) for batch in images])
        figures[name] = float((guesses.cpu().numpy() == chosen.label).mean())
    return figures


def _save(
    objective: IdentityObjective, settings: TrainSettings, provenance: Provenance, figures: dict[str, float]
) -> None:
    out = settings.out
    (out / "model.onnx").unlink(missing_ok=True)
    (provenance | Provenance.read(Path(settings.init)) if Path(settings.init).is_dir() else provenance).write(out)
    if settings.aligned:
        aligner = ModelFolder.open(settings.aligner, "aligner").path
        (out / "aligner").mkdir(exist_ok=True)
        for name in (CONFIG, WEIGHTS, "crop.onnx"):
            shutil.copyfile(aligner / name, out / "aligner" / name)
    (out / "validation.json").write_text(json.dumps(figures, indent=2) + "\n")
    recipe = settings.model_dump(mode="json", exclude={"inputs", "out", "aligner", "side"}) | {
        "init": Path(settings.init).name
    }
    config = {
        "kind": "recogniser",
        "architecture": asdict(objective.net.architecture),
        "aligned": settings.aligned,
        "padding": settings.padding,
    }
    save_model(objective.net, config | {"recipe": recipe}, out)
    if settings.onnx:
        EarModel(out, "cpu").export_onnx(out / "model.onnx")
