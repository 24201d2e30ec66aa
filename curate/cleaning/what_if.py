"""Work out how many ears other thresholds would keep, for the build's report.

An ear often fails several rules, so lifting one rule brings back fewer ears than it dropped. The verdicts are therefore
made again for each value that is tried.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from curate.cleaning.evidence import Evidence
from curate.cleaning.verdicts import drop_reasons
from curate.curation.seeded import seeded_hashes
from curate.reports.build_report import TriedValue, WhatIf

_VALUES_TO_TRY: dict[str, tuple[float | bool, ...]] = {
    "min_ear_score": (0, 0.5, 0.95),
    "min_size": (0, 24),
    "min_mask": (0, 0.5),
    "min_ratio": (0,),
    "max_ratio": (2.5, 100),
    "min_quality": (0, 0.2, 0.4),
    "min_yaw": (0, 30, 60),
    "ownership": (False, True),
    "duplicates": (False, True),
}
_MAX_EARS = 60_000  # a larger run is estimated from subjects who have about this many


def try_thresholds(evidence: Evidence) -> WhatIf:
    """Return how many kept ears each other threshold would gain or lose, if one rule changes at a time."""
    total = len(evidence.ears)
    if total > _MAX_EARS:
        evidence = _of_some_subjects(evidence, _MAX_EARS / total)
    rules, kept_now = evidence.rules, drop_reasons(evidence).isna().sum()

    def gain(rule: str, value: float | bool) -> int:
        if value == getattr(rules, rule):
            return 0
        kept = drop_reasons(replace(evidence, rules=rules.model_copy(update={rule: value}))).isna().sum()
        return round((kept - kept_now) * total / max(len(evidence.ears), 1))

    trials = {
        rule: [TriedValue(value, gain(rule, value)) for value in sorted({*values, getattr(rules, rule)})]
        for rule, values in _VALUES_TO_TRY.items()
    }
    return WhatIf(trials, is_exact=len(evidence.ears) == total)


def _of_some_subjects(evidence: Evidence, share: float) -> Evidence:
    """Return the evidence on this share of the subjects, chosen by a seeded hash."""
    subject_of_photo, subjects = pd.factorize(evidence.photos.folder)
    drawn = np.argsort(seeded_hashes(subjects, 0))[: int(np.ceil(share * len(subjects)))]
    return evidence.within(np.flatnonzero(np.isin(subject_of_photo, drawn)))
