"""`--split unseen`: take the subjects of every split, without those that any of the models was trained on."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from curate.cleaning.duplicates.hash_search import as_words
from curate.ear_sets.ear_set import EarSet
from curate.errors import InputError
from curate.evaluation.embedded import EmbeddedSet
from curate.evaluation.models.loading import Model
from curate.files.text import counted

log = logging.getLogger(__name__)


def without_known_labels(ears: EarSet, models: Sequence[Model]) -> EarSet:
    """Return the set without the subjects whose label or name is in a model's training data."""
    known = [model.trained_on.has_labels(ears.table) for model in models if model.trained_on]
    is_unseen = _of_other_subjects(ears.name, ears.table, known, "labels")
    return ears.subset(ears.table.index[is_unseen].tolist())


def without_known_crops(embedded: EmbeddedSet, models: Sequence[Model]) -> EmbeddedSet:
    """Return the set without the subjects of whom a crop is in a model's training data, under any label."""
    table = embedded.table
    known = [model.trained_on.has_crops(as_words(table["hash"])) for model in models if model.trained_on]
    is_unseen = _of_other_subjects(embedded.ears.name, table, known, "crops")
    embeddings = {name: own[is_unseen] for name, own in embedded.embeddings.items()}
    return replace(embedded, table=table[is_unseen], embeddings=embeddings)


def _of_other_subjects(name: str, table: pd.DataFrame, known: list[np.ndarray], evidence: str) -> np.ndarray:
    """Return which ears are of a subject none of whose ears is `known` to any model. Two such subjects must remain."""
    taught = table.subject[np.any([np.zeros(len(table), bool), *known], axis=0)].unique()
    count = table.subject.nunique()
    if count - len(taught) < 2 and len(taught):
        raise InputError(f"{name}: the training data has the {evidence} of {len(taught):,} of its {count:,} subjects")
    if len(taught):
        log.info(f"{name}: left out {len(taught):,} of {counted(count, 'subject')}, whose {evidence} were trained on")
    return ~table.subject.isin(taught).to_numpy()
