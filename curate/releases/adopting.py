"""Work out what each run takes over from the release that `--since` names: its splits, places and removals.

A run needs this if it was built anew, or if its last release was another one. The release's photos are matched with the
run's by their fingerprints, so it does not matter what they are called now. Nothing is written here.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from curate.cleaning import splits
from curate.cleaning.catalogue.loading import load_catalogue, load_released
from curate.cleaning.catalogue.recognising import nearest_photos, new_subject_names
from curate.cleaning.catalogue.relocating import relocated_places
from curate.cleaning.duplicates.wide_shots import is_wide_or_earless
from curate.cleaning.judging import Pending
from curate.curation.columns import BOX
from curate.errors import InputError
from curate.exports.contents import RunPart
from curate.files.names import positions, renamed
from curate.releases import fingerprints
from curate.releases.release_folder import ReleaseFolder
from curate.runs.catalogue import FINGERPRINT_COLUMNS, Catalogue, Removed
from curate.runs.released import LINES, Place, Released
from curate.runs.run import EARS, IMAGES, Run

_FIRST_FORMAT_WITH_FINGERPRINTS = 3
_PSEUDONYM_DIGITS = 12


@dataclass(frozen=True)
class EarlierRelease:
    """The release that `--since` names, with its ears, which are read only once."""

    folder: ReleaseFolder
    ears: pd.DataFrame

    def with_ids_now(self, parts: Sequence[RunPart], adopted: Sequence["Adoption"]) -> "EarlierRelease":
        """Return the release with a column `ear_id_now`: the id that each ear has in an export of these parts."""
        ids_now = self.ears.ear_id.copy()
        for part, adoption in zip(parts, adopted, strict=True):
            in_export = part.ids_in_export(pa.array(adoption.ear_ids, pa.string()))
            ids_now[adoption.ear_ids.index] = in_export.to_pandas().array
        return EarlierRelease(self.folder, self.ears.assign(ear_id_now=ids_now))


class Adoption(NamedTuple):
    """What one run takes over from an earlier release."""

    pending: Pending | None  # None if the run has all of it already
    ear_ids: pd.Series  # the ids that its ears of that release have in the run now, by their row in the release


class _MatchScore(NamedTuple):
    """How well a run matches one of the runs in an earlier release. Scores are compared field by field."""

    shared_ears: int
    ears_in_shared_pictures: int
    has_same_name: bool


def adoptions(parts: Sequence[RunPart], earlier: EarlierRelease) -> list[Adoption]:
    """Return what each part takes over. Raise `InputError` if the release has nothing to do with any of them."""
    has_fingerprints = earlier.folder.info.format_version >= _FIRST_FORMAT_WITH_FINGERPRINTS
    stored = fingerprints.read(earlier.folder.path) if has_fingerprints else None
    comparisons = [_Comparison.of(part, earlier, stored) for part in parts]
    paired = _paired_runs(comparisons, earlier.ears)
    if len(earlier.ears) and not paired:
        raise InputError(f"--since {earlier.folder.path} has no photo in common with {parts[0].run}")
    # What none of the parts continues or remembers is left for all of them to remember.
    is_continued = earlier.ears.run.isin(list(paired.values()))
    remembered = pd.concat(comparison.released.lines.content_hash for comparison in comparisons)
    results = []
    for number, comparison in enumerate(comparisons):
        past = comparison.others.dropna(subset="split")
        past = past if len(parts) == 1 else past[positions(past.content_hash, remembered) < 0]
        nameless = pd.concat([comparison.listed[~is_continued], past], ignore_index=True)
        results.append(comparison.adoption(paired.get(number), nameless))
    return results


def _paired_runs(comparisons: Sequence["_Comparison"], ears: pd.DataFrame) -> dict[int, str]:
    """Return the run of the release that each part continues, by part number.

    Names do not identify runs, since a different run may have the same name. So each run of the release is paired
    with the part that shares the most with it, best match first.
    """
    scores = {
        (number, name): comparison.score(name)
        for number, comparison in enumerate(comparisons)
        for name in sorted(ears.run.unique())
    }
    paired: dict[int, str] = {}
    for number, name in sorted(scores, key=scores.__getitem__, reverse=True):
        if scores[number, name].ears_in_shared_pictures and number not in paired and name not in paired.values():
            paired[number] = name
    return paired


@dataclass(frozen=True)
class _Comparison:
    """An earlier release, as one run recognises it.

    `listed` has a row for each of the release's ears, and `others` has the other rows of its fingerprints. Both have
    the fingerprint's columns, and the `picture` of the run's catalogue that it shows, or -1.
    """

    part: RunPart
    earlier: EarlierRelease
    known: Catalogue
    released: Released
    listed: pd.DataFrame
    others: pd.DataFrame

    @classmethod
    def of(cls, part: RunPart, earlier: EarlierRelease, stored: pd.DataFrame | None) -> Self:
        """Compare a part with a release. `stored` are the release's fingerprints, if its format has any."""
        known = load_catalogue(part.run)
        released = load_released(part.run, known)
        listed = earlier.ears[["run", "ear_id", "split", "folder", "file_img", "place", *BOX, "identity_doubtful"]]
        if stored is None:
            listed = listed.join(_fingerprints_in_run(part.run, known, listed))
            is_own = earlier.folder.info.digest in released.history.versions.values()
            gone = earlier.folder.gone_ear_ids()
            others = _removed_in_format_2(part.run, gone[:0] if is_own else gone, listed.content_hash)
        else:
            own_rows = stored[FINGERPRINT_COLUMNS].reindex(positions(listed.ear_id, stored.ear_id))
            listed, others = listed.join(own_rows.set_axis(listed.index)), stored[stored.ear_id.isna()]
        others = others.assign(folder="", file_img="").reset_index(drop=True)
        columns = ["folder", "file_img", "content_hash", "perceptual_hash"]
        pictures = _recognised(part.run, known, pd.concat([listed[columns], others[columns]], ignore_index=True))
        listed, others = listed.assign(picture=pictures[: len(listed)]), others.assign(picture=pictures[len(listed) :])
        return cls(part, earlier, known, released, listed, others)

    def score(self, run_name: str) -> _MatchScore:
        """Return how well the part matches the release's run of this name."""
        listed = self.listed[self.listed.run == run_name]
        has_same_id = positions(listed.ear_id, self.part.run.frame(EARS, ["ear_id"]).ear_id) >= 0
        return _MatchScore(int(has_same_id.sum()), int((listed.picture >= 0).sum()), run_name == self.part.name)

    def adoption(self, run_name: str | None, nameless: pd.DataFrame) -> Adoption:
        """Return what the part takes over, if it continues the release's run of this name.

        `nameless` are other photos of the release, of which only the split is taken over.
        """
        own = self.listed[self.listed.run.isin([run_name])]
        removed = _with_pseudonyms(self.others[self.others.removal.notna()])
        named = pd.concat([own[["folder", "picture"]], removed.query("removal == 'person'")[["folder", "picture"]]])
        unrecognised = -1 - np.arange(len(named))  # a number of its own for each, so that they count as pictures
        named = named.assign(subject=named.folder, picture=np.where(named.picture < 0, unrecognised, named.picture))
        new_names = new_subject_names(named, self.known.photos)
        removed = self._not_yet_applied(removed.assign(subject=renamed(removed.folder, new_names)))
        nameless = nameless.assign(ear_id="", folder="", file_img="", subject="", place=Place.REMOVED.value)

        photos = pd.concat([own.assign(subject=renamed(own.folder, new_names)), nameless], ignore_index=True)
        is_unknown = photos.content_hash.notna() & (self.known.pictures_of(photos.content_hash) < 0)
        added = pd.concat([photos[is_unknown].drop_duplicates("content_hash"), removed], ignore_index=True)
        known = self.known.with_absent(added.drop(columns="removal"))
        lines = relocated_places(self.part.run, known, own[LINES.names], new_names)
        released = self._with_places(known, lines, nameless, run_name, new_names)
        to_exclude = _exclusion_lines(removed, self.earlier.folder.info.version)
        pending = Pending(to_exclude, released=released, catalogue=known) if released or to_exclude else None
        return Adoption(pending, lines.ear_id.set_axis(own.index))

    def _not_yet_applied(self, removed: pd.DataFrame) -> pd.DataFrame:
        """Return the release's removed photos, without those that the run removes itself or has let back in."""
        photos = self.known.photos
        is_person = removed.removal == Removed.PERSON
        is_lifted = removed.picture.isin(photos.picture[photos.removal == Removed.LIFTED])
        is_applied = np.where(
            is_person,
            removed.subject.isin(photos.subject[photos.removal == Removed.PERSON].unique()),
            removed.picture.isin(photos.picture[self.known.is_removed]),
        )
        is_all_lifted = is_lifted.groupby(removed.folder).transform("all").astype(bool)
        return removed.assign(subject=removed.subject.where(is_person, ""))[~is_applied & ~is_all_lifted]

    def _with_places(
        self,
        known: Catalogue,
        lines: pd.DataFrame,
        nameless: pd.DataFrame,
        run_name: str | None,
        new_names: Mapping[str, str],
    ) -> Released | None:
        """Return what the run has released once it has the release's places, or None if that changes nothing.

        `lines` are those of the run that the part continues. Of the `nameless` photos only the split is kept.
        """
        history, info = self.released.history, self.earlier.folder.info
        if info.digest in history.forgotten:
            return None
        nameless = nameless.dropna(subset="content_hash").drop_duplicates(["content_hash", "split"])
        nameless = nameless.assign(picture=known.pictures_of(nameless.content_hash))
        nameless = nameless[~nameless.picture.isin(known.pictures_of(lines.content_hash))]
        nameless = nameless.assign(**dict.fromkeys(BOX, 0), identity_doubtful=False)
        is_remembered = _is_among(nameless, splits.released_pictures(self.released, known), ["picture", "split"])
        if is_remembered.all() and (info.digest == history.last or run_name is None):
            return None
        if run_name is not None:
            folds = {new_names.get(name, name): fold for name, fold in self.earlier.folder.folds().items()}
            rules = next(run.rules for run in info.runs if run.name == run_name)
            history = history.model_copy(update={"rules": rules, "folds": history.folds | folds})
        own = self.released.lines
        if run_name is not None and info.digest not in history.versions.values():
            own = own.replace({"place": {Place.FINAL: Place.AUTOMATIC}})  # the release's final lists replace the run's
        return Released(history, _merged(pd.concat([lines, nameless[LINES.names]], ignore_index=True), own, known))


