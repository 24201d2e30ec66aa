"""Choose the subjects and ears of the final release from the kept ears.

In each split, the subjects with enough ears and photos are put in order of preference, and the first are taken, each
with a limited number of ears. With `--balance`, every value of an attribute gets about as many subjects and ears as the
others. Random choices use a seeded hash, so they do not depend on the order of the rows.

Releases stay comparable: what the last release holds is chosen first. An ear or subject that has been removed since
then still counts against the limits, so that nothing new replaces it.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from curate.curation.seeded import seeded_hashes
from curate.inference.quality import YAW_BANDS
from curate.runs.record import Selection
from curate.runs.released import Place, Released
from curate.runs.settings import Rules

_SPLITS = ("train", "test", "val")  # a subject who has photos in several is chosen for the first that takes them
_NO_LIMIT = 2**31


class LastRelease(NamedTuple):
    """What the selection needs to know of a run's last release."""

    ear_counts: pd.DataFrame  # `split`, `folder` and the number of `ears` of each subject in its final lists
    rules: Rules

    @classmethod
    def of(cls, released: Released, joined_names: dict[str, str]) -> "LastRelease | None":
        """Return a run's last release, if it has one.

        `joined_names` maps a subject to the other name of the same person, under which both are counted.
        """
        if released.lines.empty:
            return None
        final = released.lines[released.lines.place == Place.FINAL]
        counts = final.groupby(["split", "folder"]).size().reset_index(name="ears")
        counts["folder"] = counts.folder.replace(joined_names)
        return cls(counts.groupby(["split", "folder"], as_index=False).sum(), released.history.rules)


@dataclass(frozen=True)
class _Limits:
    """The limits of one split: what a subject needs to be eligible, and how much is taken."""

    min_ears: int
    min_photos: int
    max_subjects: int
    max_ears: int  # of one subject

    @classmethod
    def of(cls, rules: Rules, split: str) -> Self:
        """Return the limits that the rules give this split. The val split has those of the test split."""
        if split == "train":
            max_ears = rules.train_ears or _NO_LIMIT  # 0 means all
            return cls(rules.min_train_ears, rules.min_train_photos, rules.train_subjects, max_ears)
        return cls(rules.min_test_ears, rules.min_test_photos, rules.test_subjects, rules.test_ears)

    def is_stricter_than(self, other: "_Limits") -> bool:
        return self.min_ears > other.min_ears or self.min_photos > other.min_photos

    def __str__(self) -> str:
        ears = f"{self.min_ears} or more kept ears"
        return f"{ears} in {self.min_photos} or more photos" if self.min_photos > 1 else ears


def select(
    ears: pd.DataFrame, attributes: pd.DataFrame, rules: Rules, earlier: LastRelease | None = None
) -> tuple[np.ndarray, Selection]:
    """Return which of these kept ears are in the final release, and a record of the choice.

    `ears` has `ear_id`, `split`, `folder` (the subject), `photo`, `height`, `width`, `ratio` (height / width),
    `yaw` and `was_final` (whether the last final release holds the ear). `attributes` has a row for each subject.
    """
    earlier = earlier or LastRelease(pd.DataFrame({"split": [], "folder": [], "ears": []}), rules)
    selected, record = np.zeros(len(ears), bool), Selection(problem=None)
    if rules.balance and (rules.balance not in attributes or attributes[rules.balance].isna().all()):
        return selected, Selection(problem=f"no subject has a {rules.balance} to balance by (give --attributes)")
    taken: set[str] = set()
    for split in _SPLITS:
        released = earlier.ear_counts
        released_elsewhere = set(released.folder) - set(released.folder[released.split == split])
        rows = np.flatnonzero((ears.split == split) & ~ears.folder.isin(list(taken | released_elsewhere)))
        if split == "val" and not len(rows):
            continue
        choice = _SplitSelection(split, ears.iloc[rows], attributes, rules, earlier)
        selected[rows] = choice.chosen_ears()
        taken |= set(choice.chosen.index)
        record[split] = sorted(choice.chosen.index)  # type: ignore[literal-required]
        record[f"eligible_{split}_subjects"] = int(choice.eligible.has_enough.sum())  # type: ignore[literal-required]
        if held := int((~choice.chosen.has_enough).sum()):
            record.setdefault("held", {})[split] = held
        if genders := choice.subjects_by_gender():
            record.setdefault("genders", {})[split] = genders
        if rules.balance:
            record.setdefault("balanced", {})[split] = choice.subjects_by_group()
    if not taken:
        record["problem"] = _why_nobody_is_chosen(record, rules)
    return selected, record


def minimums_in_words(rules: Rules, split: str) -> str:
    """Return what a subject of this split needs, such as "2 or more kept ears in 2 or more photos"."""
    return str(_Limits.of(rules, split))


