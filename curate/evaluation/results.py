"""All that a verification has found, as tables."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from curate.evaluation import comparisons, folds
from curate.evaluation.folds import GIVEN_PAIRS, Lists
from curate.evaluation.models.embedding_file import EmbeddingFile
from curate.evaluation.models.loading import Model
from curate.evaluation.scored import COLUMNS, Scored
from curate.evaluation.scoring.result import Result


@dataclass(frozen=True)
class Results:
    """Every model's result on every dataset, and the tables that are made from them."""

    by_dataset: Sequence[Sequence[Scored]]  # each in the order of the models
    places: dict[str, str]  # where each dataset is, as the user gave it
    lists: dict[str, Lists]  # of the datasets that are releases, or have `--pairs`
    protocol: str  # the one to show where there is room for only one

    @property
    def scored(self) -> list[Scored]:
        return [each for dataset in self.by_dataset for each in dataset]

    @property
    def models(self) -> list[Model]:
        return [each.model for each in self.by_dataset[0]]

    def shown_protocol(self, dataset: Sequence[Scored]) -> str:
        """Return the chosen protocol, or `all` if the dataset has too few pairs of the chosen kind."""
        return self.protocol if dataset[0].scores.results[self.protocol].curve else "all"

    @cached_property
    def whole(self) -> pd.DataFrame:
        """The table of `results.csv`: a row for each model, dataset and protocol."""
        return pd.DataFrame(
            _name_columns(each) | columns | each.facts for each in self.scored for columns in self._by_protocol(each)
        )

    def _by_protocol(self, scored: Scored) -> Iterator[dict[str, Any]]:
        """Yield the metrics of each protocol, and of the list from `--pairs` if there is one."""
        yield from itertools.starmap(_metric_columns, scored.scores.results.items())
        if scored.dataset in self.lists and GIVEN_PAIRS in (pairs := self.lists[scored.dataset].pairs):
            yield {"protocol": GIVEN_PAIRS} | folds.on_all_folds(scored, pairs[GIVEN_PAIRS])

    @cached_property
    def groups(self) -> pd.DataFrame:
        return pd.DataFrame(
            _name_columns(each)
            | {"attribute": group.attribute, "group": group.value, "subjects": group.subjects}
            | _metric_columns(protocol, result)
            for each in self.scored
            for group in each.groups
            for protocol, result in group.results.items()
        )

    @cached_property
    def comparisons(self) -> pd.DataFrame:
        return comparisons.compare_models(self.scored)

    @cached_property
    def symmetry(self) -> pd.DataFrame:
        return comparisons.compare_sides(self.scored)

    @cached_property
    def folds(self) -> pd.DataFrame:
        listed = [
            folds.on_the_lists(each, self.lists[each.dataset]) for each in self.scored if each.dataset in self.lists
        ]
        return pd.concat(listed, ignore_index=True) if listed else pd.DataFrame(columns=folds.COLUMNS)

    @cached_property
    def discard(self) -> pd.DataFrame:
        curves = pd.concat([each.error_versus_discard.assign(**_name_columns(each)) for each in self.scored])
        return curves[["model", "dataset", "discarded", "discarded_pairs", "fnmr"]]

    @cached_property
    def costs(self) -> pd.DataFrame:
        """Each model's size, time per ear and description, indexed by its name."""
        sets = [dataset[0].embedded for dataset in self.by_dataset]
        seconds = pd.DataFrame(each.seconds_per_ear for each in sets).reindex(
            columns=[model.name for model in self.models]
        )
        counts = [len(each.table) for each in sets]
        rows = {
            model.name: {
                "parameters": model.parameters,
                "file_bytes": model.file_bytes,
                "ms_per_ear": round(1000 * np.average(seconds[model.name], weights=counts), 2),
                "description": model.description,
            }
            for model in self.models
        }
        table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")
        return table.astype({"parameters": "Int64", "file_bytes": "Int64"})

    @cached_property
    def unread(self) -> pd.DataFrame:
        """The images that could not be read, and the embeddings that belong to no image."""
        sets = [dataset[0].embedded.ears for dataset in self.by_dataset]
        images = [(ears.name, ears.table.path[row], status) for ears in sets for row, status in ears.failures.items()]
        extra = [
            ("", path, f"extra embedding of {model.name}")
            for model in self.models
            if isinstance(model.embed, EmbeddingFile)
            for path in model.embed.extra
        ]
        return pd.DataFrame(images + extra, columns=["dataset", "path", "status"])


def _name_columns(scored: Scored) -> dict[str, Any]:
    return {"model": scored.model.name, "dataset": scored.dataset}


def _metric_columns(protocol: str, result: Result) -> dict[str, Any]:
    return {"protocol": protocol} | dict.fromkeys(COLUMNS, np.nan) | result.metrics | {"note": result.note}
