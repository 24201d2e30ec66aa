"""The training loop of every model: CPU, one GPU or many, with checkpoints and resume."""

import copy
import logging
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from accelerate import Accelerator
from torch import nn
from torch.utils.data import DataLoader, Dataset, default_collate
from torch.utils.tensorboard import SummaryWriter

from curate.errors import CurateError, InputError
from curate.files.location import Location
from curate.nets.devices import why_no_gpu
from curate.training.model_output import CHECKPOINT

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 60
Draw = Callable[[np.random.Generator], Any]


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch_size: int  # over all processes
    learning_rate: float
    optimizer: Literal["adamw", "adam", "sgd"] = "adamw"
    weight_decay: float = 0.05
    warmup: float = 0.03  # share of the steps
    final_rate: float = 0.01  # relative to the peak
    clip: float = 5.0
    averaging: float = 0.0  # decay of the weights' moving average; 0 turns it off
    validations: int = 4
    seed: int = 0
    loaders: int = 0
    device: Literal["auto", "cpu", "cuda"] = "auto"

    def rate_factor(self, step: int) -> float:
        ramp = min(1.0, (step + 1) / max(1.0, self.warmup * self.steps))
        return ramp * (self.final_rate + (1 - self.final_rate) * (1 + math.cos(math.pi * step / self.steps)) / 2)


class Objective(nn.Module):
    """A network with its losses. `forward(batch, progress)` returns named losses, which are summed."""

    needs_full_precision = False

    def begin(self) -> None:
        """Called on the device before the first step, and not on a resume."""

    def parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        return [
            {"params": [parameter for parameter in trained if parameter.ndim > 1]},
            {"params": [parameter for parameter in trained if parameter.ndim <= 1], "weight_decay": 0.0},
        ]


class _Draws(Dataset):
    """Sample `index` depends on the seed and the index alone, so a resumed run sees the same data."""

    def __init__(self, draw: Draw, seed: int) -> None:
        self.draw, self.seed = draw, seed

    def __getitem__(self, index: int) -> Any:
        return self.draw(np.random.default_rng([self.seed, index]))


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
    if schedule.device == "cuda" and not torch.cuda.is_available():
        raise InputError(f"{why_no_gpu() or 'PyTorch sees no CUDA device'}; use --device cpu")
    cuda = schedule.device != "cpu" and torch.cuda.is_available()
    accelerator = Accelerator(cpu=not cuda, mixed_precision=gpu_precision(objective) if cuda else "no")
    if schedule.device == "auto" and (cause := why_no_gpu()):
        log.info(f"using the CPU: {cause}")
    if schedule.batch_size % accelerator.num_processes:
        raise InputError(f"the batch size must be a multiple of the {accelerator.num_processes} processes")
    torch.backends.cudnn.benchmark = True
    objective.to(accelerator.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    average = copy.deepcopy(objective) if schedule.averaging else objective
    optimizer = _optimizer(objective, schedule)
    rates = [group["lr"] for group in optimizer.param_groups]
    parts: dict[str, Any] = {"objective": objective, "optimizer": optimizer}
    if schedule.averaging:
        parts["average"] = average
    if accelerator.scaler is not None:
        parts["scaler"] = accelerator.scaler
    out.mkdir(parents=True, exist_ok=True)
    start = _resume(out / CHECKPOINT, parts, fingerprint)
    if not start:
        objective.begin()
    model, optimizer = accelerator.prepare(objective, optimizer)
    loader = DataLoader(
        _Draws(draw, schedule.seed),
        batch_sampler=_batches(schedule, start, accelerator.process_index, accelerator.num_processes),
        num_workers=schedule.loaders,
        collate_fn=default_collate,
        pin_memory=cuda,
    )
    journal = _Journal(out, start, schedule.steps) if accelerator.is_main_process else None
    log.info(f"training on {accelerator.device.type}; processes: {accelerator.num_processes}")
    saved = time.monotonic()
    model.train()
    for step, batch in enumerate(loader, start):
        torch.manual_seed(hash((schedule.seed, step, accelerator.process_index)))
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = rate * schedule.rate_factor(step)
        batch = {name: value.to(accelerator.device, non_blocking=True) for name, value in batch.items()}
        losses = model(batch, step / schedule.steps)
        loss = torch.stack(list(losses.values())).sum()
        if not torch.isfinite(accelerator.reduce(loss.detach())):
            raise CurateError(f"the loss is NaN or infinite at step {step + 1}; lower the learning rate")
        accelerator.backward(loss)
        accelerator.clip_grad_norm_(model.parameters(), schedule.clip)
        optimizer.step()
        optimizer.zero_grad()
        if schedule.averaging:
            _update_average(average, objective, min(schedule.averaging, (step + 1) / (step + 10)))
        if journal is None:
            continue
        done = step + 1
        journal.losses(done, losses)
        milestone = done * schedule.validations // schedule.steps > step * schedule.validations // schedule.steps
        if milestone and validate:
            with torch.no_grad():
                journal.figures(done, validate(average.eval()))
            model.train()
        if milestone or done == schedule.steps or time.monotonic() - saved > CHECKPOINT_SECONDS:
            _save(out / CHECKPOINT, parts, fingerprint, done)
            saved = time.monotonic()
    objective.load_state_dict(average.state_dict())
    objective.eval()
    if journal:
        journal.writer.close()
    accelerator.wait_for_everyone()
    return accelerator.is_main_process


def gpu_precision(objective: Objective) -> str:
    """A GPU that only emulates bfloat16, as a T4 does, is far faster in float16."""
    if objective.needs_full_precision:
        return "no"
    return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"


def _optimizer(objective: Objective, schedule: Schedule) -> torch.optim.Optimizer:
    groups = objective.parameter_groups(schedule.learning_rate)
    shared: dict[str, Any] = {"lr": schedule.learning_rate, "weight_decay": schedule.weight_decay}
    if schedule.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=0.9, **shared)
    return (torch.optim.AdamW if schedule.optimizer == "adamw" else torch.optim.Adam)(groups, fused=True, **shared)