def _why_nobody_is_chosen(record: Selection, rules: Rules) -> str:
    if record["eligible_train_subjects"] or record["eligible_test_subjects"]:
        return "the limits leave room for no subject (change --train-subjects or --test-subjects)"
    train_minimums, test_minimums = minimums_in_words(rules, "train"), minimums_in_words(rules, "test")
    return (
        f"no train subject has {train_minimums}, and no test subject has {test_minimums} "
        "(change --min-train-ears and --min-test-ears, or --min-train-photos and --min-test-photos)"
    )


class _SplitSelection:
    """The selection within one split. `eligible` and `chosen` have a row for each subject, in order of preference."""

    def __init__(
        self, split: str, ears: pd.DataFrame, attributes: pd.DataFrame, rules: Rules, earlier: LastRelease
    ) -> None:
        self._split, self._ears, self._rules = split, ears, rules
        self._limits = _Limits.of(rules, split)
        self._released_ears = earlier.ear_counts[earlier.ear_counts.split == split].set_index("folder").ears
        self._is_newly_balanced = bool(rules.balance) and rules.balance != earlier.rules.balance
        self._subjects = self._describe_subjects(attributes)
        self._removed = self._removed_subjects(attributes)
        is_stricter = self._limits.is_stricter_than(_Limits.of(earlier.rules, split))
        self.eligible = self._by_preference(self._subjects[self._is_eligible(keep_released=not is_stricter)])
        self.chosen = self._chosen_subjects()

    def _describe_subjects(self, attributes: pd.DataFrame) -> pd.DataFrame:
        """Return a row for each subject who has a kept ear.

        `released_ears` counts their ears in the last final release, and `released_ears_kept` those that are still kept.
        `has_enough` says whether they reach the minimums.
        `group` is their value of the attribute that is balanced, such as "f" for gender.
        """
        subjects = self._ears.groupby("folder").agg(
            ears=("photo", "size"), photos=("photo", "nunique"), released_ears_kept=("was_final", "sum")
        )
        known = attributes.reindex(subjects.index)
        return subjects.assign(
            released_ears=self._released_ears.reindex(subjects.index, fill_value=0),
            is_released=subjects.index.isin(self._released_ears.index),
            has_enough=(subjects.ears >= self._limits.min_ears) & (subjects.photos >= self._limits.min_photos),
            gender=known.gender.fillna("") if "gender" in known else "",
            group=known[self._rules.balance] if self._rules.balance else "",
        )

    def _removed_subjects(self, attributes: pd.DataFrame) -> pd.DataFrame:
        """Return the released subjects who have no kept ear now, with their `released_ears` and `group`."""
        released_ears = self._released_ears.drop(self._subjects.index, errors="ignore")
        groups = attributes[self._rules.balance].reindex(released_ears.index) if self._rules.balance else ""
        return released_ears.to_frame("released_ears").assign(group=groups)

    def _is_eligible(self, keep_released: bool) -> pd.Series:
        """Return which subjects may be chosen. With `keep_released`, a released subject need not reach the minimums."""
        subjects = self._subjects
        qualifies = subjects.has_enough | (subjects.is_released & keep_released)
        return qualifies & (subjects.group.notna() | self._is_exempt_from_balancing(subjects))

    def _is_exempt_from_balancing(self, subjects: pd.DataFrame) -> pd.Series:
        """Return which subjects balancing cannot remove: the released ones, unless the balanced attribute is new."""
        return subjects.is_released & (not self._is_newly_balanced)

    def _by_preference(self, subjects: pd.DataFrame) -> pd.DataFrame:
        """Return the subjects in the order in which they are chosen.

        Released subjects come first. For training, the most varied come next. For a test, the genders take turns, and
        a seeded hash orders the subjects of each.
        """
        subjects = subjects.assign(is_new=~subjects.is_released)
        if self._split == "train":
            subjects = subjects.assign(variety=self._variety(subjects.index))
            return subjects.sort_values(["is_new", "variety"], ascending=[True, False], kind="stable")
        subjects = subjects.assign(seeded_hash=seeded_hashes(subjects.index, self._rules.seed))
        subjects = subjects.sort_values(["is_new", "seeded_hash"])
        subjects = subjects.assign(rank_in_gender=subjects.groupby("gender").cumcount())
        return subjects.sort_values(["is_new", "rank_in_gender", "seeded_hash"])

    def _variety(self, subjects: Collection[str]) -> pd.Series:
        """Return how varied each subject's ears are: their rank by spread of ear size, plus that by spread of ratio."""
        ears = self._ears
        shapes = pd.DataFrame({"size": np.log(ears.height.astype(float) * ears.width) / 2, "ratio": np.log(ears.ratio)})
        spreads = shapes.groupby(ears.folder).std(ddof=0).round(9)  # so that rounding errors break no ties
        return spreads.reindex(subjects).rank().sum(axis=1)

    def _chosen_subjects(self) -> pd.DataFrame:
        """Return the first eligible subjects that the limit has room for, equally many of each group if balanced."""
        eligible, max_subjects = self.eligible, self._limits.max_subjects
        # Removed subjects keep their places, but they never push out a released subject.
        released_count = min(max_subjects, int(eligible.is_released.sum()))
        room = max(max_subjects - len(self._removed), released_count)
        if self._rules.balance and eligible.group.notna().any():
            groups = pd.concat([self._removed.group, eligible.group])
            group_sizes = groups.value_counts()
            subjects_per_group = min(group_sizes.min(), max(1, max_subjects // len(group_sizes)))
            rank_in_group = groups.groupby(groups).cumcount()[eligible.index]
            eligible = eligible[(rank_in_group < subjects_per_group) | self._is_exempt_from_balancing(eligible)]
        return eligible[:room]

    def subjects_by_group(self) -> dict[str, int]:
        """Return the number of chosen subjects in each group, with 0 for a group in which nobody is eligible."""
        groups = sorted(self._subjects.group.dropna().unique())
        return self.chosen.group.value_counts().reindex(groups, fill_value=0).to_dict()

    def subjects_by_gender(self) -> dict[str, int]:
        """Return the number of chosen subjects of each gender that the split has; nothing if no gender is known."""
        genders = sorted(self._subjects.gender.unique())
        counts = self.chosen.gender.value_counts().reindex(genders, fill_value=0)
        return counts.rename({"": "unknown"}).to_dict() if any(genders) else {}

    def chosen_ears(self) -> np.ndarray:
        """Return which of the split's ears are chosen.

        A subject with more ears than their quota gives their released ears first, then one ear from each of enough
        photos to reach the minimum, then others in the order of a seeded hash. With `spread_views`, the bands of yaw
        take turns in that order.
        """
        quotas = self._ear_quotas()
        is_chosen = self._ears.folder.isin(quotas.index).to_numpy().copy()
        rows_over_quota = np.flatnonzero(self._ears.folder.isin(quotas.index[quotas < self.chosen.ears]))
        ears = self._ears.iloc[rows_over_quota].set_axis(rows_over_quota)
        ears = ears.assign(seeded_hash=seeded_hashes(ears.ear_id, self._rules.seed))
        ears = ears.sort_values("seeded_hash", kind="stable")
        if self._rules.spread_views:
            turn = ears.groupby([ears.folder, np.digitize(ears.yaw, YAW_BANDS[1:-1])]).cumcount()
            ears = ears.take(np.argsort(turn.to_numpy(), kind="stable"))
        is_first_of_photo = ~ears.photo.duplicated()
        photos_so_far = is_first_of_photo.groupby(ears.folder).cumsum()
        ears["is_needed"] = is_first_of_photo & (photos_so_far <= self._limits.min_photos)
        ears = ears.sort_values(["was_final", "is_needed"], ascending=False, kind="stable")
        is_chosen[ears.index] = ears.groupby("folder").cumcount() < quotas[ears.folder].to_numpy()
        return is_chosen

    def _ear_quotas(self) -> pd.Series:
        """Return each chosen subject's quota: the most ears that they may give.

        The quota is the subject's cap, less the ears removed since the last release. It still has room for all their
        released ears that are kept, unless `max_ears` is now lower or the balanced attribute is new.
        """
        chosen, max_ears = self.chosen, self._limits.max_ears
        removed_ears = chosen.released_ears - chosen.released_ears_kept
        caps = pd.Series(max_ears, chosen.index)
        if self._rules.balance and chosen.group.notna().any():
            caps = self._balancing_caps(chosen.ears + removed_ears)
        staying_ears = chosen.released_ears_kept.clip(upper=caps if self._is_newly_balanced else max_ears)
        return np.maximum(staying_ears, caps - removed_ears)

    def _balancing_caps(self, ear_counts: pd.Series) -> pd.Series:
        """Return a cap on each chosen subject's ears, so that every group gives about as many as the smallest.

        No cap is below `min_photos`, since a subject must give one ear from each of that many photos.
        """
        limits = self._limits
        counts = pd.concat([ear_counts, self._removed.released_ears]).astype(int).clip(upper=limits.max_ears)
        by_group = counts.groupby(pd.concat([self.chosen.group, self._removed.group]))
        cap_of_group = by_group.agg(_cap_for_total, total=by_group.sum().min()).clip(lower=limits.min_photos)
        return self.chosen.group.map(cap_of_group).fillna(limits.max_ears).clip(upper=limits.max_ears)


def _cap_for_total(counts: pd.Series, total: int) -> int:
    """Return the one cap on all these counts that brings their sum nearest to `total`."""
    if counts.sum() <= total:
        return _NO_LIMIT
    caps = np.arange(1, counts.max() + 1)
    counts_reaching_cap = len(counts) - np.searchsorted(np.sort(counts), caps)
    sum_under_cap = np.cumsum(counts_reaching_cap)  # the sum of min(count, cap), for each cap
    return int(caps[np.abs(sum_under_cap - total).argmin()])
