"""The templates of the subjects of any set of ears, from `shipped-small`."""

from functools import partial

import numpy as np
import pandas as pd

from curate.cleaning.identity import ear_scores
from curate.curation import vectors
from curate.curation.prepare import turn_upright
from curate.ear_sets.ear_set import EarBatch, EarSet
from curate.errors import InputError
from curate.inference.models import Runtime, load_aligner
from curate.inference.quality import Embedded, load_embedder
from curate.nets.folder import ModelFolder
from curate.parallel import on_local_cores
from curate.runs import embeddings
from curate.runs.embeddings import Embeddings
from curate.runs.run import EARS


def embedded(ears: EarSet, runtime: Runtime = "onnx") -> Embeddings:
    """Return the embedding and the quality of each row of the set's table. A run's stored ones are used if current."""
    if ears.run and ears.has_stored_quality:
        stored, rows = (
            embeddings.read(ears.run),
            pd.Index(ears.run.frame(EARS, ["ear_id"]).ear_id).get_indexer(ears.table.ear_id),
        )
        return stored.take(rows)
    embed = partial(_embed_batch, runtime, ears.aligner == ModelFolder.open(None, "aligner").digest())
    batches = (
        map(embed, ears.batches()) if runtime == "cuda" else on_local_cores(embed, ears.batches(), ears.batch_count)
    )
    of_all = Embeddings.missing(len(ears.table))
    for rows, found in batches:
        of_all.fill(
            ears.table.index.get_indexer(rows), Embeddings(vectors.pack(found.embeddings), found.quality, found.yaw)
        )
    if np.isnan(of_all.quality).all():
        raise InputError(f"none of the images of {ears.name} can be read")
    return of_all


def templates(ears: EarSet, found: Embeddings, label: str = "subject") -> ear_scores.Templates:
    """Return a template for each value of the column `label`, even for one that has a single ear."""
    table = ears.table
    evidence = pd.DataFrame(
        {
            "subject": table[label],
            "gender": table.gender,
            "picture": pd.factorize(table.picture)[0],
            "quality": found.quality,
            "is_plausible": True,
        }
    )
    return ear_scores.fit_subjects(evidence, found.packed, min_pictures=1)[1]


def upright_crops(batch: EarBatch, is_aligned: bool = False, runtime: Runtime = "onnx") -> list[np.ndarray]:
    """Return a batch's crops upright. `is_aligned` says that its stored alignments can be used."""
    return turn_upright(batch.crops, batch.alignments if is_aligned else (), load_aligner(runtime=runtime))


def _embed_batch(runtime: Runtime, is_aligned: bool, batch: EarBatch) -> tuple[list[int], Embedded]:
    return batch.rows, load_embedder(runtime)(upright_crops(batch, is_aligned, runtime))
