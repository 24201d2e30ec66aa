"""`run.json`: what a run was built from, under which rules, and how far it has got."""

import hashlib
from enum import StrEnum
from typing import Any, NamedTuple, NotRequired, Self

from pydantic import BaseModel, ConfigDict
from typing_extensions import TypedDict

from curate.runs.removal import Removal
from curate.runs.settings import FRAMES_PER_SECOND, Rules


class State(StrEnum):
    """How far a run's build has got."""

    MEASURING = "measuring"  # shards may be missing, and the tables stale; only a build can go on from here
    DECIDING = "deciding"  # the measurements are whole, and the verdicts are being rewritten
    COMPLETE = "complete"


class GenderYield(TypedDict):
    """How many ears the photos of one gender, or of another group of subjects, gave."""

    subjects: int
    photos: int
    kept: int
    ears_per_photo: float  # the mean over subjects
    margin: float | None  # half of its 95% interval; None if the subjects do not vary, or there is only one


class Funnel(TypedDict):
    """What a build found, dropped and kept."""

    photos: int
    unreadable: dict[str, int]  # by status
    photos_with_an_ear: int  # with any detection, kept or not
    ears: int
    dropped: dict[str, int]  # by reason
    kept: int
    left: int
    right: int
    subjects: int  # with a kept ear
    selected: int
    reviewed: int
    doubtful_owner: int  # photos
    copies_elsewhere: int  # photos
    by_gender: dict[str, GenderYield]
    # Format 1 lacks the keys below.
    doubtful_identity: NotRequired[int]  # kept ears
    undecided_pairs: NotRequired[int]  # of subjects that seem to be one person
    unreadable_formats: NotRequired[dict[str, dict[str, int]]]  # by status and file extension
    excluded_photos: NotRequired[int]
    released_but_dropped: NotRequired[dict[str, int]]  # ears of the last release, by reason
    without_a_kept_ear: NotRequired[dict[str, int]]  # photos, by cause
    # Format 2 lacks the keys below too.
    photos_with_a_kept_ear: NotRequired[int]
    unfit_face_boxes: NotRequired[int]  # photos whose box from the source is on no face


class Selection(TypedDict):
    """The choice of subjects for the final release."""

    problem: str | None  # why there is none
    eligible_train_subjects: NotRequired[int]
    eligible_test_subjects: NotRequired[int]
    eligible_val_subjects: NotRequired[int]
    train: NotRequired[list[str]]
    test: NotRequired[list[str]]
    val: NotRequired[list[str]]
    held: NotRequired[dict[str, int]]  # chosen subjects under the minimums, whom a release holds in place, by split
    genders: NotRequired[dict[str, dict[str, int]]]  # chosen subjects, by split and by gender
    balanced: NotRequired[dict[str, dict[str, int]]]  # chosen subjects, by split and by the attribute's value


class Lookalike(NamedTuple):
    """Two subjects whose ears are so alike that they may be one person."""

    subject: str
    other: str
    score: float  # strangers are so alike once in 10 ** score pairs


class EditedFileDigests(NamedTuple):
    """The SHA-256 of each file of a run that people edit."""

    decisions: str
    exclusions: str
    same_person: str = hashlib.sha256(b"").hexdigest()
    attributes: str = hashlib.sha256(b"").hexdigest()


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)

    def replace(self, **changes: Any) -> Self:
        return self.model_validate(dict(self) | changes)


class RecordedLayout(_Record):
    """How a tree of folders was read."""

    wrappers: tuple[str, ...] | None = None
    loose_subject: str | None = None


class LastBuild(_Record):
    """How much the last build measured, and how long it took."""

    photos_measured: int
    worker_seconds: dict[str, float]  # by stage
    driver_seconds: float = 0


class RunRecord(_Record):
    """The content of `run.json`.

    A field that is None by default is one that 0.1.0 did not write; see `migrations`.
    """

    id: str
    format_version: int
    state: State

    source: str
    root: str | None  # None for the demo
    layout: RecordedLayout | None = None
    subject_pattern: str | None = None
    columns: tuple[str, ...] = ()  # the options `--column`, if the source is a manifest
    limit: int | None
    as_released: bool  # whether the boxes come from a release
    annotations: list[str]  # the SHA-256 of that release's files
    doubtful_as_released: list[tuple[str, str, int, int]] = []  # the ears that it marks, by folder, file, x and y

    rules: Rules
    search_sizes: tuple[int, ...]  # empty for the detector's own
    frames_per_second: float = FRAMES_PER_SECOND
    model_folders: dict[str, str | None] | None = None  # by option; None in it stands for a shipped model
    weights: dict[str, str]  # digests, by kind of model
    graphs: dict[str, str] | None = None  # digests, by kind of model
    embedder: str | None = None  # the digest of the models behind the embeddings and `quality`
    versions: dict[str, str]

    lookalikes: list[Lookalike] | None = None  # None until identity has been measured on the tables as they are

    exclusions: list[str] = []  # the lines of the exclusion list, as last applied
    understood: dict[str, list[Removal]] | None = None  # what each of those lines removes
    erased_shards: list[str] = []

    last_build: LastBuild | None = None

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json")


class DecidedRecord(RunRecord):
    """The record of a complete run."""

    funnel: Funnel
    selection: Selection
    unmatched_decisions: int
    unmatched_exclusions: list[str]
    nearest_names: dict[str, str | None] = {}  # by unmatched line
    unmatched_same_person: list[str] = []  # names in that file which are no subject's
    applied: EditedFileDigests  # the files as they were when the verdicts were made
