"""Work out a run's splits, exclusions, identity scores, verdicts and selection in memory. Nothing is written here."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from curate.cleaning import selection, splits
from curate.cleaning.catalogue.loading import load_catalogue, load_released
from curate.cleaning.decisions import decision_file
from curate.cleaning.decisions.matching import match_decisions
from curate.cleaning.evidence import NO_DECISIONS, Evidence
from curate.cleaning.exclusions import exclusion_file
from curate.cleaning.exclusions.exclusion_list import ExclusionList
from curate.cleaning.exclusions.removals import Removals
from curate.cleaning.identity import same_person_file, scoring_a_run
from curate.cleaning.identity.same_person import home_splits, joined_names, subjects_held_back
from curate.cleaning.selection import LastRelease
from curate.cleaning.verdicts import verdict_columns
from curate.curation.columns import BOX, FACE, HEAD
from curate.errors import InputError
from curate.parallel import MapTasks
from curate.runs import attributes, embeddings, released, schema
from curate.runs.catalogue import Catalogue
from curate.runs.embeddings import Embeddings
from curate.runs.record import Lookalike, RunRecord, Selection
from curate.runs.released import Released
from curate.runs.run import EARS, IMAGES, Run
from curate.runs.settings import Rules

_PHOTO_COLUMNS = [
    *("split", "source_split", "folder", "file_img", "status", "width", "height", "bytes", "detections", "faces"),
    *("gender", "session", *FACE, "copy_group", "copy_elsewhere", "excluded", "released_elsewhere"),
]
_EAR_COLUMNS = [
    *("ear_id", "folder", "file_img", "photo", *BOX, "height", "width", "ratio", "mask_per"),
    *("ear_nonear", "model_side", "side_score", "score", "angle", *HEAD, *schema.FROM_EMBEDDINGS.names),
]
DECIDED_PHOTO_COLUMNS = ["split", "excluded", "released_elsewhere", "gender"]


@dataclass(frozen=True)
class Pending:
    """What a command adds to a run. It is written with the verdicts, so a refusal leaves none of it behind."""

    to_exclude: Sequence[str] = ()  # new lines for the exclusion list
    attributes: pd.DataFrame = field(default_factory=pd.DataFrame)
    released: Released | None = None  # in place of what the run has released
    catalogue: Catalogue | None = None  # in place of the run's


@dataclass(frozen=True)
class Judgement:
    """Everything that has been decided about a run, before any of it is written."""

    photos_before: pd.DataFrame  # `folder` and `DECIDED_PHOTO_COLUMNS`, as stored
    photos: pd.DataFrame
    ears: pd.DataFrame
    attributes: pd.DataFrame  # by subject
    exclusions: ExclusionList
    removals: Removals
    released: Released
    selection: Selection
    evidence: Evidence
    unmatched_decisions: pd.DataFrame
    lookalikes: list[Lookalike] | None  # None in a run without embeddings
    pairs: same_person_file.Pairs
    home_splits: pd.Series  # by subject

    @property
    def newly_excluded(self) -> pd.Series:
        """Whether each photo is excluded now and was not before."""
        return self.photos.excluded & ~_was_excluded(self.photos_before)


def judge(
    run: Run, record: RunRecord, pending: Pending, loaded_embeddings: Embeddings | None, map_tasks: MapTasks
) -> Judgement:
    """Return the splits, exclusions, identity scores, verdicts and selection of a run, without writing anything."""
    lines = decision_file.read(run)
    stored = run.frame(IMAGES, [*_PHOTO_COLUMNS, "perceptual_hash"] if len(lines) else _PHOTO_COLUMNS)
    known = pending.catalogue or _catalogue_if_needed(run, record, pending, stored)
    exclusions = ExclusionList.read(run, record, known.photos, pending.to_exclude)
    removals = find_removals(run, known, exclusions)
    last_release = pending.released or load_released(run, known)
    photos = _with_splits_and_exclusions(run, stored, record.rules, removals, last_release)
    subject_attributes = attributes.with_genders(run, photos, pending.attributes)
    photos["gender"] = photos.folder.map(subject_attributes.gender).astype("str")
    if (_was_excluded(stored) & ~photos.excluded).any():
        raise _no_longer_excluded(run)

    ears = run.frame(EARS, _EAR_COLUMNS)
    lookalikes = record.lookalikes
    has_new_genders = not photos.gender.fillna("").equals(stored.gender.fillna(""))
    if record.embedder and (lookalikes is None or has_new_genders or (photos.excluded & ~_was_excluded(stored)).any()):
        embedded = loaded_embeddings or embeddings.read(run, map_tasks)
        measured = scoring_a_run.score_identities(ears, photos, embedded, map_tasks)
        ears["yaw"] = np.where(np.isnan(measured.quality), np.nan, embedded.yaw)
        ears["quality"], ears["identity_score"] = measured.quality, measured.scores
        lookalikes = measured.lookalikes
        if (ears.quality.isna() & ~photos.excluded.to_numpy()[ears.photo]).any():
            raise _no_longer_excluded(run)
    homes = home_splits(photos)
    pairs = same_person_file.listed(run, lookalikes or [], homes)
    # A released subject whose photos are gone still holds their split against the same person's other names.
    gone = pd.Series(last_release.splits, dtype="str").drop(homes.index, errors="ignore")
    all_homes = pd.concat([homes, gone])
    held_back = subjects_held_back(pairs.lines, all_homes, record.rules.identity, last_release.subjects)

    standing, unmatched = match_decisions(lines, ears, photos) if len(lines) else (NO_DECISIONS, lines)
    evidence = Evidence.of_run(record, ears, photos, last_release, held_back, standing)
    verdicts = verdict_columns(evidence)
    verdicts["split"] = photos.split.astype("category").take(ears.photo).array
    first_names = joined_names(pairs.lines, homes.dropna().index)
    verdicts["same_as"] = _same_as(photos.folder, first_names).take(ears.photo).array
    ears = pd.concat([ears, verdicts], axis=1)
    joined_within_split = {name: first for name, first in first_names.items() if name not in held_back}
    last = LastRelease.of(last_release, joined_within_split)
    ears["selected"], chosen = _select(
        ears.assign(was_final=evidence.released.was_final), subject_attributes, record, last
    )
    return Judgement(
        photos_before=stored[["folder", *DECIDED_PHOTO_COLUMNS]],
        photos=photos,
        ears=ears,
        attributes=subject_attributes,
        exclusions=exclusions,
        removals=removals,
        released=last_release,
        selection=chosen,
        evidence=evidence,
        unmatched_decisions=unmatched,
        lookalikes=lookalikes,
        pairs=pairs,
        home_splits=all_homes,
    )


def find_removals(run: Run, known: Catalogue, exclusions: ExclusionList) -> Removals:
    """Return the people and pictures that the list removes, with those whom `same_person.csv` joins to them."""
    has_pairs = exclusions.understood and run.exists(same_person_file.FILE)
    joined = joined_names(same_person_file.written(run, known.photos.subject)) if has_pairs else {}
    return Removals.find(known, exclusions.understood, joined)


def _catalogue_if_needed(run: Run, record: RunRecord, pending: Pending, stored: pd.DataFrame) -> Catalogue:
    """Return the run's catalogue if it has exclusions, releases or splits to draw, and otherwise an empty one."""
    has_exclusions = bool(pending.to_exclude or record.exclusions or exclusion_file.read(run))
    was_excluded = bool(_was_excluded(stored).any() or record.erased_shards)
    is_needed = has_exclusions or was_excluded or run.exists(released.FILE) or stored.source_split.isna().any()
    return load_catalogue(run) if is_needed else Catalogue.empty()


