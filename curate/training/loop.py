"""The training loop of every model: CPU, one GPU or many, with checkpoints and resume."""

import contextlib
import logging
import math
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from joblib import cpu_count
from timm.utils.model_ema import ModelEmaV3
from torch import nn
from torch.utils.data import DataLoader, Dataset, default_collate

from curate.errors import CurateError, InputError
from curate.files.location import Location
from curate.nets.runtimes.devices import why_no_gpu
from curate.training.model_output import CHECKPOINT
from curate.training.placement import Placement
from curate.training.training_log import TrainingLog

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 60
_MAX_DEFAULT_LOADERS = 6
_AVERAGING_WARMUP_STEPS = 10
Draw = Callable[[np.random.Generator], Any]


@dataclass(frozen=True)
class Schedule:
    """The settings of the training loop."""

    steps: int
    batch_size: int  # over all processes
    learning_rate: float
    optimizer: Literal["adamw", "adam", "sgd"] = "adamw"
    weight_decay: float = 0.05
    warmup: float = 0.03  # share of the steps
    final_rate: float = 0.01  # relative to the peak
    clip: float = 5.0  # the largest norm of the gradient
    averaging: float = 0.0  # decay of the weights' moving average; 0 turns it off
    validations: int = 4
    seed: int = 0
    loaders: int | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"

    def rate_factor(self, step: int) -> float:
        """Return the learning rate at a step as a share of its peak: a linear warm-up times a cosine decay."""
        ramp = min(1.0, (step + 1) / max(1.0, self.warmup * self.steps))
        cosine = (1 + math.cos(math.pi * step / self.steps)) / 2
        return ramp * (self.final_rate + (1 - self.final_rate) * cosine)

    def validations_due(self, steps_done: int) -> int:
        """Return how many of the evenly spaced validations are due after this many steps."""
        return steps_done * self.validations // self.steps


class Objective(nn.Module):
    """A network with its losses. `forward(batch, progress)` returns named losses, which are summed."""

    needs_full_precision = False

    def begin(self) -> None:
        """Initialise whatever needs the device. It is called before the first step, but not on a resume."""

    def parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        """Return the optimiser's parameter groups. Biases and normalisation weights get no weight decay."""
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return [
            {"params": [parameter for parameter in trained if parameter.ndim > 1]},
            {"params": [parameter for parameter in trained if parameter.ndim <= 1], "weight_decay": 0.0},
        ]


class _SeededSamples(Dataset):
    """A data set whose samples depend only on the seed and their index, so a resumed run sees the same data."""

    def __init__(self, draw: Draw, seed: int) -> None:
        self.draw, self.seed = draw, seed

    def __getitem__(self, index: int) -> Any:
        return self.draw(np.random.default_rng([self.seed, index]))


@contextlib.contextmanager
def _tuned_convolutions() -> Iterator[None]:
    """Let cuDNN time its algorithms for each input shape. That pays only in training, where the shape is fixed."""
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


