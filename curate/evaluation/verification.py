"""Embed benchmarks with one or more models, score them, and write the results."""

import logging
from dataclasses import replace
from pathlib import Path

import pandas as pd

from curate.ear_sets.checks import check_are_ears, name_unused_tables
from curate.ear_sets.ear_set import EarSet
from curate.ear_sets.pair_lists import read_pairs
from curate.ear_sets.resolving import name_and_place, open_set
from curate.errors import InputError
from curate.evaluation import unseen
from curate.evaluation.embedded import EmbeddedSet, Embedding
from curate.evaluation.folds import GIVEN_PAIRS, Lists
from curate.evaluation.models.embedding_file import EmbeddingFile, paths_below
from curate.evaluation.models.loading import Model, load_models
from curate.evaluation.released_ears import lists_of, open_release
from curate.evaluation.results import Results
from curate.evaluation.results_folder import write_results
from curate.evaluation.scored import Scored
from curate.evaluation.scoring.pairs import check_size
from curate.evaluation.settings import VerifySettings
from curate.files import outputs
from curate.files.location import printable
from curate.files.spreadsheet import ColumnNames
from curate.progress import with_progress
from curate.releases.release_folder import ReleaseFolder, is_release

log = logging.getLogger(__name__)

MAX_SCORE_MATRIX_EARS = 30_000  # whose scores take 8 GB as text


def verify(settings: VerifySettings) -> pd.DataFrame:
    """Write the results to `settings.out`, and return `results.csv` as a table."""
    return verify_in_full(settings).whole


def verify_in_full(settings: VerifySettings) -> Results:
    """Write the results to `settings.out`, and return all of them."""
    outputs.claim(settings.out_folder, outputs.VERIFICATION)
    sets, lists = _open_all(settings)
    models = load_models(settings.model, settings, settings.out_folder)
    files = [model.embed for model in models if isinstance(model.embed, EmbeddingFile)]
    if len(files) < len(models):
        for ears in sets:
            check_are_ears(ears)
    if settings.split == "unseen":
        sets = [unseen.without_known_labels(ears, models) for ears in sets]
    _check(sets, settings)
    for file in files:
        file.match(sets)
    embedding = Embedding(models, settings)
    results = Results(
        by_dataset=[_scored(embedding(ears), models, settings) for ears in sets],
        places={
            ears.name: printable(name_and_place(spec)[1]) for ears, spec in zip(sets, settings.dataset, strict=True)
        },
        lists=lists,
        protocol=settings.protocol,
    )
    write_results(results, settings)
    return results


def _scored(embedded: EmbeddedSet, models: list[Model], settings: VerifySettings) -> list[Scored]:
    if settings.split == "unseen":
        embedded = unseen.without_known_crops(embedded, models)
    shown = with_progress(models, f"scoring {embedded.ears.name}", len(models), "model")
    return [Scored.of(model, embedded) for model in shown]


def _open_all(settings: VerifySettings) -> tuple[list[EarSet], dict[str, Lists]]:
    """Return the datasets' ears, and by dataset the lists of pairs that a release or `--pairs` gives."""
    columns = ColumnNames(settings.column)
    opened = [_open(spec, settings, columns) for spec in settings.dataset]
    sets, lists = [ears for ears, _ in opened], {ears.name: own for ears, own in opened if own}
    pair_files = _pair_files(settings, [ears.name for ears in sets])
    for ears in sets:
        if path := pair_files.get(ears.name):
            given = read_pairs(path, ears.table.assign(path=paths_below(ears)), columns)
            own = lists.get(ears.name, Lists({}))
            lists[ears.name] = replace(own, pairs=own.pairs | {GIVEN_PAIRS: given})
            ears.unused_tables = [name for name in ears.unused_tables if f"{ears.folder}/{name}" != str(path.resolve())]
        name_unused_tables(ears)
    columns.check_all_were_found()
    return sets, lists


def _open(spec: str, settings: VerifySettings, columns: ColumnNames) -> tuple[EarSet, Lists | None]:
    """Return a dataset's ears, and its protocol's lists if it is a release."""
    name, where = name_and_place(spec)
    if "://" in where or not is_release(Path(where).expanduser()):
        ears = open_set(spec, "all" if settings.split == "unseen" else "test", settings.final, columns=columns)
        if ears.run and settings.split == "test":
            log.info(f"{ears.name}: the test split; --split unseen takes all subjects whom the models never learned")
        return ears, None
    if settings.split == "unseen":
        raise InputError(
            f"{where} is a release; for --split unseen, give its run, or rebuild one as its README.md says"
        )
    release = ReleaseFolder.open(Path(where))
    ears = open_release(name or "release", release, settings.root, settings.final)
    return ears, lists_of(release, ears)


def _pair_files(settings: VerifySettings, datasets: list[str]) -> dict[str, Path]:
    """Return the files of `--pairs` by the name of their dataset."""
    files = {}
    for name, path in map(name_and_place, settings.pairs):
        name = name or (datasets[0] if len(datasets) == 1 else "")
        if name not in datasets or name in files:
            raise InputError(f"write --pairs NAME={path}, with one file at most for each of {', '.join(datasets)}")
        files[name] = Path(path).expanduser()
    return files


def _check(sets: list[EarSet], settings: VerifySettings) -> None:
    """Refuse datasets that are too large or that share a name."""
    names = [ears.name.lower() for ears in sets]
    for ears in sets:
        check_size(pd.factorize(ears.table.subject)[0])
        if names.count(ears.name.lower()) > 1:
            raise InputError(f"two datasets are named {ears.name}; give each its own NAME=PATH")
        if settings.scores and len(ears.table) > MAX_SCORE_MATRIX_EARS:
            raise InputError(f"--scores is for sets of {MAX_SCORE_MATRIX_EARS:,} ears at most; use the embeddings")
