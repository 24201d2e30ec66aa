"""One pass through a set's images: every model's embeddings, and each ear's side, quality and hash."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from rich.console import Console
from rich.progress import Progress

from curate.command import shows_progress_bars
from curate.curation.align import Alignment, upright
from curate.curation.duplicates import perceptual_hash, thumbnail
from curate.ear_sets.ear_set import EarBatch, EarSet
from curate.errors import CurateError, InputError
from curate.evaluation.contenders import Contender
from curate.evaluation.embedding_file import EmbeddingFile, paths_below, some_of
from curate.evaluation.settings import VerifySettings
from curate.inference.embedder import load_embedder
from curate.inference.models import load_aligner, load_side_classifier
from curate.nets.folder import ModelFolder


@dataclass(frozen=True)
class EmbeddedSet:
    ears: EarSet
    table: pd.DataFrame  # the rows that could be read, in the set's order, each with its `side`, `quality` and `hash`
    sides_from: str
    embeddings: dict[str, np.ndarray]  # by model, of unit length
    seconds: dict[str, float]  # by model, for those that ran here


class Embedding:
    """Holds the networks that all the sets and models share."""

    def __init__(self, contenders: Sequence[Contender], settings: VerifySettings) -> None:
        self._contenders, self._classify_all = contenders, settings.classify_sides
        self._side_classifier, self._rater = load_side_classifier(settings.side), load_embedder()
        folders = {None: ModelFolder.open(None, "aligner")} | {each.name: each.aligner for each in contenders}
        self._digests = {name: folder.digest() for name, folder in folders.items() if folder}
        self._aligners = {self._digests[name]: load_aligner(folder.path) for name, folder in folders.items() if folder}

    def __call__(self, ears: EarSet) -> EmbeddedSet:
        to_classify = ears.table.side.isna() | self._classify_all
        described, parts = [], defaultdict(list)
        seconds: dict[str, float] = defaultdict(float)
        for batch in _with_a_progress_bar(ears):
            alignments = self._alignments(ears, batch)
            described.append(self._described(ears, batch, alignments[self._digests[None]], to_classify[batch.rows]))
            for each in self._contenders:
                if isinstance(each.embed, EmbeddingFile):
                    parts[each.name].append(each.embed.of(ears, batch.rows))
                    continue
                elapsed, computed = time.perf_counter(), time.process_time()
                found = each.embed(batch.crops, alignments[self._digests[each.name]] if each.aligner else ())
                parts[each.name].append(_as_rows(found, len(batch.rows), each.name))
                seconds[each.name] += max(time.perf_counter() - elapsed, time.process_time() - computed)
        read = pd.concat(described) if described else pd.DataFrame()
        order = np.argsort(read.index)
        table = ears.table.loc[read.index[order]].assign(**read)
        if table.subject.nunique() < 2:
            raise InputError(
                f"{ears.name} needs readable images of two subjects at least; it has {table.subject.nunique()}"
            )
        paths = paths_below(ears)[table.index]
        embeddings = {name: _of_unit_length(own, order, paths, name) for name, own in parts.items()}
        sides_from = "classifier" if to_classify.all() else "labels and classifier" if to_classify.any() else "labels"
        return EmbeddedSet(ears, table, sides_from, embeddings, dict(seconds))

    def _alignments(self, ears: EarSet, batch: EarBatch) -> dict[str, list[Alignment]]:
        """By the aligner's digest. The set's own serve where that aligner found them."""
        stored = [alignment for alignment in batch.alignments if alignment]
        return {
            digest: stored if digest == ears.aligner and len(stored) == len(batch.crops) else aligner(batch.crops)
            for digest, aligner in self._aligners.items()
        }

    def _described(
        self, ears: EarSet, batch: EarBatch, alignments: list[Alignment], to_classify: pd.Series
    ) -> pd.DataFrame:
        sides = ears.table.side[batch.rows].astype("str")
        if to_classify.any():
            sides = sides.where(~to_classify, self._side_classifier(batch.crops)[0])
        return sides.to_frame().assign(
            quality=self._rater(list(map(upright, batch.crops, alignments))).quality,
            hash=[perceptual_hash(thumbnail(crop)) for crop in batch.crops],
        )


def _with_a_progress_bar(ears: EarSet) -> Iterator[EarBatch]:
    console = Console(stderr=True)
    is_shown = console.is_terminal and shows_progress_bars()
    with Progress(console=console, transient=True, disable=not is_shown) as progress:
        task = progress.add_task(ears.name, total=len(ears.table))
        for batch in ears.batches():
            yield batch
            progress.advance(task, len(batch.rows))


def _as_rows(found: object, count: int, model: str) -> np.ndarray:
    wanted = f"{model} must give a row of numbers for each of the {count} crops in the list that it gets"
    try:
        rows = np.array(found.detach().float().cpu().numpy() if torch.is_tensor(found) else found, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(wanted) from error
    if rows.ndim != 2 or len(rows) != count:
        raise InputError(f"{wanted}, but gives the shape {rows.shape}")
    return rows


def _of_unit_length(parts: list[np.ndarray], order: np.ndarray, paths: pd.Series, model: str) -> np.ndarray:
    if len({part.shape[1] for part in parts}) > 1:
        raise InputError(f"{model} gives embeddings of different lengths")
    embeddings = np.concatenate(parts)[order]
    lengths = np.sqrt(np.einsum("ij,ij->i", embeddings, embeddings, dtype=float))
    if (is_unusable := ~(np.isfinite(lengths) & (lengths > 0))).any():
        raise CurateError(
            f"{model} gives NaN or zero embeddings for {is_unusable.sum():,} images: {some_of(paths[is_unusable])}; "
            "on a GPU, try --device cpu"
        )
    embeddings /= lengths[:, None]
    return embeddings