def _batches(schedule: Schedule, start: int, rank: int, processes: int) -> Iterator[list[int]]:
    for step in range(start, schedule.steps):
        yield list(range(step * schedule.batch_size + rank, (step + 1) * schedule.batch_size, processes))


@torch.no_grad()
def _update_average(average: nn.Module, model: nn.Module, decay: float) -> None:
    for mean, value in zip(average.state_dict().values(), model.state_dict().values(), strict=True):
        if mean.is_floating_point():
            mean.lerp_(value, 1 - decay)


def _resume(path: Path, parts: dict[str, Any], fingerprint: str) -> int:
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


class _Journal:
    """Progress lines in the log, and the same figures for TensorBoard."""

    def __init__(self, out: Path, start: int, steps: int) -> None:
        self.writer = SummaryWriter(out / "tensorboard", purge_step=start + 1)
        self.start, self.steps = start, steps
        self.began = self.printed = time.monotonic()
        self.recent: list[dict[str, torch.Tensor]] = []

    def losses(self, step: int, losses: dict[str, torch.Tensor]) -> None:
        self.recent.append({name: loss.detach() for name, loss in losses.items()})
        now = time.monotonic()
        if now - self.printed < 30 and step not in (self.start + 1, self.steps):
            return
        means = {name: float(sum(row[name] for row in self.recent)) / len(self.recent) for name in losses}
        left = (now - self.began) / (step - self.start) * (self.steps - step)
        self._write(step, "loss", means, f"  ({left / 60:.1f} min left)")
        self.recent, self.printed = [], now

    def figures(self, step: int, figures: dict[str, float]) -> None:
        if figures:
            self._write(step, "validation", figures, "")

    def _write(self, step: int, kind: str, figures: dict[str, float], tail: str) -> None:
        for name, value in figures.items():
            self.writer.add_scalar(f"{kind}/{name}", value, step)
        self.writer.flush()
        text = "  ".join(f"{name} {value:.4f}" for name, value in figures.items())
        log.info(f"step {step}/{self.steps}  {kind}: {text}{tail}")
