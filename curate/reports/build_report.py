"""Write a run's `report.html`, which shows what the build found, dropped and kept."""

import base64
import hashlib
import re
from collections.abc import Callable
from typing import NamedTuple

import pandas as pd

from curate.reports import pages, pictures, subject_pairs
from curate.reports.ear_sheets import dropped_sheets, kept_sheets
from curate.reports.histograms import charts
from curate.reports.subject_table import subject_table
from curate.runs.reasons import REASONS
from curate.runs.record import DecidedRecord, GenderYield
from curate.runs.run import REPORT, Run

_MAX_SUBJECT_PAIRS = 30
_SECRETS_OF_A_URL = re.compile(r"(?<=://)[^/]*@|(?<=[^/])\?.*")


class TriedValue(NamedTuple):
    """One value of a rule, with the change in kept ears that it would give."""

    value: float | bool
    gain: int  # in kept ears; negative for a loss


class WhatIf(NamedTuple):
    """What other values of the rules would give."""

    trials: dict[str, list[TriedValue]]  # by rule, with its present value among them
    is_exact: bool  # False if it is estimated from a sample of the subjects


class CleaningResults(NamedTuple):
    """What the cleaning has found, beyond the run's tables and record."""

    selection: list[str]  # a sentence for each split of the final release
    warnings: list[str]
    what_if: WhatIf | None
    yields: dict[str, dict[str, GenderYield]]  # by attribute and value
    causes: pd.Series  # why each photo has no kept ear, in words
    subject_pairs: pd.DataFrame  # the lines of `same_person.csv`
    min_identity_score: float | None  # None if that rule is off
    held_back_by_answer: Callable[[int], dict[str, list[str]]]  # for one of the lines of `subject_pairs`


def write_report(
    run: Run, record: DecidedRecord, ears: pd.DataFrame, photos: pd.DataFrame, findings: CleaningResults
) -> None:
    pairs = findings.subject_pairs
    sheets = kept_sheets(ears) + dropped_sheets(ears, photos, record.rules)
    tiles = [tile for sheet in sheets for tile in sheet.tiles]
    undecided = pairs[pairs.decision == ""][:_MAX_SUBJECT_PAIRS]
    portraits = subject_pairs.portraits(
        run,
        [*undecided.subject, *undecided.other],
        subject_pairs.unrejected(ears[["folder", "quality", "identity_score", "kept", "reason"]]),
    )
    shown_pairs = [
        subject_pairs.ShownPair(
            portraits[line.subject],
            portraits[line.other],
            line.score,
            subject_pairs.outcomes(findings.held_back_by_answer(line.Index)),
        )
        for line in undecided.itertuples()
    ]
    shown = [row for tile in tiles for row in (tile.row, *tile.others)]
    subjects = subject_table(ears, photos, findings.causes)

    script = pages.source_of("sorting.js")
    page = pages.render(
        "build.html",
        record=record,
        funnel=record.funnel,
        root=_SECRETS_OF_A_URL.sub("", record.root) if record.root and "://" in record.root else record.root,
        reasons=REASONS,
        selection=findings.selection,
        warnings=findings.warnings,
        what_if=findings.what_if,
        yields=findings.yields,
        charts=charts(ears, subjects.kept, record.rules, findings.min_identity_score),
        subjects=subjects,
        sheets=sheets,
        pairs=shown_pairs,
        scale=subject_pairs.SCALE,
        crops=pictures.crops(run, shown),
        photos=pictures.thumbnails(run, (photo for tile in tiles for photo in tile.photos)),
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    run.write(REPORT, page.encode())
