"""One model's metrics on one set: as a whole, by group, and as poor ears are discarded.

A metric that would rest on too little data is withheld.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from curate.cleaning.duplicates.hash_search import as_words
from curate.evaluation import provenance
from curate.evaluation.embedded import EmbeddedSet
from curate.evaluation.models.loading import Model
from curate.evaluation.scoring import bootstrap
from curate.evaluation.scoring.metrics import FMRS, METRICS, THRESHOLDS
from curate.evaluation.scoring.pairs import Scores, score_pairs
from curate.evaluation.scoring.result import Result
from curate.evaluation.scoring.searches import FNIR, FNIR_THRESHOLD, FPIR, RANK_METRICS, with_ranks
from curate.evaluation.settings import UNKNOWN
from curate.inference.quality import QUALITY_BANDS, YAW_BANDS

ALL_METRICS = (*METRICS, *RANK_METRICS)
ALL_THRESHOLDS = THRESHOLDS | {FNIR: FNIR_THRESHOLD}  # by their metric
COLUMNS = [
    "genuine",
    "impostor",
    *ALL_METRICS,
    "probes",
    "stranger_searches",
    *ALL_THRESHOLDS.values(),
    *(f"{name}_{end}" for name in ALL_METRICS for end in ("low", "high")),
]
MIN_PAIRS = 5  # genuine ones, and impostor ones
MIN_PROBES = 5
MIN_SUBJECTS_FOR_INTERVAL = 5  # each with a genuine pair, or a probe
MIN_SUBJECTS_PER_GROUP = 3
TOO_FEW_SUBJECTS = "too few subjects for an interval"
DISCARDED_SHARES = np.arange(11) / 20  # 0% to 50%


class _Membership(NamedTuple):
    attribute: str
    value: str
    members: np.ndarray  # whether each ear is in the group


@dataclass(frozen=True)
class Group:
    """The results of the ears that have one gender, one ethnicity or one band of quality or yaw."""

    attribute: str
    value: str
    subjects: int
    results: dict[str, Result]  # by protocol


@dataclass(frozen=True)
class Scored:
    """One model's results on one set."""

    model: Model
    embedded: EmbeddedSet
    scores: Scores
    groups: list[Group]
    shared: list[str]  # what the set has in common with the model's training data

    @classmethod
    def of(cls, model: Model, embedded: EmbeddedSet) -> Self:
        table, embeddings = embedded.table, embedded.embeddings[model.name]
        whole = score(table, embeddings)
        groups = [
            _group(attribute, value, table[members], embeddings[members], whole, members)
            for attribute, value, members in _groups(table)
        ]
        shared = []
        if model.trained_on:
            shared = model.trained_on.shared_with(embedded.ears.origins, table, as_words(table["hash"]))
        results = {protocol: reportable(result) for protocol, result in whole.results.items()}
        return cls(model, embedded, replace(whole, results=results), groups, shared)

    @property
    def dataset(self) -> str:
        return self.embedded.ears.name

    @property
    def embeddings(self) -> np.ndarray:
        return self.embedded.embeddings[self.model.name]

    @cached_property
    def overlap(self) -> provenance.Overlap:
        return provenance.overlap(self.model.trained_on, self.model.searches, self.embedded.ears, self.shared)

    @property
    def facts(self) -> dict[str, Any]:
        """The columns of `results.csv` that describe the set and the model's relation to it."""
        table, is_known = self.embedded.table, self.overlap.is_cross_dataset is not None
        return {
            "images": len(table),
            "subjects": table.subject.nunique(),
            "unread": len(self.embedded.ears.failures),
            "sides": self.embedded.sides_from,
            "aligned": bool(self.model.aligner) if callable(self.model.embed) else UNKNOWN,
            "identification": "gallery and probe lists" if table.role.notna().any() else "all against all",
            "cross_dataset": self.overlap.is_cross_dataset if is_known else UNKNOWN,
            "shared_with_training": "; ".join(self.shared) if is_known else UNKNOWN,
        }

    @cached_property
    def error_versus_discard(self) -> pd.DataFrame:
        """The same-side FNMR at the threshold of FMR 1%, as the ears of lowest quality are discarded.

        `discarded` is the share of the ears, and `discarded_pairs` that of the genuine pairs.
        """
        pairs, quality, rows = self.scores.same_side_pairs, self.embedded.table.quality, []
        if pairs and quality.notna().all() and "fnmr_at_fmr_1" in self.scores.results["same_side"].metrics:
            for share in DISCARDED_SHARES:
                is_missed = pairs.after_discarding(quality.to_numpy(), share)
                if len(is_missed) >= MIN_PAIRS:
                    rows.append((share, 1 - len(is_missed) / len(pairs.is_missed), is_missed.mean()))
        return pd.DataFrame(rows, columns=["discarded", "discarded_pairs", "fnmr"], dtype=float)