def _merged(adopted: pd.DataFrame, own: pd.DataFrame, known: Catalogue) -> pd.DataFrame:
    """Return the adopted lines, and those of the run's own that do not put their subject or picture in another split.

    An ear that is in both keeps the better place: final, then automatic, then removed.
    """
    adopted, own = (lines.assign(picture=known.pictures_of(lines.content_hash)) for lines in (adopted, own))
    for column, unknown in (("folder", ""), ("picture", -1)):
        placed = adopted[adopted[column] != unknown]
        own = own[~_is_among(own, placed, [column]) | _is_among(own, placed, [column, "split"])]
    both = pd.concat([adopted, own], ignore_index=True)[LINES.names]
    best_first = both.take(np.argsort(pd.Categorical(both.place, list(Place)).codes, kind="stable"))
    return best_first.drop_duplicates(["ear_id", "content_hash", "split"]).sort_index(ignore_index=True)


def _is_among(table: pd.DataFrame, other: pd.DataFrame, columns: list[str]) -> np.ndarray:
    """Return which rows of `table` have the same values in these columns as some row of `other`."""
    matched = table[columns].merge(other[columns].drop_duplicates(), how="left", indicator=True)
    return (matched["_merge"] == "both").to_numpy()


def _recognised(run: Run, known: Catalogue, theirs: pd.DataFrame) -> np.ndarray:
    """Return the picture of the run's catalogue that each of a release's photos shows, or -1."""
    pictures = known.pictures_of(theirs.content_hash)
    if not ((pictures < 0) & theirs.perceptual_hash.notna()).any():
        return pictures
    photos = run.frame(IMAGES, ["folder", "file_img", "content_hash", "perceptual_hash"])
    photos = photos.assign(is_wide=is_wide_or_earless(run), picture=known.pictures_of(photos.content_hash))
    photos = photos[~photos.picture.isin(pictures)]
    nearest = nearest_photos(photos, theirs)
    found = positions(theirs.content_hash, theirs.content_hash.take(nearest[nearest >= 0]))
    return np.where(pictures >= 0, pictures, np.append(photos.picture[nearest >= 0], -1)[found])


