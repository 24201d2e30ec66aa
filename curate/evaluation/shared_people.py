"""Look for one set's people in another, as a build looks for one person under two names."""

import logging
import math
import shlex
from dataclasses import dataclass

import pandas as pd

from curate.cleaning.identity import scoring_a_run
from curate.cleaning.identity.ear_scores import Templates
from curate.cleaning.identity.lookalikes import lookalikes_between
from curate.cleaning.opening import open_run
from curate.curation import vectors
from curate.ear_sets.checks import open_checked
from curate.ear_sets.ear_set import EarSet
from curate.errors import InputError
from curate.evaluation import subject_templates
from curate.evaluation.settings import OverlapSettings
from curate.files import outputs
from curate.files.location import Location
from curate.files.spreadsheet import FOR_EXCEL, ColumnNames, as_csv
from curate.files.text import counted
from curate.inference.models import Runtime, load_side_classifier, runtime_for
from curate.inference.quality import shipped_digest
from curate.reports import pages, subject_pairs
from curate.reports.subject_pairs import Portrait, ShownPair, UprightEar
from curate.reports.tiles import as_tile
from curate.runs import embeddings
from curate.runs.embeddings import Embeddings
from curate.runs.run import EARS, IMAGES, Run

log = logging.getLogger(__name__)

MATCHES = "matches.csv"
TO_EXCLUDE = "exclude.csv"
REPORT = "report.html"
_MAX_MATCHES_SHOWN = 200
# A search for people to leave out aims at recall: it may take up to this share of the strangers with them.
_MAX_STRANGERS_LEFT_OUT = 0.3


@dataclass(frozen=True)
class _Benchmark:
    ears: EarSet
    embeddings: Embeddings
    templates: Templates


def people_who_may_be_in(training_set: EarSet, other_set: EarSet) -> set[str]:
    """Return the values of the training set's `person` for everyone who may be in the other set, by label or by ears.

    Record `provenance.fingerprint(other_set)` with a model that leaves them out.
    """
    own, others = (
        subject_templates.templates(ears, subject_templates.embedded(ears), label)
        for ears, label in ((training_set, "person"), (other_set, "subject"))
    )
    min_score = math.log10(len(others.subjects) / _MAX_STRANGERS_LEFT_OUT)
    table = training_set.table
    has_their_label = table.identity.isin(other_set.table.identity) | table.person.isin(other_set.table.person)
    return {pair.subject for pair in lookalikes_between(own, others, min_score)} | set(table.person[has_their_label])


def find_shared_people(settings: OverlapSettings) -> pd.DataFrame:
    """Write the findings to `settings.out`, and return `matches.csv` as a table, the likeliest first."""
    if outputs.claim(settings.out, outputs.OVERLAP):  # its exclude.csv is there to be edited
        raise InputError(f"{settings.out} holds earlier findings; choose another --out")
    run = open_run(settings.run)
    if run.record().embedder != shipped_digest():
        raise InputError(f"{run} lacks today's embeddings; build it again, which takes them from its crops")
    columns = ColumnNames(settings.column)
    sets = open_checked(settings.dataset, "all", columns)
    columns.check_all_were_found()
    if len({ears.name for ears in sets}) < len(sets):
        raise InputError("two datasets have one name; give each its own NAME=PATH")
    runtime = runtime_for("cuda" if settings.device == "cuda" else "cpu")
    benchmarks = {ears.name: _benchmark(ears, runtime) for ears in sets}
    photos = run.frame(IMAGES, ["folder", "copy_group", "excluded", "gender"])
    found = run.frame(EARS, ["photo", "ratio", "ear_nonear"])
    own = scoring_a_run.score_identities(found, photos, embeddings.read(run)).templates
    log.info(
        f"{run}: enough ears to compare for {len(own.subjects):,} of {counted(photos.folder.nunique(), 'subject')}"
    )
    matches = pd.DataFrame(
        [
            (pair.subject, name, pair.other, pair.score)
            for name, benchmark in benchmarks.items()
            for pair in lookalikes_between(own, benchmark.templates)
        ],
        columns=["subject", "dataset", "other", "score"],
    ).sort_values("score", ascending=False, kind="stable", ignore_index=True)
    _write(Location(settings.out), matches, _page(run, benchmarks, matches))
    return matches


