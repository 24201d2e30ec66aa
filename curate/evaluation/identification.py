"""Say which subject of a gallery each photo shows, or that it shows none of them."""

import itertools
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from curate.ear_sets.resolving import open_set
from curate.errors import InputError
from curate.evaluation.embedded import as_rows, of_unit_length
from curate.evaluation.models.embedding_file import EmbeddingFile, some_of
from curate.evaluation.models.loading import Model, load_models
from curate.evaluation.scoring.gallery import Gallery, PhotoEars, Threshold
from curate.evaluation.settings import IdentifySettings
from curate.evaluation.usable_ears import EarFinder
from curate.files.location import Location, printable
from curate.files.pixels import MAX_BYTES
from curate.files.spreadsheet import ColumnNames, as_csv
from curate.files.text import counted
from curate.inference.models import load_aligner
from curate.parallel import on_local_cores
from curate.progress import with_progress
from curate.runs.run import INFO
from curate.sources.labelled import photo_paths
from curate.sources.photos import Source

log = logging.getLogger(__name__)

COLUMNS = ["path", "subject", "candidate", "score", "threshold", "false_alarms", "ears", "note"]
RESEARCH_ONLY = "This is a research tool. It is not fit to identify anyone in a decision that affects them."
MIN_SUBJECTS = 3  # two subjects are one pair of strangers, which shows nothing of how strangers vary
_IMAGES_PER_TASK = 8

Reader = Callable[[], bytes]


class _Searched(NamedTuple):
    """What some images gave."""

    images: pd.DataFrame  # a row for each, with its number of usable `ears` and a `note` if it has none
    ears: PhotoEars | None  # its photos are the images that have an ear, in order; None if none has


class _Enrolled(NamedTuple):
    subjects: pd.Series  # of each photo in `ears`
    ears: PhotoEars


def identify(settings: IdentifySettings) -> pd.DataFrame:
    """Return a table with a row for each photo, and write it to `settings.out` if that is given.

    `subject` is null for a photo of nobody in the gallery. `candidate` is the most alike subject in any case.
    """
    _check_out(settings.out)
    paths = _probe_paths(settings.photos)
    embedder = _Embedder(load_models([settings.model], settings)[0], EarFinder(settings.crops))
    enrolled = _enrol(settings, embedder)
    subjects, names = pd.factorize(enrolled.subjects, sort=True)
    gallery = Gallery.of(enrolled.ears, subjects)
    threshold = gallery.threshold(enrolled.ears, subjects, settings.false_alarms)
    _log_gallery(enrolled, threshold, settings.false_alarms)

    probes = embedder.of_images((path.read_bytes for path in paths), len(paths), "the photos")
    table = probes.images.assign(path=[printable(str(path)) for path in paths])
    table = table.join(_best_matches(gallery, names, probes))
    table["subject"] = table.candidate.where(table.score > threshold.score)
    table = table.assign(threshold=threshold.score, false_alarms=threshold.false_alarms)[COLUMNS]
    if settings.out:
        settings.out.parent.mkdir(parents=True, exist_ok=True)
        Location(settings.out.parent).write(settings.out.name, as_csv(table))
    return table


def summary(table: pd.DataFrame) -> str:
    """Return what `curate identify` prints when it is done."""
    shown = table.assign(subject=table.subject.fillna("(nobody)").where(table.ears > 0))
    columns = ["path", "subject", "candidate", "score", *(["note"] if table.note.any() else [])]
    named, without_ear = table.subject.notna().sum(), (table.ears == 0).sum()
    counts = (
        f"{named:,} named, {len(table) - named - without_ear:,} of nobody known, {without_ear:,} without a usable ear"
    )
    with pd.option_context("display.max_colwidth", None):
        rows = shown[columns].to_string(index=False, float_format="{:.4f}".format, na_rep="-")
    return f"{rows}\n{counted(len(table), 'photo')}: {counts}.\n{RESEARCH_ONLY}"


def _check_out(out: Path | None) -> None:
    """Refuse to replace anything but an earlier result."""
    if out and out.exists() and not (out.is_file() and out.read_bytes().startswith(",".join(COLUMNS).encode())):
        raise InputError(f"{out} exists, and is not a result of identify; choose another --out")


def _probe_paths(given: Sequence[Path]) -> list[Path]:
    """Return the given files, and the images at any depth in the given folders."""
    paths = []
    for path in (path.expanduser() for path in given):
        if not path.exists():
            raise InputError(f"{path} does not exist")
        paths += photo_paths(path) if path.is_dir() else [path]
    if not paths:
        raise InputError(f"no photos in {', '.join(map(str, given))}")
    return list(dict.fromkeys(paths))


