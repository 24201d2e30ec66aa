"""Estimate what share of a run's kept ears are correct, from a random sample that a reviewer judges.

An ordinary review shows the most doubtful ears, so it says nothing about the rest. An audit draws its sample at random,
stores it in `audit.json`, and reports the share with a confidence interval. It lapses when the rules or the models
change.
"""

import hashlib
import json
import logging
from collections import Counter
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from pydantic import BaseModel, ValidationError

from curate.curation.seeded import seeded_hashes
from curate.errors import InputError
from curate.files.text import counted
from curate.runs.reasons import REASONS_A_REVIEWER_CANNOT_LIFT
from curate.runs.record import DecidedRecord
from curate.runs.run import EARS, Run
from curate.runs.settings import SELECTION_FIELDS

log = logging.getLogger(__name__)

FILE = "audit.json"


Finding = Literal["right", "rejected", "wrong side"]


class Audit(BaseModel):
    """The content of `audit.json`: the sample, and what the reviewer has found so far."""

    basis: str  # a digest of the rules, the models and the number of ears that they judged
    population: int  # kept ears at the draw
    lot: int  # the seed of the draw, from `_seed_of_draw`; audit.json stores it under this name
    sides: dict[str, str] = {}  # of the sample's ears as they were then, by ear_id, in the order of the draw
    findings: dict[str, Finding] = {}  # by ear_id

    def finding(self, ear_id: str, is_rejected: bool, side: str) -> Finding:
        """Return what a reviewer's decision on an ear of the sample means for the audit."""
        if is_rejected:
            return "rejected"
        return "right" if side == self.sides[ear_id] else "wrong side"

    def write(self, run: Run) -> None:
        run.write(FILE, self.model_dump_json(indent=1).encode())


class AuditResult(NamedTuple):
    """The counts of an audit, in ears."""

    sampled: int
    population: int
    judged: int
    rejected: int
    wrong_side: int

    @property
    def right(self) -> int:
        return self.judged - self.rejected - self.wrong_side

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% confidence interval of the share that is correct (Wilson 1927)."""
        from scipy.stats import binomtest  # only here, since it takes half a second to import

        low, high = binomtest(self.right, self.judged).proportion_ci(method="wilson")
        return low, high

    def __str__(self) -> str:
        """Return the result in words. An unfinished audit gives no share: the ears left may be the hard ones."""
        sample = f"a random sample of {self.sampled:,} of the {counted(self.population, 'kept ear')}"
        if self.judged < self.sampled:
            return f"An audit of {sample} is unfinished: {counted(self.judged, 'has', 'have')} been judged."
        low, high = self.interval
        return (
            f"In an audit of {sample}, a reviewer found {self.right:,} correct: {self.right / self.judged:.1%} "
            f"(95% Wilson interval {low:.1%} to {high:.1%}). "
            f"{counted(self.rejected, 'was', 'were')} rejected, and {self.wrong_side:,} had the wrong side. "
            "The figure is for all the kept ears, before those corrections."
        )


class LapsedAudit(NamedTuple):
    """An audit that was made before the run's photos, rules or models changed."""

    judged: int

    def __str__(self) -> str:
        return (
            f"A reviewer judged {counted(self.judged, 'ear')} in an audit, but the photos, rules or models have "
            "changed since then. Its result does not describe these ears, and is left out."
        )


def _stored(run: Run) -> Audit | None:
    """Return the content of the run's audit file; None if it has none."""
    if not run.exists(FILE):
        return None
    try:
        return Audit.model_validate_json(run.read(FILE))
    except ValidationError as error:
        raise InputError(f"{run}/{FILE} is damaged; restore it, or delete it to audit anew") from error


def draw(run: Run, size: int) -> Audit:
    """Draw a sample of `size` kept ears, store it, and return the audit.

    A standing audit is continued, and grows if `size` is larger. It never shrinks, since that could hide bad findings.
    """
    record, ears = run.decided(), run.frame(EARS, ["ear_id", "side", "kept"])
    kept, audit = ears[ears.kept], _stored(run)
    if kept.empty:
        raise InputError(f"{run} has no kept ear to audit")
    if audit and audit.basis != _basis_digest(record):
        log.info("The photos, rules or models have changed since the last audit, so this one begins anew.")
        audit = None
    if audit and size > len(audit.sides):
        as_drawn = ears.ear_id[ears.kept | ears.ear_id.isin(list(audit.sides))]
        if _seed_of_draw(as_drawn, record) != audit.lot:
            log.info("Other ears have been kept or dropped since the last audit, so this one begins anew.")
            audit = None
    audit = audit or Audit(basis=_basis_digest(record), population=len(kept), lot=_seed_of_draw(kept.ear_id, record))
    others = kept[~kept.ear_id.isin(list(audit.sides))]
    random_order = np.argsort(seeded_hashes(others.ear_id, audit.lot))
    added = others.iloc[random_order[: max(0, size - len(audit.sides))]]
    audit.sides |= dict(zip(added.ear_id, added.side, strict=True))
    audit.write(run)
    return audit


def outcome(run: Run) -> AuditResult | LapsedAudit | None:
    """Return the counts of the run's audit, or the fact that it has lapsed; None if there is none.

    Ears that left the release before they were judged, such as by an exclusion, leave the sample.
    """
    audit = _stored(run)
    if audit is None:
        return None
    if audit.basis != _basis_digest(run.decided()):
        return LapsedAudit(len(audit.findings)) if audit.findings else None
    ears = run.frame(EARS, ["ear_id", "reason"])
    can_be_judged = ears.ear_id.isin(list(audit.sides)) & ~ears.reason.isin(REASONS_A_REVIEWER_CANNOT_LIFT)
    sample = set(ears.ear_id[can_be_judged]) | audit.findings.keys()
    if not sample:
        return None
    found = Counter(audit.findings.values())
    return AuditResult(len(sample), audit.population, found.total(), found["rejected"], found["wrong side"])


def _seed_of_draw(ear_ids: pd.Series, record: DecidedRecord) -> int:
    """Return a seed that depends on the kept ears and on the run's seed.

    It changes with the ears, so that a later draw does not favour those that passed an earlier audit.
    """
    return int(pd.util.hash_pandas_object(ear_ids, index=False).sum() % 2**32) + record.rules.seed


def _basis_digest(record: DecidedRecord) -> str:
    """Return a digest of what decides which ears are kept: the rules, the models and the number of ears."""
    basis = [record.rules.model_dump(exclude=SELECTION_FIELDS), record.weights, record.funnel["ears"]]
    return hashlib.sha256(json.dumps(basis, sort_keys=True).encode()).hexdigest()[:16]