def summary(matches: pd.DataFrame, settings: OverlapSettings) -> str:
    """Return what `curate overlap` prints when it is done."""
    if matches.empty:
        return "No subject of the run seems to be in these datasets. With few or poor ears, one may be missed."
    run, to_exclude = shlex.quote(settings.run), shlex.quote(str(settings.out / TO_EXCLUDE))
    return (
        f"{counted(matches.subject.nunique(), 'subject')} of the run may be in these datasets.\n"
        f"Look at {settings.out / REPORT}, and delete the wrong lines of {TO_EXCLUDE}.\n"
        f"Next: curate build --out {run} --filter-only --exclude {to_exclude}"
    )


def _benchmark(ears: EarSet, runtime: Runtime) -> _Benchmark:
    found = subject_templates.embedded(ears, runtime)
    templates = subject_templates.templates(ears, found)
    unread = f"; {counted(len(ears.failures), 'image')} cannot be read" if ears.failures else ""
    log.info(f"{ears.name}: {counted(len(templates.subjects), 'subject')} to compare{unread}")
    return _Benchmark(ears, found, templates)


def _page(run: Run, benchmarks: dict[str, _Benchmark], matches: pd.DataFrame) -> str:
    """Return the HTML report, which shows both subjects of each match."""
    shown = matches[:_MAX_MATCHES_SHOWN]
    ears = subject_pairs.unrejected(run.frame(EARS, ["folder", "quality", "identity_score", "kept", "reason"]))
    own = subject_pairs.portraits(run, shown.subject.tolist(), ears)
    pairs = [
        ShownPair(
            own[match.subject],
            _portrait(benchmarks[match.dataset], match.other),
            f"{match.score:.1f}",
            {
                "Same": f"keep the line, and {match.subject} is erased from the run",
                "Different": "delete it, and nothing changes",
            },
        )
        for match in shown.itertuples()
    ]
    return pages.render("overlap.html", pairs=pairs, total=len(matches), scale=subject_pairs.SCALE)


def _portrait(benchmark: _Benchmark, subject: str) -> Portrait:
    """Return a benchmark's subject with their best ears. A benchmark has no photos."""
    table = benchmark.ears.table.assign(quality=benchmark.embeddings.quality)
    best = table[table.subject == subject].dropna(subset="quality").nlargest(subject_pairs.CANDIDATE_EARS, "quality")
    ears: dict[int, UprightEar] = {}
    for batch in benchmark.ears.subset(best.index.tolist()).batches():
        labelled = best.side[batch.rows]
        sides = labelled.where(labelled.notna(), load_side_classifier()(batch.crops)[0])
        unit = vectors.unit(benchmark.embeddings.packed[table.index.get_indexer(batch.rows)])
        tiles = map(as_tile, subject_templates.upright_crops(batch))
        ears |= dict(zip(batch.rows, map(UprightEar, tiles, sides, unit), strict=True))
    stated = best[["gender", "ethnicity"]].iloc[0].dropna().to_dict()
    facts = ", ".join([f"of {benchmark.ears.name}", *subject_pairs.described(stated)])
    return Portrait(subject, facts, [], [ears[row] for row in best.index])


def _write(out: Location, matches: pd.DataFrame, page: str) -> None:
    out.fs.makedirs(out.path, exist_ok=True)
    notes = [f"may be {match.other} of {match.dataset}, score {match.score}" for match in matches.itertuples()]
    out.write(REPORT, page.encode())
    out.write(TO_EXCLUDE, as_csv(matches[["subject"]].assign(note=notes), encoding=FOR_EXCEL))
    out.write(MATCHES, as_csv(matches, encoding=FOR_EXCEL))