@_tuned_convolutions()
def train(
    objective: Objective,
    draw: Draw,
    schedule: Schedule,
    out: Path,
    fingerprint: str,
    validate: Callable[[Any], dict[str, float]] | None = None,
) -> bool:
    """Train `objective` in place on samples from `draw`, resuming from a checkpoint in `out`.

    `fingerprint` identifies the settings and data; a checkpoint made under another one is refused.
    Returns whether this is the main process, which should save the result.
    """
    placement = Placement.choose(schedule.device, objective.needs_full_precision)
    if schedule.device == "auto" and (cause := why_no_gpu()):
        log.info(f"using the CPU: {cause}")
    if schedule.batch_size % placement.processes:
        raise InputError(f"the batch size must be a multiple of the {placement.processes} processes")
    objective.to(placement.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    average = ModelEmaV3(objective) if schedule.averaging else None
    result = average.module if average else objective
    optimizer, scaler = _optimizer(objective, schedule), placement.gradient_scaler()
    peak_rates = [group["lr"] for group in optimizer.param_groups]
    saved_parts: dict[str, Any] = {"objective": objective, "optimizer": optimizer}
    if average:
        saved_parts["average"] = average.module
    if scaler.is_enabled():
        saved_parts["scaler"] = scaler
    out.mkdir(parents=True, exist_ok=True)
    start = _resume(out / CHECKPOINT, saved_parts, fingerprint)
    if not start:
        objective.begin()
    model = placement.shared(objective)
    progress = TrainingLog(out, start, schedule.steps) if placement.is_main else None
    log.info(f"training on {placement}")
    saved_at = time.monotonic()
    model.train()
    for step, batch in enumerate(_loader(draw, schedule, start, placement), start):
        torch.manual_seed(hash((schedule.seed, step, placement.rank)))
        for group, rate in zip(optimizer.param_groups, peak_rates, strict=True):
            group["lr"] = rate * schedule.rate_factor(step)
        batch = {name: value.to(placement.device, non_blocking=True) for name, value in batch.items()}
        with placement.autocast():
            losses = {name: loss.float() for name, loss in model(batch, step / schedule.steps).items()}
        loss = torch.stack(list(losses.values())).sum()
        scaler.scale(loss).backward()
        # This check waits for the GPU, so it comes after the backward pass has been queued.
        if not placement.is_finite_everywhere(loss):
            raise CurateError(f"the loss is NaN or infinite at step {step + 1}; lower the learning rate")
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), schedule.clip)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        if average:
            # The decay starts low, so that the early weights are soon forgotten.
            average.decay = min(schedule.averaging, (step + 1) / (step + _AVERAGING_WARMUP_STEPS))
            average.update(objective)
        if progress is None:
            continue
        done = step + 1
        progress.losses(done, losses)
        is_validation_step = schedule.validations_due(done) > schedule.validations_due(step)
        if is_validation_step and validate:
            with torch.no_grad():
                progress.validation(done, validate(result.eval()))
            model.train()
        if is_validation_step or done == schedule.steps or time.monotonic() - saved_at > CHECKPOINT_SECONDS:
            _save(out / CHECKPOINT, saved_parts, fingerprint, done)
            saved_at = time.monotonic()
    objective.load_state_dict(result.state_dict())
    objective.eval()
    if progress:
        progress.close()
    placement.wait_for_everyone()
    return placement.is_main


def _loader(draw: Draw, schedule: Schedule, start: int, placement: Placement) -> DataLoader:
    """Return the loader of this process's batches, from the step `start` on.

    With a GPU, spare cores prepare the samples. On a CPU, the training itself needs every core.
    """
    is_on_gpu = placement.device.type == "cuda"
    spare_cores = cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)) - 1
    default_loaders = max(0, min(spare_cores, _MAX_DEFAULT_LOADERS)) if is_on_gpu else 0
    return DataLoader(
        _SeededSamples(draw, schedule.seed),
        batch_sampler=_batches(schedule, start, placement.rank, placement.processes),
        num_workers=default_loaders if schedule.loaders is None else schedule.loaders,
        collate_fn=default_collate,
        pin_memory=is_on_gpu,
    )


def _optimizer(objective: Objective, schedule: Schedule) -> torch.optim.Optimizer:
    groups = objective.parameter_groups(schedule.learning_rate)
    shared: dict[str, Any] = {"lr": schedule.learning_rate, "weight_decay": schedule.weight_decay}
    if schedule.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=0.9, **shared)
    return (torch.optim.AdamW if schedule.optimizer == "adamw" else torch.optim.Adam)(groups, fused=True, **shared)


def _batches(schedule: Schedule, start: int, rank: int, processes: int) -> Iterator[list[int]]:
    """Yield the indices of this process's samples for each step."""
    for step in range(start, schedule.steps):
        yield list(range(step * schedule.batch_size + rank, (step + 1) * schedule.batch_size, processes))


def _resume(path: Path, parts: dict[str, Any], fingerprint: str) -> int:
    """Load the checkpoint into `parts`, if there is one, and return the number of steps already done."""
    if not path.exists():
        return 0
    state = torch.load(path, map_location="cpu", weights_only=True)
    if state["fingerprint"] != fingerprint:
        raise InputError(f"{path.parent} holds a training run with other settings or data; choose another --out")
    for name in parts.keys() & state.keys():
        parts[name].load_state_dict(state[name])
    log.info(f"resuming after step {state['step']}")
    return state["step"]


def _save(path: Path, parts: dict[str, Any], fingerprint: str, step: int) -> None:
    state = {name: part.state_dict() for name, part in parts.items()}
    with Location(path.parent).replacing(path.name) as file:
        torch.save(state | {"fingerprint": fingerprint, "step": step}, file)
