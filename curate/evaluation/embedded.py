"""One pass through a set's images: every model's embeddings, and each ear's side, quality and hash."""

import itertools
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from curate.ear_sets.ear_set import EarBatch, EarSet
from curate.errors import CurateError, InputError
from curate.evaluation.ear_facts import EarFacts, FactFinder
from curate.evaluation.models.embedding_file import EmbeddingFile, paths_below, some_of
from curate.evaluation.models.loading import Model
from curate.evaluation.settings import VerifySettings
from curate.files.text import counted
from curate.inference.models import load_side_classifier
from curate.nets.folder import ModelFolder
from curate.parallel import on_local_cores
from curate.progress import with_progress


@dataclass(frozen=True)
class EmbeddedSet:
    """A set's readable ears, with every model's embeddings of them."""

    ears: EarSet
    table: pd.DataFrame  # the rows that could be read, in order, with `side`, and `quality`, `yaw`, `hash` where needed
    sides_from: str
    embeddings: dict[str, np.ndarray]  # by model, of unit length
    seconds_per_ear: dict[str, float]  # by model, for those that ran here


class Embedding:
    """Embeds any set with all the models."""

    def __init__(self, models: Sequence[Model], settings: VerifySettings) -> None:
        self._models, self._settings = models, settings
        self._aligner_of = {each.name: each.aligner.digest() for each in models if each.aligner}
        reads_pixels = not all(isinstance(each.embed, EmbeddingFile) for each in models)
        self._rates_quality = reads_pixels if settings.quality is None else settings.quality
        load_side_classifier(settings.side)  # a wrong folder is refused before the work

    def __call__(self, ears: EarSet) -> EmbeddedSet:
        to_classify = ears.table.side.isna() | self._settings.classify_sides
        described, parts = [], defaultdict(list)
        seconds: dict[str, float] = defaultdict(float)
        batches, for_facts = itertools.tee(ears.batches())
        facts_of_batches = on_local_cores(self._fact_finder(ears, to_classify.any()), for_facts, ears.batch_count)
        shown = with_progress(batches, f"embedding {ears.name}", len(ears.table), "ear", lambda batch: len(batch.rows))
        for batch, facts in zip(shown, facts_of_batches, strict=True):
            described.append(_described(ears, batch, facts, to_classify))
            for each in self._models:
                if isinstance(each.embed, EmbeddingFile):
                    parts[each.name].append(each.embed.of(ears, batch.rows))
                    continue
                elapsed, computed = time.perf_counter(), time.process_time()
                found = each.embed(batch.crops, facts.alignments[self._aligner_of[each.name]] if each.aligner else ())
                parts[each.name].append(as_rows(found, len(batch.rows), each.name))
                seconds[each.name] += max(time.perf_counter() - elapsed, time.process_time() - computed)
        read = pd.concat(described) if described else pd.DataFrame()
        order = np.argsort(read.index)
        table = ears.table.loc[read.index[order]].assign(**read)
        if table.subject.nunique() < 2:
            raise InputError(
                f"{ears.name} needs readable images of two subjects at least; it has {table.subject.nunique()}"
            )
        paths = paths_below(ears)[table.index]
        embeddings = {name: of_unit_length(own, order, paths, name) for name, own in parts.items()}
        seconds_per_ear = {name: spent / len(table) for name, spent in seconds.items()}
        return EmbeddedSet(ears, table, _source_of_sides(ears, to_classify), embeddings, seconds_per_ear)

    def _fact_finder(self, ears: EarSet, classifies_sides: bool) -> FactFinder:
        """Return a `FactFinder` for just the facts that these models and settings need of this set."""
        aligners = {self._aligner_of[each.name]: each.aligner.path for each in self._models if each.aligner}
        for_quality = None
        if self._rates_quality and not ears.has_stored_quality:
            shipped = ModelFolder.open(None, "aligner")
            for_quality = shipped.digest()
            aligners[for_quality] = shipped.path
        needs_hashes = any(each.trained_on for each in self._models)
        return FactFinder(aligners, ears.aligner, for_quality, classifies_sides, self._settings.side, needs_hashes)


def _source_of_sides(ears: EarSet, is_classified: pd.Series) -> str:
    """Return where a set's sides come from, in the words of the column `sides`."""
    if is_classified.all() or ears.has_model_labelled_sides:
        return "classifier"
    return "labels and classifier" if is_classified.any() else "labels"


def _described(ears: EarSet, batch: EarBatch, facts: EarFacts, to_classify: pd.Series) -> pd.DataFrame:
    """Return the `side`, `quality`, `yaw` and `hash` of each ear of a batch."""
    sides = ears.table.side[batch.rows].astype("str")
    if facts.sides:
        sides = sides.where(~to_classify[batch.rows], facts.sides)
    if ears.has_stored_quality:
        quality, yaw = ears.table.quality[batch.rows], ears.table.yaw[batch.rows]
    else:
        quality, yaw = facts.quality or np.nan, facts.yaw or np.nan
    return sides.to_frame().assign(quality=quality, yaw=yaw, hash=facts.hashes or None)


def as_rows(found: object, count: int, model: str) -> np.ndarray:
    """Return a model's output as a float32 matrix. Refuse it unless it has a row for each crop."""
    wanted = f"{model} must give a row of numbers for each crop in the list that it gets ({counted(count, 'crop')})"
    try:
        rows = np.array(found.detach().float().cpu().numpy() if torch.is_tensor(found) else found, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(wanted) from error
    if rows.ndim != 2 or len(rows) != count:
        raise InputError(f"{wanted}, but gives the shape {rows.shape}")
    return rows


def of_unit_length(parts: list[np.ndarray], order: np.ndarray, paths: pd.Series, model: str) -> np.ndarray:
    """Join the batches' embeddings, put them in `order`, and return them scaled to unit length."""
    if len({part.shape[1] for part in parts}) > 1:
        raise InputError(f"{model} gives embeddings of different lengths")
    embeddings = np.concatenate(parts)[order]
    lengths = np.sqrt(np.einsum("ij,ij->i", embeddings, embeddings, dtype=float))
    if (is_unusable := ~(np.isfinite(lengths) & (lengths > 0))).any():
        raise CurateError(
            f"{model} gives NaN or zero embeddings for {counted(is_unusable.sum(), 'image')}: "
            f"{some_of(paths[is_unusable])}"
        )
    embeddings /= lengths[:, None]
    return embeddings