def _with_splits_and_exclusions(
    run: Run, stored: pd.DataFrame, rules: Rules, removals: Removals, last_release: Released
) -> pd.DataFrame:
    """Return the table of photos with its new `split`, `excluded` and `released_elsewhere`."""
    known, photos = removals.catalogue, stored.assign(excluded=False, picture=-1)
    if removals.understood or len(last_release.lines):
        named = run.frame(IMAGES, ["folder", "file_img", "content_hash"])
        photos = stored.assign(excluded=removals.covers(named), picture=known.pictures_of(named.content_hash))
    released_pictures = splits.released_pictures(last_release, known)
    released_splits = splits.splits_by_pictures(photos, released_pictures) | last_release.splits
    photos["split"] = splits.assign_splits(photos, rules, released_splits, known.first_names)
    photos["released_elsewhere"] = splits.is_released_elsewhere(photos, released_pictures)
    return photos.drop(columns="picture")


def _no_longer_excluded(run: Run) -> InputError:
    return InputError(
        f"{exclusion_file.FILE} and {same_person_file.FILE} in {run} no longer remove some erased photos; "
        "run the whole curate build again to restore their crops"
    )


def _same_as(subjects: pd.Series, first_names: dict[str, str]) -> pd.Series:
    """Return the name that each of these subjects takes after being joined to another; null if they keep their own."""
    named = subjects[subjects.isin(list(first_names))].map(first_names)
    return named.astype(pd.CategoricalDtype(pd.Index(sorted(set(named)), dtype="str"))).reindex(subjects.index)


def _was_excluded(stored: pd.DataFrame) -> np.ndarray:
    """Return which photos the stored table marks as excluded. A table that has just been gathered marks none."""
    return stored.excluded.fillna(False).to_numpy(bool)


def _select(
    ears: pd.DataFrame, subject_attributes: pd.DataFrame, record: RunRecord, earlier: LastRelease | None
) -> tuple[np.ndarray, Selection]:
    """Return which ears are in the final release, and a record of the choice. Joined subjects count as one."""
    kept = ears.kept.to_numpy()
    if record.as_released:
        return kept, {"problem": None}
    selected = np.zeros(len(ears), bool)
    columns = ["ear_id", "split", "folder", "photo", "height", "width", "ratio", "yaw", "was_final"]
    usable = ears.loc[kept, columns]
    if (is_joined := ears.same_as[kept].notna()).any():
        usable["folder"] = usable.folder.mask(is_joined, ears.same_as[kept].astype("str"))
    selected[kept], chosen = selection.select(usable, subject_attributes, record.rules, earlier)
    return selected, chosen
