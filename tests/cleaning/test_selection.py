import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from curate.cleaning.identity.same_person import subjects_held_back
from curate.cleaning.selection import LastRelease, select
from curate.runs.settings import Rules

SMALL = {"min_train_ears": 2, "min_test_ears": 2}


def ears_of(counts, split="test", per_photo=1, spread=30, first=0):
    """Return a table of kept ears, with as many for each subject as `counts` says."""
    rng = np.random.default_rng(first)
    rows = [
        (f"{name}-{n}", split, name, f"{name}/{n // per_photo}", 60 + rng.integers(spread + 1), 30)
        for name, count in counts.items()
        for n in range(first, first + count)
    ]
    ears = pd.DataFrame(rows, columns=["ear_id", "split", "folder", "photo", "height", "width"])
    return ears.assign(ratio=ears.height / ears.width, yaw=0, was_final=False)


def chosen(ears, earlier=None, **rules):
    """Return the selected ears and the record. A subject's gender is the first letter of their name."""
    names = sorted({*ears.folder, *(earlier.ear_counts.folder if earlier else ())})
    genders = pd.DataFrame({"gender": [name[0] for name in names]}, names)
    selected, record = select(ears.reset_index(drop=True), genders, Rules(**SMALL | rules), earlier)
    return ears[selected], record


@settings(max_examples=15)
@given(st.integers(0, 1000))
def test_it_takes_varied_subjects_mixes_genders_and_ignores_row_order(seed):
    ears = pd.concat(
        [
            ears_of({"few": 4, "varied": 9}, "train"),
            ears_of({"dull": 9}, "train", spread=0),
            ears_of(dict.fromkeys(["m1", "m2", "m3", "m4", "f1"], 8)),
        ]
    )
    rules = {"min_train_ears": 5, "train_subjects": 1, "test_subjects": 2, "test_ears": 6, "seed": seed}
    final, record = chosen(ears, **rules)
    assert record["train"] == ["varied"]
    assert [name[0] for name in record["test"]] == ["f", "m"]
    assert sorted(final.folder.value_counts()) == [6, 6, 9]
    assert set(chosen(ears.sample(frac=1, random_state=seed), **rules)[0].ear_id) == set(final.ear_id)


def test_the_counts_are_upper_limits_and_two_ears_of_one_photo_do_not_qualify():
    ears = pd.concat([ears_of({"one photo": 2, "two photos": 4}, per_photo=2), ears_of({"a": 300, "b": 1}, "train")])
    final, record = chosen(ears, train_ears=100)
    assert final.folder.value_counts().to_dict() == {"a": 100, "two photos": 4}
    assert (record["problem"], record["eligible_train_subjects"], record["eligible_test_subjects"]) == (None, 1, 1)
    assert "no train subject has 2 or more kept ears in 2 or more photos" in chosen(ears[:2])[1]["problem"]


@settings(max_examples=15)
@given(st.integers(0, 1000))
def test_a_capped_subject_still_has_two_photos(seed):
    assert chosen(ears_of({"a": 4}, per_photo=2), test_ears=2, seed=seed)[0].photo.nunique() == 2


def test_balancing_evens_out_subjects_and_their_ears():
    ears = ears_of({"f1": 4, "f2": 8, "m1": 30, "m2": 30, "m3": 30, "m4": 30, "x": 1}, "train")
    final, record = chosen(ears, balance="Gender")
    assert final.folder.str[0].value_counts().to_dict() == {"f": 12, "m": 12}
    assert record["balanced"]["train"] == {"f": 2, "m": 2, "x": 0}
    assert "no subject has a site" in chosen(ears, balance="site")[1]["problem"]


@settings(max_examples=15)
@given(st.data(), st.sampled_from(["train", "test"]), st.sampled_from(["", "gender"]))
def test_a_later_release_loses_only_what_was_removed_and_gains_nothing_without_new_ears(data, split, balance):
    sizes = st.dictionaries(st.sampled_from(["f1", "f2", "f3", "m1", "m2", "m3", "m4"]), st.integers(1, 9), min_size=1)
    rules = {f"{split}_subjects": 4, f"{split}_ears": 5, "balance": balance}
    ears = ears_of(data.draw(sizes), split)
    first, _ = chosen(ears, **rules)
    earlier = LastRelease(first.groupby(["split", "folder"]).size().reset_index(name="ears"), Rules(**SMALL | rules))
    ears["was_final"] = ears.ear_id.isin(first.ear_id)
    assert set(chosen(ears, earlier, **rules)[0].ear_id) == set(first.ear_id)

    removed = data.draw(st.sets(st.sampled_from(list(ears.ear_id)), max_size=len(ears) - 1))
    left = ears[~ears.ear_id.isin(removed)]
    second, _ = chosen(left, earlier, **rules)
    assert set(second.ear_id) >= set(first.ear_id) - removed
    assert balance or set(second.ear_id) == set(first.ear_id) - removed

    third, _ = chosen(pd.concat([left, ears_of(data.draw(sizes), split, first=100)]), earlier, **rules)
    assert set(third.ear_id) >= set(first.ear_id) - removed
    assert third.folder.nunique() <= 4
    assert (third.folder.value_counts() <= 5).all()


def test_nobody_moves_up_into_the_place_of_a_removed_subject_of_a_balanced_release():
    ears, rules = ears_of({"f1": 4, "m1": 9, "m2": 9, "m3": 9}), Rules(**SMALL, balance="gender")
    first, _ = chosen(ears, balance="gender")
    earlier = LastRelease(first.groupby(["split", "folder"]).size().reset_index(name="ears"), rules)
    left = ears[ears.folder != first.folder.iloc[-1]].assign(was_final=lambda ears: ears.ear_id.isin(first.ear_id))
    assert set(chosen(left, earlier, balance="gender")[0].folder) == {"f1"}


def test_a_stricter_rule_applies_to_released_subjects_too():
    ears = ears_of({"a": 3, "b": 9}).assign(was_final=True)
    earlier = LastRelease(pd.DataFrame({"split": "test", "folder": ["a", "b"], "ears": [3, 9]}), Rules(**SMALL))
    assert chosen(ears, earlier, min_test_ears=4, test_ears=6)[0].folder.value_counts().to_dict() == {"b": 6}


def test_of_two_subjects_who_are_one_person_the_released_one_stays():
    pairs = pd.DataFrame({"subject": ["new"], "other": ["old"], "decision": ["same"], "score": [""]})
    homes = pd.Series({"new": "train", "old": "test"})
    assert subjects_held_back(pairs, homes, True) == ["old"]
    assert subjects_held_back(pairs, homes, True, released=["old"]) == ["new"]
    assert subjects_held_back(pairs, homes, True, released=["old", "new"]) == ["old"]


@pytest.mark.parametrize("spread_views", [True, False])
def test_a_capped_subject_keeps_a_spread_of_views(spread_views):
    ears = ears_of({"a": 200}).assign(yaw=[85] * 2 + [45] * 8 + [5] * 190)
    final, _ = chosen(ears, test_ears=8, spread_views=spread_views)
    assert (final.yaw.value_counts().to_dict() == {5: 3, 45: 3, 85: 2}) == spread_views
