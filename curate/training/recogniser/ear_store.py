"""The training ears in one memory-mapped file, which every loader and every process shares."""

import hashlib
import logging
import os
import shutil
import time
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from curate.curation.geometry import resize
from curate.curation.prepare import to_size
from curate.ear_sets.ear_set import EarSet
from curate.errors import InputError
from curate.files.location import Location
from curate.files.text import counted
from curate.nets.folder import ModelFolder
from curate.parallel import on_local_cores
from curate.training.model_output import is_main_process
from curate.training.recogniser.canvas import Canvas
from curate.training.recogniser.preparation import prepare_ears
from curate.training.train_settings import TrainSettings

FOLDER = "crops"
_WAIT_SECONDS = 1
_EARS_PER_TASK = 128
log = logging.getLogger(__name__)


@dataclass
class EarStore:
    """The canvases of the training ears, each at the size at which it was stored."""

    path: Path
    places: np.ndarray  # (ears, 3): offset in bytes, height and width
    settings: TrainSettings
    canvas: Canvas

    @cached_property
    def _bytes(self) -> np.ndarray:
        return np.memmap(self.path, np.uint8, "r")

    def on_canvas(self, ear: int) -> np.ndarray:
        """Return an ear with its margin, stretched to the canvas's size."""
        return resize(self._stored(ear), *self.canvas.size)

    def pixels(self, ear: int) -> np.ndarray:
        """Return an ear as the network's input, without augmentation."""
        return to_size(self.canvas.without_margin(self._stored(ear)), self.settings.shape, self.settings.padding)

    def _stored(self, ear: int) -> np.ndarray:
        offset, height, width = self.places[ear]
        return np.asarray(self._bytes[offset : offset + height * width * 3]).reshape(height, width, 3)

    def close(self) -> None:
        """Unmap the file. Until then NFS keeps it under a hidden name, and its folder cannot be removed."""
        vars(self).pop("_bytes", None)

    def __getstate__(self) -> dict[str, Any]:
        """Return the state without the memory map, which pickling would copy. Each loader maps the file itself."""
        return {name: value for name, value in vars(self).items() if name != "_bytes"}


def fingerprint(sets: list[EarSet], settings: TrainSettings) -> str:
    """Return a digest that changes with the ears, their labels, or how they are prepared."""
    return hashlib.sha256("".join([preparation_digest(settings), *map(set_digest, sets)]).encode()).hexdigest()


def preparation_digest(settings: TrainSettings) -> str:
    """Return a digest of the settings and the models with which the ears are prepared, and of any teacher."""
    models = [ModelFolder.open(settings.aligner, "aligner"), ModelFolder.open(settings.side, "side")]
    if settings.teacher:
        models.append(ModelFolder.open(settings.teacher, "recogniser"))
    preparation = (settings.aligned, Canvas.of(settings))
    return hashlib.sha256(repr(([model.digest() for model in models], preparation)).encode()).hexdigest()


def set_digest(ears: EarSet) -> str:
    """Return a digest of a set's files and labels."""
    state = ears.table.content_hash if ears.run else ears.table.file.map(_size_and_time)
    labels = ears.table[["path", "subject", "person", "side", "role", "gender", "ethnicity", "box", "session"]].assign(
        state=state
    )
    return hashlib.sha256(pd.util.hash_pandas_object(labels).to_numpy().tobytes()).hexdigest()


def _size_and_time(path: str) -> str:
    return f"{os.path.getsize(path)}:{os.path.getmtime(path)}" if os.path.exists(path) else ""


def open_store(sets: list[EarSet], settings: TrainSettings, name: str) -> tuple[EarStore, pd.DataFrame]:
    """Return the store and a table with a row for each ear. If they do not exist yet, the main process writes them.

    The table has the columns of `PreparedEars.table`.
    """
    folder = settings.out / FOLDER
    while not (folder / f"{name}.parquet").exists():
        if not is_main_process():
            time.sleep(_WAIT_SECONDS)
            continue
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        with (folder / "pixels").open("wb") as file:
            written = _write(file, sets, settings)
        Location(folder).write(f"{name}.parquet", written.to_parquet())
    ears = pd.read_parquet(folder / f"{name}.parquet")
    return EarStore(folder / "pixels", np.stack(ears.pop("place")), settings, Canvas.of(settings)), ears


def remove(settings: TrainSettings) -> None:
    """Delete the stored crops from the model folder."""
    folder = settings.out / FOLDER
    if is_main_process():
        shutil.rmtree(folder, ignore_errors=True)
        if folder.exists():
            log.warning(f"{folder} is still in use; delete it before you pass the model on, as it holds crops")


def _write(file: BinaryIO, sets: list[EarSet], settings: TrainSettings) -> pd.DataFrame:
    """Write the canvases of all the sets to the file, and return the table of ears."""
    tables = []
    for ears in sets:
        log.info(f"preparing {counted(len(ears.table), 'ear')} of {counted(ears.table.subject.nunique(), 'subject')}")
        task_count = len(ears.table) // _EARS_PER_TASK
        prepared = on_local_cores(partial(prepare_ears, settings), ears.parts(_EARS_PER_TASK), task_count)
        for batches, failures in prepared:
            tables += [batch.table.assign(place=[_append(file, each) for each in batch.canvases]) for batch in batches]
            for row, status in failures.items():
                log.info(f"left out: {ears.table.path[row]} ({status})")
    if not tables:
        raise InputError("none of the ears can be read")
    return pd.concat(tables).sort_values(["identity", "hash"], ignore_index=True)  # whatever the shards' order


def _append(file: BinaryIO, pixels: np.ndarray) -> list[int]:
    """Append a canvas to the file, and return its row of `EarStore.places`."""
    offset = file.tell()
    file.write(pixels.tobytes())
    return [offset, *pixels.shape[:2]]