def _with_pseudonyms(removed: pd.DataFrame) -> pd.DataFrame:
    """Return a release's removed photos with a `folder` that is made from their content: one for each person."""
    is_person = removed.removal == Removed.PERSON

    def pseudonym(content_hashes: Iterable[str]) -> str:
        return "removed-" + hashlib.sha256("".join(sorted(content_hashes)).encode()).hexdigest()[:_PSEUDONYM_DIGITS]

    of_people = {person: pseudonym(hashes) for person, hashes in removed[is_person].groupby("person").content_hash}
    names = [
        of_people[photo.person] if photo.removal == Removed.PERSON else pseudonym([photo.content_hash])
        for photo in removed.itertuples()
    ]
    folders = pd.Series(names, removed.index, dtype="str")
    return removed.assign(folder=folders, file_img=folders.mask(is_person, "").mask(~is_person, "picture"))


def _exclusion_lines(removed: pd.DataFrame, version: str) -> list[str]:
    """Return the lines of the exclusion list that remove these photos, which have their pseudonyms."""
    lines = []
    for photo in removed.drop_duplicates("folder").itertuples():
        line = f"{photo.folder}/{photo.file_img}".removesuffix("/") + f" # removed from version {version}"
        has_a_name = photo.subject not in ("", photo.folder)
        lines.append(f"{line}; here {' '.join(photo.subject.split())}" if has_a_name else line)
    return lines