@dataclass(frozen=True)
class _Embedder:
    """Finds the ears in images, and embeds them with one model."""

    model: Model
    finder: EarFinder

    def __post_init__(self) -> None:
        if isinstance(self.model.embed, EmbeddingFile):
            raise InputError("identify needs a model that takes ears, not a file of embeddings")

    def of_crops(self, crops: Sequence[np.ndarray]) -> np.ndarray:
        assert not isinstance(self.model.embed, EmbeddingFile)
        alignments = load_aligner(self.model.aligner.path)(crops) if self.model.aligner else ()
        return as_rows(self.model.embed(crops, alignments), len(crops), self.model.name)

    def of_images(self, readers: Iterable[Reader], count: int, what: str) -> _Searched:
        """Return the embedded ears of `count` images. `what` names them in the progress bar."""
        waiting = iter(readers)
        tasks = iter(lambda: list(itertools.islice(waiting, _IMAGES_PER_TASK)), [])
        images: list[tuple[int, str]] = []
        ears, embeddings = [], []
        results = on_local_cores(self.finder, tasks, math.ceil(count / _IMAGES_PER_TASK))
        for batch in with_progress(results, what, count, "photo", len):
            if crops := [ear.crop for image in batch for ear in image.ears]:
                embeddings.append(self.of_crops(crops))
            for image in batch:
                ears += [(len(images), ear.side, ear.quality) for ear in image.ears]
                images.append((len(image.ears), image.note))
        table = pd.DataFrame(ears, columns=["photo", "side", "quality"])
        return _Searched(
            pd.DataFrame(images, columns=["ears", "note"]), self.joined(table, embeddings) if ears else None
        )

    def joined(self, ears: pd.DataFrame, embeddings: list[np.ndarray]) -> PhotoEars:
        """Return the ears of a table with `photo`, `side` and `quality`, whose embeddings come in batches."""
        names = pd.Series(f"ear {number}" for number in range(1, len(ears) + 1))
        unit = of_unit_length(embeddings, np.arange(len(ears)), names, self.model.name)
        quality = ears.quality.fillna(0).to_numpy(float)  # a run of format 1 has none
        return PhotoEars(pd.factorize(ears.photo)[0], unit, (ears.side == "left").to_numpy(), quality)


def _enrol(settings: IdentifySettings, embedder: _Embedder) -> _Enrolled:
    """Return the embedded ears of the gallery."""
    columns = ColumnNames(settings.column)
    if Location(settings.gallery).exists(INFO):
        columns.check_all_were_found()
        return _enrol_run(settings.gallery, embedder)
    source = Source("folder", settings.gallery, columns=columns)
    subjects = source.survey().photos.folder
    columns.check_all_were_found()
    _check_size(subjects, settings.gallery)
    found = embedder.of_images(_readers(source), len(subjects), "the gallery")
    enrolled = subjects[found.images.ears > 0]
    if lost := sorted(set(subjects) - set(enrolled)):
        log.warning(f"not enrolled, for lack of a usable ear: {counted(len(lost), 'subject')}: {some_of(lost)}")
    if len(enrolled) < len(subjects):
        log.info(f"{len(subjects) - len(enrolled):,} of the gallery's {len(subjects):,} images gave no usable ear")
    _check_size(enrolled, settings.gallery, " with a usable ear")
    assert found.ears is not None
    return _Enrolled(enrolled, found.ears)


def _readers(source: Source) -> Iterator[Reader]:
    """Yield a function for each photo of a source, which returns its bytes in any process."""
    folder = source.folder
    for file in source.photos():
        if folder and file.data is None and 0 <= file.size <= MAX_BYTES:
            yield partial(folder.read, file.path)
        else:
            yield partial(bytes, file.data or b"")


def _enrol_run(run: str, embedder: _Embedder) -> _Enrolled:
    """Return the kept ears of a run, of every split."""
    ears = open_set(run, "all")
    _check_size(ears.table.subject, run, " with a kept ear")
    rows, embeddings = [], []
    for batch in with_progress(ears.batches(), "the gallery", len(ears.table), "ear", lambda batch: len(batch.rows)):
        rows += batch.rows
        embeddings.append(embedder.of_crops(batch.crops))
    table = ears.table.loc[rows]
    return _Enrolled(table.drop_duplicates("photo").subject, embedder.joined(table, embeddings))


def _check_size(subjects: pd.Series, gallery: str, which: str = "") -> None:
    if subjects.nunique() < MIN_SUBJECTS:
        raise InputError(
            f"{gallery} has {counted(subjects.nunique(), 'subject')}{which}; a gallery needs {MIN_SUBJECTS}, "
            "each in a folder of their own, since its threshold comes from their scores against each other"
        )


def _log_gallery(enrolled: _Enrolled, threshold: Threshold, wanted: float) -> None:
    subjects, ears = counted(enrolled.subjects.nunique(), "subject"), counted(len(enrolled.ears.photos), "ear")
    log.info(f"The gallery has {subjects} and {ears}. A photo is named if it scores above {threshold.score:.4f}.")
    if threshold.false_alarms > wanted:
        log.warning(
            f"The gallery is too small for a false-alarm rate of {100 * wanted:g}%, which needs "
            f"{math.ceil(1 / wanted) - 1:,} subjects. It supports {100 * threshold.false_alarms:.2g}%: "
            "so many of strangers' photos may get a name."
        )


def _best_matches(gallery: Gallery, names: pd.Index, probes: _Searched) -> pd.DataFrame:
    """Return the `candidate` and the `score` of each image that has an ear, indexed as the images are."""
    with_an_ear = probes.images.index[probes.images.ears > 0]
    candidates, best_scores = np.zeros(len(with_an_ear), int), np.zeros(len(with_an_ear))
    for photos, scores in gallery.scores(probes.ears) if probes.ears else ():
        candidates[photos], best_scores[photos] = scores.argmax(axis=1), scores.max(axis=1)
    return pd.DataFrame({"candidate": names[candidates], "score": best_scores}, with_an_ear)
