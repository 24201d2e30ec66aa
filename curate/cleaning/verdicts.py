"""Combine the rules into each ear's verdict: whether it is kept, why not, and how much it needs a review.

Every rule is applied to every ear. A reviewer's decision to keep an ear lifts most failures, and the first failure that
remains is the reason for dropping it.
"""

import numpy as np
import pandas as pd

from curate.cleaning.evidence import Evidence
from curate.cleaning.identity import ear_scores
from curate.cleaning.rules import RULES

DOUBTFUL_SIDE_SCORE = 0.9  # a side under this probability goes to review
BORDERLINE_EAR_SCORE = 0.15  # so does an ear whose score is within this of its threshold
_EAR_SCORE_WITHOUT_DOUBT = 0.2  # the distance from the threshold at which the score leaves no doubt
_DOUBT_OF_A_MARKED_EAR = 0.9
_MAX_ORDINARY_DOUBT = 0.99  # 1 is kept for the ears of the test split that may be someone else's
_RULES_ON_OTHER_MEASURES = ("size", "mask", "ratio", "quality", "yaw")  # they drop an ear whatever its score

Failures = dict[str, np.ndarray]  # by reason: whether each ear fails that rule


def drop_reasons(evidence: Evidence) -> pd.Categorical:
    """Return the reason for which each ear is dropped; null for an ear that is kept."""
    return _first_failures(_without_those_lifted(_failures(evidence), evidence))


def verdict_columns(evidence: Evidence) -> pd.DataFrame:
    """Return the columns of the ears table that follow from the rules and the reviewers' decisions.

    `failed` names every rule that an ear fails, with spaces between them, also those that a reviewer has lifted.
    """
    failures = _failures(evidence)
    standing_failures = _without_those_lifted(failures, evidence)
    reasons = _first_failures(standing_failures)
    is_kept = reasons.isna()
    is_identity_doubtful = _may_be_someone_elses(evidence) & is_kept & ~evidence.is_decided("keep")
    return pd.DataFrame(
        {
            "side": _corrected_sides(evidence),
            "kept": is_kept,
            "reason": reasons,
            "failed": _named(failures),
            "reviewed": evidence.is_decided(),
            "owner_doubtful": evidence.ownership.is_doubtful,
            "identity_doubtful": is_identity_doubtful,
            "doubt": _doubt(evidence, standing_failures, reasons, is_identity_doubtful).round(3),
        }
    )


def _failures(evidence: Evidence) -> Failures:
    applying = (rule for rule in RULES if rule.applies_to_a_rebuild or not evidence.is_rebuild)
    return {rule.reason: rule.fails(evidence) for rule in applying}


def _without_those_lifted(failures: Failures, evidence: Evidence) -> Failures:
    """Return the failures that stand after the reviewers' decisions to keep an ear."""
    is_kept_by_a_reviewer = evidence.is_decided("keep")
    yielding = {rule.reason for rule in RULES if rule.yields_to_a_reviewer}
    return {
        reason: fails & ~is_kept_by_a_reviewer if reason in yielding else fails for reason, fails in failures.items()
    }


def _first_failures(failures: Failures) -> pd.Categorical:
    """Return the reason of the first rule that each ear fails; null if it fails none."""
    first = np.select(list(failures.values()), range(len(failures)), default=-1)
    return pd.Categorical.from_codes(first, list(failures))


def _named(failures: Failures) -> pd.Categorical:
    """Return the names of the rules that each ear fails. The text of each combination is made only once."""
    table = pd.DataFrame(failures)
    combination_of_ear = table.groupby(list(failures), sort=False).ngroup()
    combinations = table[~combination_of_ear.duplicated()].to_numpy()
    return pd.Categorical.from_codes(combination_of_ear, [" ".join(table.columns[fails]) for fails in combinations])


def _may_be_someone_elses(evidence: Evidence) -> np.ndarray:
    """Return which ears fit their subject badly. A released ear's mark changes only on clear evidence."""
    ears, released = evidence.ears, evidence.released
    if evidence.is_rebuild:
        return released.was_doubtful
    if not evidence.rules.identity:
        return np.zeros(len(ears), bool)
    if_released = released.was_doubtful | ear_scores.is_stranger(ears)
    return np.where(released.passed_identity, if_released, ear_scores.is_doubtful(ears))


def _corrected_sides(evidence: Evidence) -> pd.Categorical:
    """Return each ear's side: a reviewer's if they gave one, else the model's."""
    is_left = (evidence.ears.model_side == "left").to_numpy().copy()
    corrections = evidence.decisions.side.dropna()
    is_left[corrections.index] = corrections == "left"
    return pd.Categorical.from_codes(is_left.astype(np.int8), ["right", "left"])


def _doubt(
    evidence: Evidence, failures: Failures, reasons: pd.Categorical, is_identity_doubtful: np.ndarray
) -> np.ndarray:
    """Return how much a person's look could change each ear's verdict, from 0 to 1. It orders the review."""
    ears = evidence.ears
    from_threshold = np.abs(ears.ear_nonear.to_numpy() - evidence.rules.min_ear_score)
    of_ear_score = 1 - from_threshold / _EAR_SCORE_WITHOUT_DOUBT
    for reason in failures.keys() & _RULES_ON_OTHER_MEASURES:
        of_ear_score[failures[reason]] /= 2
    of_side = np.where(reasons.isna(), 2 * (1 - ears.side_score.to_numpy()), 0)
    needs_a_keep_or_reject = (reasons == "conflict") | is_identity_doubtful
    of_marks = np.where(evidence.ownership.is_doubtful | needs_a_keep_or_reject, _DOUBT_OF_A_MARKED_EAR, 0)
    doubt = np.maximum.reduce([of_ear_score, of_side, of_marks]).clip(0, _MAX_ORDINARY_DOUBT)
    doubt[evidence.is_decided() & ~needs_a_keep_or_reject] = 0
    doubt[is_identity_doubtful & ~evidence.is_in_train_split] = 1
    return doubt