def _fingerprints_in_run(run: Run, known: Catalogue, listed: pd.DataFrame) -> pd.DataFrame:
    """Return the fingerprints of the run's photos that have these ears' ids, or else that first had their names.

    They stand in for those that a release of format 1 or 2 lacks.
    """
    ears, photos = run.frame(EARS, ["ear_id", "photo"]), known.photos
    rows_of_photos = positions(run.frame(IMAGES, ["content_hash"]).content_hash, photos.content_hash)
    by_id = np.append(rows_of_photos[ears.photo], -1)[positions(listed.ear_id, ears.ear_id)]
    by_name = positions(listed.folder + "/" + listed.file_img, photos.folder + "/" + photos.file_img)
    return photos[FINGERPRINT_COLUMNS].reindex(np.where(by_id >= 0, by_id, by_name)).set_axis(listed.index)


def _removed_in_format_2(run: Run, gone_ear_ids: pd.Series, listed_contents: pd.Series) -> pd.DataFrame:
    """Return the run's photos that a release of format 2 has lost, as rows of fingerprints.

    Such a release says only which ears are `gone`. Those that the run has again are taken to have been excluded, and
    so is their subject if the release lists no photo of theirs.
    """
    ears, photos = run.frame(EARS, ["ear_id", "photo"]), run.frame(IMAGES, ["folder", *FINGERPRINT_COLUMNS])
    is_listed = positions(photos.content_hash, listed_contents) >= 0
    gone = photos[photos.index.isin(ears.photo[positions(ears.ear_id, gone_ear_ids) >= 0]) & ~is_listed]
    is_person = ~gone.folder.isin(photos.folder[is_listed].unique())
    return gone.assign(
        removal=pd.Series(np.where(is_person, Removed.PERSON.value, Removed.PICTURE.value), gone.index, dtype="str"),
        person=pd.factorize(gone.folder)[0],
        split=pd.Series(None, gone.index, dtype="str"),
    )
