"""The training ears in one memory-mapped file, which every loader and every process shares."""

import hashlib
import os
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock

from curate.curation.duplicates import perceptual_hash, thumbnail
from curate.curation.geometry import resize
from curate.curation.models import load_aligner, load_side_classifier
from curate.curation.prepare import fit, fitted_shape, turn_upright
from curate.engine.ear_sets import EarSet
from curate.nets.folder import ModelFolder
from curate.training.train_settings import TrainSettings

FOLDER = "crops"


@dataclass
class EarStore:
    path: Path
    places: np.ndarray  # offset, height and width of each ear
    size: tuple[int, int]
    padding: str

    @cached_property
    def _bytes(self) -> np.ndarray:
        return np.memmap(self.path, np.uint8, "r")

    def __getitem__(self, index: int) -> np.ndarray:
        offset, height, width = self.places[index]
        return fit(
            np.asarray(self._bytes[offset : offset + height * width * 3]).reshape(height, width, 3),
            self.size,
            self.padding,
        )

    def __getstate__(self) -> dict[str, Any]:
        """A loader maps the file itself; pickling the map would copy it."""
        return {name: value for name, value in vars(self).items() if name != "_bytes"}


def fingerprint(sets: list[EarSet], settings: TrainSettings) -> str:
    """Changes with the ears, their labels, or how they are prepared."""
    models = [
        ModelFolder.open(path, kind).digest() for path, kind in ((settings.aligner, "aligner"), (settings.side, "side"))
    ]
    digest = hashlib.sha256(repr((models, settings.aligned, settings.size, settings.padding)).encode())
    for ears in sets:
        state = ears.table.content_hash if ears.run else ears.table.path.map(_stamp)
        digest.update(
            pd.util.hash_pandas_object(ears.table[["path", "subject", "side"]].assign(state=state)).to_numpy().tobytes()
        )
    return digest.hexdigest()


def _stamp(path: str) -> str:
    return f"{os.path.getsize(path)}:{os.path.getmtime(path)}" if os.path.exists(path) else ""


def open_store(sets: list[EarSet], settings: TrainSettings, name: str) -> tuple[EarStore, pd.DataFrame]:
    """The store, and each ear's `identity`, `side` and `hash`. The first process to arrive writes them."""
    folder = settings.out / FOLDER
    with FileLock(settings.out / ".crops.lock"):
        if not (folder / f"{name}.parquet").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            _write(sets, settings, folder / "pixels").to_parquet(folder / "partial")
            (folder / "partial").replace(folder / f"{name}.parquet")
    table = pd.read_parquet(folder / f"{name}.parquet")
    return EarStore(
        folder / "pixels", table[["offset", "height", "width"]].to_numpy(), settings.shape, settings.padding
    ), table


def _write(sets: list[EarSet], settings: TrainSettings, path: Path) -> pd.DataFrame:
    aligner, classifier = load_aligner(settings.aligner), load_side_classifier(settings.side)
    digest = ModelFolder.open(settings.aligner, "aligner").digest()
    entries = []
    with path.open("wb") as file:
        for ears in sets:
            print(f"preparing {len(ears.table):,} ears of {ears.table.subject.nunique():,} subjects", flush=True)
            for rows, crops, known in ears.batches():
                sides = ears.table.side[rows]
                sides = sides.where(sides.notna(), classifier(crops)[0]) if sides.isna().any() else sides
                ready = (
                    turn_upright(crops, known if ears.aligner == digest else (), aligner) if settings.aligned else crops
                )
                for identity, side, crop, pixels in zip(ears.table.identity[rows], sides, crops, ready, strict=True):
                    shape = fitted_shape(pixels.shape, settings.shape, settings.padding)
                    if pixels.shape[0] * pixels.shape[1] > shape[0] * shape[1]:  # small ears are stored small
                        pixels = resize(pixels, *shape)
                    entries.append((identity, side, perceptual_hash(thumbnail(crop)), file.tell(), *pixels.shape[:2]))
                    file.write(pixels.tobytes())
            for row, status in ears.failures.items():
                print(f"left out: {ears.table.path[row]} ({status})")
    table = pd.DataFrame(entries, columns=["identity", "side", "hash", "offset", "height", "width"])
    return table.sort_values(["identity", "hash"], ignore_index=True)  # whatever order the shards are in
