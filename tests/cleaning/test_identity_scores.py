"""The identity rules on made-up embeddings, where it is known whose each ear is."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from curate.cleaning.duplicates import shared_ear
from curate.cleaning.identity import ear_scores, lookalikes
from curate.cleaning.identity.same_person import held_back_by_answer, joined_names, subjects_held_back
from curate.curation import vectors
from curate.curation.neighbours import nearest_neighbours

GOOD, POOR = 0.75, 0.1


def ears_of(person, count, quality=GOOD, seed=0):
    """Return embeddings and their qualities. Each has a cosine of about `quality` to the true template."""
    template = vectors.unit(np.random.default_rng(person).standard_normal(vectors.WIDTH))
    noise = vectors.unit(np.random.default_rng([person, count, seed]).standard_normal((count, vectors.WIDTH)))
    return vectors.unit(quality * template + np.sqrt(1 - quality**2) * noise), np.full(count, quality)


def fitted(folders, pictures=None):
    parts = [(subject, *part) for subject, own in folders.items() for part in own]
    table = pd.concat(pd.DataFrame({"subject": subject, "quality": quality}) for subject, _, quality in parts)
    table = table.assign(picture=np.arange(len(table)) if pictures is None else pictures, is_plausible=True)
    scores, templates = ear_scores.fit_subjects(table, vectors.pack(np.concatenate([part[1] for part in parts])))
    return table.assign(identity_score=scores), templates


@given(st.integers(8, 300), st.floats(0, 0.35), st.integers(0, 99))
def test_a_minority_of_one_other_person_is_dropped_and_no_one_else(own, share, seed):
    others = max(1, int(own * share))
    ears, _ = fitted({"ann": [ears_of(1, own, seed=seed), ears_of(2, others, seed=seed)]})
    assert ear_scores.is_stranger(ears).tolist() == [False] * own + [True] * others


@pytest.mark.parametrize(("quality", "others"), [(0.75, 100), (0.75, 55), (0.55, 100), (0.55, 60)])
def test_of_two_people_in_like_parts_one_is_doubted_and_neither_dropped(quality, others):
    ears, _ = fitted({"ann": [ears_of(1, 100, quality), ears_of(3, others, quality)]})
    assert not ear_scores.is_stranger(ears).any()
    assert ear_scores.is_doubtful(ears).sum() == pytest.approx(others, abs=5)


def pairs_of(*lines):
    return pd.DataFrame(lines, columns=["subject", "other", "decision", "score"])


def test_all_of_a_persons_folders_are_held_back_and_no_absent_one_names_them():
    pairs = pairs_of(("a", "b", "", "9.5"), ("b", "c", "same", ""), ("c", "d", "same", ""))
    homes = pd.Series({"a": "test", "b": "train", "c": "train", "d": "train", "e": "train"})
    assert subjects_held_back(pairs, homes, undecided_too=True) == ["b", "c", "d"]
    assert subjects_held_back(pairs, homes, undecided_too=False) == []
    assert joined_names(pairs, among=["c", "d"]) == {"d": "c"}


@pytest.mark.parametrize(
    ("score", "released", "held_back"), [("9.0", [], ["a"]), ("8.9", [], []), ("", [], []), ("20", ["a"], [])]
)
def test_a_guess_holds_back_no_test_subject(score, released, held_back):
    pairs, homes = pairs_of(("a", "b", "", score)), pd.Series({"a": "train", "b": "test"})
    assert held_back_by_answer(pairs, homes, True, released, 0) == {"": held_back, "same": ["b"], "different": []}


def templates_of(directions, genders=None):
    names = [f"{number:05}" for number in range(len(directions))]
    return ear_scores.Templates(names, vectors.unit(directions), np.array(genders or [""] * len(names), object))


def with_a_twin(count, cosine=0.85):
    """Return random templates, of which the first two have this cosine."""
    directions = vectors.unit(np.random.default_rng(0).standard_normal((count, vectors.WIDTH)))
    across = vectors.unit(directions[1] - (directions[1] @ directions[0]) * directions[0])
    directions[1] = cosine * directions[0] + np.sqrt(1 - cosine**2) * across
    return directions


def test_a_pairs_score_is_the_same_among_few_subjects_and_many_and_lower_across_genders():
    (alone,) = lookalikes.lookalikes_within(templates_of(with_a_twin(2)))
    for count in (10, 3000):
        assert lookalikes.lookalikes_within(templates_of(with_a_twin(count))) == [alone]
    (across,) = lookalikes.lookalikes_within(templates_of(with_a_twin(2), ["f", "m"]))
    assert across.score == pytest.approx(alone.score - 3)


def test_what_one_studio_gives_all_its_subjects_lists_no_pair():
    studio = vectors.unit(np.ones(vectors.WIDTH))
    found = lookalikes.lookalikes_within(templates_of(with_a_twin(200, 0.95) + 2 * studio))
    assert [pair[:2] for pair in found] == [("00000", "00001")]


@pytest.mark.parametrize(("ratio", "is_dropped"), [(1.7, True), (2.6, False)])
def test_an_unlike_ear_is_dropped_only_if_its_own_subject_is_known_from_a_like_view(ratio, is_dropped):
    ears, _ = fitted({"ann": [ears_of(1, 10), ears_of(2, 2)], "bo": [ears_of(3, 10)]})
    ears["ratio"] = [1.6] * 10 + [ratio] * 2 + [2.6] * 10
    ears["identity_score"] = ear_scores.with_unseen_views_spared(ears.identity_score.to_numpy(), ears)
    assert ear_scores.is_stranger(ears).tolist() == [False] * 10 + [is_dropped] * 2 + [False] * 10
    assert ear_scores.is_doubtful(ears).sum() == 2


def test_a_poor_ear_is_not_suspected_whoever_it_belongs_to():
    ears, _ = fitted({"ann": [ears_of(1, 40), ears_of(1, 30, POOR), ears_of(2, 10, POOR)]})
    assert not ear_scores.is_doubtful(ears).any()


def test_a_subject_with_few_pictures_is_left_alone():
    assert fitted({"ann": [ears_of(1, 3), ears_of(2, 1)]})[0].identity_score.isna().all()
    many_ears_of_few_pictures = fitted({"ann": [ears_of(1, 19), ears_of(2, 1)]}, np.arange(20) // 5)[0]
    assert many_ears_of_few_pictures.identity_score.isna().all()


def test_copies_of_a_wrong_picture_do_not_raise_each_others_scores():
    wrong = tuple(np.repeat(values, 30, axis=0) for values in ears_of(2, 1))
    ears, _ = fitted({"ann": [ears_of(1, 10), wrong]}, np.arange(40).clip(max=10))
    assert ear_scores.is_stranger(ears).tolist() == [False] * 10 + [True] * 30


def test_one_person_under_two_names_is_listed_among_many():
    folders = {f"n{person:03}": [ears_of(person, 12)] for person in range(300)} | {"alias": [ears_of(7, 9)]}
    (pair,) = lookalikes.lookalikes_within(fitted(folders)[1])
    assert pair[:2] == ("alias", "n007")


@given(st.integers(2, 60), st.integers(1, 11))
def test_the_nearest_neighbours_are_those_that_all_pairs_give(count, wanted):
    points = vectors.unit(np.random.default_rng(count).standard_normal((count, 8)))
    cosines, wanted = points @ points.T - 9 * np.eye(count), min(wanted, count - 1)
    assert nearest_neighbours(points, wanted).indices.tolist() == np.argsort(-cosines)[:, :wanted].tolist()


def test_twins_are_listed_among_more_subjects_than_are_compared_with_each_other():
    directions = vectors.unit(np.random.default_rng(0).standard_normal((20_000, vectors.WIDTH)))
    directions[:200] = vectors.unit(directions[-200:] + 0.6 * directions[:200])  # a cosine of 0.85
    pairs = lookalikes.lookalikes_within(templates_of(directions))
    assert {int(pair.other) - int(pair.subject) for pair in pairs} == {19_800}
    assert len(pairs) >= 195


@pytest.mark.parametrize("count", [50, 20_000])
def test_copied_ears_are_proposed_however_many_the_subject_has(count):
    embeddings = ears_of(1, count)[0]
    embeddings[:20] = vectors.unit(embeddings[-20:] + 0.2 * ears_of(2, 20)[0])
    first, second = shared_ear.proposals(vectors.pack(embeddings), np.arange(count))
    assert set(second - first) == {count - 20}
    assert len(first) >= 19


def test_packing_keeps_cosines():
    embeddings = ears_of(1, 100)[0]
    back = vectors.unit(vectors.pack(embeddings))
    assert back @ back.T == pytest.approx(embeddings @ embeddings.T, abs=0.005)