def score(table: pd.DataFrame, embeddings: np.ndarray) -> Scores:
    """Score every pair of the ears in `table`, which has `subject`, `side`, `photo`, `session` and `role`."""
    probes = (table.role == "probe").to_numpy() if table.role.notna().any() else None
    subjects = pd.factorize(table.subject, sort=True)[0]
    sessions = pd.factorize(table.session)[0]
    sessions = np.where(sessions < 0, len(table) + pd.factorize(table.photo)[0], sessions)  # a photo is one by itself
    return score_pairs(embeddings, subjects, (table.side == "left").to_numpy(), probes, sessions=sessions)


def reportable(result: Result, has_enough_subjects: bool = True) -> Result:
    """Return the result with its intervals, and without the metrics that rest on too little. Its `note` says why."""
    withheld = _too_few(result) if has_enough_subjects else dict.fromkeys(ALL_METRICS, "too few subjects")
    left_out = {*withheld, *(threshold for name, threshold in ALL_THRESHOLDS.items() if name in withheld)}
    metrics = {name: value for name, value in result.metrics.items() if name not in left_out}
    notes = list(withheld.values())
    for name in (name for name in ALL_METRICS if name not in withheld):
        if interval := _interval(result, name):
            metrics |= {f"{name}_low": interval.low, f"{name}_high": interval.high}
        else:
            notes.append(TOO_FEW_SUBJECTS)
    return replace(
        result,
        metrics=metrics,
        curve=None if "auc" in withheld else result.curve,
        cmc=None if "rank_1" in withheld else result.cmc,
        open_set=None if "rank_1" in withheld else result.open_set,
        note="; ".join(dict.fromkeys(notes)),
    )


def _too_few(result: Result) -> dict[str, str]:
    """Return the metrics that must be withheld, each with the reason."""
    withheld: dict[str, str] = {}
    if min(result.metrics["genuine"], result.metrics["impostor"]) < MIN_PAIRS:
        withheld |= dict.fromkeys(METRICS, "too few pairs")
    for name, fmr in FMRS.items():
        if result.metrics["impostor"] * fmr < 1:
            withheld.setdefault(name, f"too few impostor pairs for an FMR of {100 * fmr:g}%")
    if result.metrics["probes"] < MIN_PROBES or result.candidates < 2:
        withheld |= dict.fromkeys(RANK_METRICS, "too few probes or subjects to rank")
    elif result.candidates <= 5:
        withheld["rank_5"] = "too few subjects for rank-5"
    if result.metrics["stranger_searches"] * FPIR < 1:
        withheld.setdefault(FNIR, f"too few probes for an FPIR of {100 * FPIR:g}%")
    return withheld


def _interval(result: Result, name: str) -> bootstrap.Interval | None:
    subjects = result.probed_subjects if name in RANK_METRICS else result.subjects
    if subjects < MIN_SUBJECTS_FOR_INTERVAL:
        return None
    maximum = {"d_prime": None, "aucmc_trapezoid": 1 - 1 / max(1, result.gallery_subjects)}.get(name, 1)
    return bootstrap.of_metric(result.metrics[name], result.draws[name], subjects, maximum)


def _groups(table: pd.DataFrame) -> Iterator[_Membership]:
    """Yield the members of each gender, each ethnicity and each band of quality and of yaw."""
    for attribute in ("gender", "ethnicity"):
        for value in sorted(table[attribute].dropna().unique()):
            yield _Membership(attribute, value, (table[attribute] == value).to_numpy())
    if table.quality.isna().any():
        return
    for measure, edges in (("quality", QUALITY_BANDS), ("yaw", YAW_BANDS)):
        bands = np.digitize(table[measure], edges[1:-1])
        for band, (low, high) in enumerate(itertools.pairwise(edges)):
            if (bands == band).any():
                yield _Membership(measure, f"{low:g} to {high:g}", bands == band)


def _group(
    attribute: str, value: str, table: pd.DataFrame, embeddings: np.ndarray, whole: Scores, members: np.ndarray
) -> Group:
    """Return a group's results, from the pairs within the group.

    Its probes are ranked among all the subjects, so that no group has an easier gallery.
    """
    subjects, names = pd.factorize(table.subject, sort=True)
    results = {
        protocol: reportable(
            with_ranks(result, whole.ranks[protocol].of(members), subjects), len(names) >= MIN_SUBJECTS_PER_GROUP
        )
        for protocol, result in score(table, embeddings).results.items()
    }
    return Group(attribute, value, len(names), results)
