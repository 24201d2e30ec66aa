"""A release's test ears, cut out of the user's own copy of the photos, and its protocol's lists."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from curate.curation.columns import SIDES
from curate.curation.geometry import cut
from curate.ear_sets import resolving
from curate.ear_sets.ear_set import Crop, EarSet
from curate.errors import InputError
from curate.evaluation.folds import Lists
from curate.files import pixels, video
from curate.files.names import positions
from curate.files.spreadsheet import read_sheet
from curate.releases import protocol
from curate.releases.reading_lists import ListedEars, read_list
from curate.releases.release_folder import ReleasedRun, ReleaseFolder
from curate.runs.ear_crops import alignment_of
from curate.runs.released import Place
from curate.sources.photos import PhotoFile, Source


def open_release(name: str, release: ReleaseFolder, roots: Sequence[str], final: bool) -> EarSet:
    """Return a release's test ears, to be cut from the user's photos.

    Each of `roots` is PHOTOS, or NAME=PHOTOS for the dataset or the release's run of that name.
    """
    path = release.path / (Place.FINAL if final else Place.AUTOMATIC) / "test.csv"
    ears = read_list(path) if path.is_file() else pd.DataFrame()
    if ears.empty:
        raise InputError(f"{release.path} has no ear in {path.relative_to(release.path)}")
    runs = [run for run in release.info.runs if (ears.run == run.name).any()]
    sources = {run.name: Source(run.source, _root(name, run, roots), None, run.subject_pattern) for run in runs}
    table = ears.sort_values("ear_id", ignore_index=True).assign(
        subject=lambda ears: ears.same_as.where(ears.same_as != "", ears.folder),
        side=lambda ears: ears.model_side.map(SIDES),
        path=lambda ears: ears.folder + "/" + ears.file_img + "#" + ears.ear_id,
        photo=lambda ears: ears.run + "/" + ears.folder + "/" + ears.file_img,
        picture=lambda ears: ears.photo,
        session=lambda ears: ears.session.replace("", None),
        **dict.fromkeys(["gender", "ethnicity", "role"]),
    )
    for run, listed in table.groupby("run"):
        waiting = ListedEars(listed)
        if next(waiting.find(_outside_training(sources[run])), None) is None:
            raise waiting.none_in(sources[run].root)
    origins = [resolving.origin_of_photos(each.kind, each.root.url if each.root else None) for each in sources.values()]
    aligners = {run.aligner for run in runs}
    return EarSet(
        name,
        origins[0],
        resolving.with_people(table, origins[0]),
        aligner=aligners.pop() if len(aligners) == 1 else None,
        public_names=origins[1:] + resolving.public_sets(name, *(source.name for source in sources.values())),
        cut=partial(_cut, sources),
    )


def lists_of(release: ReleaseFolder, ears: EarSet) -> Lists | None:
    """Return the lists of a release's protocol, or None if it has no protocol."""
    folder, ear_ids = release.path / protocol.FOLDER, ears.table.ear_id
    if not folder.is_dir():
        return None
    roles = [
        pd.Series(role, read_sheet(folder / name, str(folder / name), [("ear_id",)]).text("ear_id"), dtype="str")
        for role, name in (("gallery", protocol.GALLERY), ("probe", protocol.PROBES))
    ]
    pairs = {kind: _pairs(folder / name, ear_ids) for kind, name in protocol.PAIR_FILES.items()}
    return Lists(pairs, ear_ids.map(pd.concat(roles)))


def _pairs(path: Path, ear_ids: pd.Series) -> pd.DataFrame:
    """Return a list of pairs, with each ear as its position in `ear_ids`."""
    sheet = read_sheet(path, str(path), [("fold", "ear_id_1", "ear_id_2", "genuine")])
    first, second = (positions(sheet.text(name), ear_ids) for name in ("ear_id_1", "ear_id_2"))
    pairs = {
        "first": first,
        "second": second,
        "genuine": sheet.integers("genuine") == 1,
        "fold": sheet.integers("fold"),
    }
    return pd.DataFrame(pairs).sort_values("fold", kind="stable")


def _root(dataset: str, run: ReleasedRun, roots: Sequence[str]) -> str:
    """Return where the user keeps a run's photos: the most specific of `roots`, or else the usual folder."""
    given = dict(map(resolving.name_and_place, roots))
    usual = f"{os.environ.get('CURATE_DATA') or 'data'}/{run.source}"
    found = next((given[name] for name in (run.name, dataset, None) if name in given), None)
    if found is None and run.source != "demo" and not Path(usual).exists():
        named = f"{run.name}=" if run.name else ""
        raise InputError(f"{dataset} is a release, which holds no pixels; give your photos as --root {named}{run.root}")
    return found or usual


def _outside_training(source: Source) -> Iterator[PhotoFile]:
    """Return the photos outside the train split, since a train photo may have the same names as a test photo."""
    return (file for file in source.photos() if file.place.split != "train")


def _cut(sources: dict[str, Source], ears: EarSet) -> Iterator[Crop]:
    """Yield the crop of each listed ear, and record in `ears.failures` those whose photo is not found."""
    for name, listed in ears.table.groupby("run"):
        release, source, found = ListedEars(listed), sources[name], set()
        for file, own in release.find(_outside_training(source)):
            found |= set(own.index)
            yield from _of_file(source, file, own, ears.failures)
            if len(found) == len(listed):
                break
        ears.failures.update(dict.fromkeys(listed.index.difference(list(found)), "missing"))


def _of_file(source: Source, file: PhotoFile, ears: pd.DataFrame, failures: dict[int, str]) -> Iterator[Crop]:
    """Yield the crops of the ears in one photo or clip, or record in `failures` why it cannot be used."""
    waiting = ears
    try:
        for name, photo in _pictures(source, file, ears.file_img):
            own = waiting[waiting.file_img == name]
            if (own.photo_height.iloc[0], own.photo_width.iloc[0]) != photo.shape[:2]:
                raise pixels.UnreadableError("other_size")
            waiting = waiting.drop(own.index)
            for ear in own.itertuples():
                yield Crop(ear.Index, cut(photo, (ear.x, ear.y, ear.x2, ear.y2)).copy(), alignment_of(ear), None)
        failures.update(dict.fromkeys(waiting.index, "missing"))
    except (pixels.UnreadableError, PermissionError) as error:
        failures.update(dict.fromkeys(waiting.index, getattr(error, "status", "unreadable")))


def _pictures(source: Source, file: PhotoFile, names: pd.Series) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name and the pixels of a photo, or of each of these frames of a clip."""
    if file.size < 0:
        raise pixels.UnreadableError("unreadable")
    with file.open(source.folder) as opened:
        if video.is_video(file.path):
            yield from video.named_frames(opened, names.unique())
        else:
            yield names.iloc[0], pixels.decode(opened.read(pixels.MAX_BYTES))
