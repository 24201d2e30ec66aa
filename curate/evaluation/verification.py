"""Embed benchmarks with a model, score them, and write the results."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from rich.console import Console
from rich.progress import Progress

from curate.command import shows_progress_bars
from curate.curation.duplicates import as_words, perceptual_hash, thumbnail
from curate.ear_sets.ear_set import EarSet
from curate.ear_sets.resolving import open_set
from curate.errors import CurateError, InputError
from curate.evaluation.ear_model import EarModel
from curate.evaluation.pairs import Scores, check_size, score_pairs
from curate.evaluation.provenance import Provenance
from curate.evaluation.scored import FIGURES, Scored
from curate.evaluation.settings import VerifySettings
from curate.files import outputs
from curate.files.location import Location
from curate.files.spreadsheet import guard
from curate.inference.models import load_side_classifier

_COUNTS = [
    "genuine",
    "impostor",
    *FIGURES,
    "probes",
    *(f"{name}_{end}" for name in FIGURES for end in ("low", "high")),
]


def verify(settings: VerifySettings) -> pd.DataFrame:
    """Write the results to `settings.out`, and return `results.csv` as a table."""
    out = settings.out_folder
    outputs.claim(out, outputs.VERIFICATION)
    sets = [open_set(spec, split="test", final=settings.final) for spec in settings.dataset]
    names = [ears.name.lower() for ears in sets]
    for ears in sets:
        check_size(pd.factorize(ears.table.subject)[0])
        if names.count(ears.name.lower()) > 1:
            raise InputError(f"two datasets are named {ears.name}; give each its own NAME=PATH")
    model = EarModel(settings.model, settings.device, settings.align, settings.feature_layer)
    trained_on = Provenance.read(model.folder.path)
    scored = [_score(ears, model, trained_on, settings) for ears in sets]
    results = pd.DataFrame(
        [
            {"dataset": each.ears.name, "protocol": protocol} | dict.fromkeys(_COUNTS) | result.figures | each.facts
            for each in scored
            for protocol, result in each.scores.results.items()
        ]
    )
    _write(out, scored, results, settings.report)
    return results


def _score(ears: EarSet, model: EarModel, trained_on: Provenance, settings: VerifySettings) -> Scored:
    classifier = load_side_classifier(settings.side)
    unknown = ears.table.side.isna() | settings.classify_sides
    rows, parts, sides, hashes = [], [], [], []
    console = Console(stderr=True)
    with Progress(
        console=console, transient=True, disable=not (console.is_terminal and shows_progress_bars())
    ) as progress:
        task = progress.add_task(ears.name, total=len(ears.table))
        for batch in ears.batches():
            parts.append(model.embed(batch.crops, batch.alignments if ears.aligner == model.aligner_digest else ()))
            given, to_classify = ears.table.side[batch.rows], unknown[batch.rows]
            sides += (given.where(~to_classify, classifier(batch.crops)[0]) if to_classify.any() else given).tolist()
            hashes += [perceptual_hash(thumbnail(crop)) for crop in batch.crops]
            rows += batch.rows
            progress.advance(task, len(batch.rows))
    table = ears.table.loc[rows].assign(side=sides)
    if table.subject.nunique() < 2:
        raise InputError(
            f"{ears.name} needs readable images of two subjects at least; it has {table.subject.nunique()}"
        )
    embeddings = np.concatenate(parts)
    if not np.isfinite(embeddings).all():
        raise CurateError(f"the model gives NaN embeddings on {ears.name}; try --device cpu, or train it again")
    shared = trained_on.shared_with(ears.origins, table, as_words(pd.Series(hashes)))
    listed = table.role.notna().any()

    def score(chosen: np.ndarray) -> Scores:
        part = table[chosen]
        probes = (part.role == "probe").to_numpy() if listed else None
        return score_pairs(
            embeddings[chosen],
            pd.factorize(part.subject, sort=True)[0],
            (part.side == "left").to_numpy(),
            probes,
        )

    facts = {
        "images": len(table),
        "subjects": table.subject.nunique(),
        "unread": len(ears.failures),
        "sides": "classifier" if unknown.all() else "labels and classifier" if unknown.any() else "labels",
        "aligned": model.aligned,
        "identification": "gallery and probe lists" if listed else "all against all",
        "cross_dataset": not shared,
        "shared_with_training": "; ".join(shared),
    }
    groups = [
        {
            "dataset": ears.name,
            "attribute": attribute,
            "group": group,
            "subjects": members.subject.nunique(),
            "protocol": protocol,
        }
        | result.figures
        for attribute in ("gender", "ethnicity")
        for group, members in table.groupby(attribute)
        for protocol, result in score((table[attribute] == group).to_numpy()).results.items()
    ]
    return Scored(ears, table, embeddings, score(np.ones(len(table), bool)), facts, groups)


def _write(out: Path, scored: list[Scored], results: pd.DataFrame, report: bool) -> None:
    (out / "embeddings").mkdir(parents=True, exist_ok=True)
    for stale in (*(out / "embeddings").glob("*.parquet"), out / "results.csv", out / "report.html"):
        stale.unlink(missing_ok=True)
    for each in scored:
        columns = {name: pa.array(each.table[name], pa.string()) for name in ("path", "subject", "side")}
        vectors = pa.FixedSizeListArray.from_arrays(each.embeddings.ravel(), each.embeddings.shape[1])
        pq.write_table(pa.table(columns | {"embedding": vectors}), out / "embeddings" / f"{each.ears.name}.parquet")
    groups = pd.DataFrame(
        [row for each in scored for row in each.groups],
        columns=["dataset", "attribute", "group", "subjects", "protocol", *_COUNTS],
    )
    groups.assign(group=guard(groups.group)).to_csv(out / "groups.csv", index=False)
    unread = pd.DataFrame(
        [
            (each.ears.name, each.ears.table.path[row], status)
            for each in scored
            for row, status in each.ears.failures.items()
        ],
        columns=["dataset", "path", "status"],
    )
    unread.to_csv(out / "unread.csv", index=False)
    if report:
        from curate.evaluation.report import write_report

        write_report(out / "report.html", scored, groups, unread)
    Location(out).write("results.csv", results.to_csv(index=False).encode())


def summary(results: pd.DataFrame) -> str:
    shown = results[["dataset", "protocol", "genuine", "impostor", *FIGURES]].astype(dict.fromkeys(FIGURES, float))
    lines = [shown.to_string(index=False, float_format="{:.4f}".format, na_rep="-"), ""]
    for row in results.drop_duplicates("dataset").itertuples():
        verdict = (
            "cross-dataset"
            if row.cross_dataset
            else f"NOT cross-dataset: training and test share {row.shared_with_training}"
        )
        unread = f"; {row.unread} missing or unreadable, named in unread.csv" if row.unread else ""
        lines.append(f"{row.dataset}: {verdict}. {row.images} images{unread}. Identification: {row.identification}.")
    return "\n".join(lines)
