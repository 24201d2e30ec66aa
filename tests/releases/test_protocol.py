import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from curate.releases.protocol import Protocol

photos = st.lists(st.sampled_from([["left"], ["right"], ["left", "right"]]), min_size=1, max_size=8)


def table(subjects):
    """Return a table of ears. `subjects` has a list of photos for each subject, and a list of sides for each photo."""
    rows = [
        (f"{subject}-{photo}-{side}", f"s{subject}", side, f"{subject}/{photo}")
        for subject, own in enumerate(subjects)
        for photo, sides in enumerate(own)
        for side in sides
    ]
    return pd.DataFrame(rows, columns=["ear_id", "subject", "side", "session"])


@settings(max_examples=20)
@given(st.lists(photos, min_size=1, max_size=14), st.integers(0, 9))
def test_the_lists_keep_their_promises(subjects, seed):
    ears = table(subjects)
    protocol, by_id = Protocol.draw(ears, seed, {}), ears.set_index("ear_id")
    assert protocol.folds.value_counts().min() >= min(5, len(subjects))
    for kind, pairs in protocol.pairs.items():
        one, other = (by_id.loc[pairs[name]].set_axis(pairs.index) for name in ("ear_id_1", "ear_id_2"))
        assert ((one.side == other.side) == (kind == "same_side")).all()
        assert ((one.subject == other.subject) == (pairs.genuine == 1)).all()
        assert (one.session != other.session).all()
        assert list(protocol.folds[one.subject]) == list(protocol.folds[other.subject]) == list(pairs.fold)
        assert len(set(map(frozenset, zip(pairs.ear_id_1, pairs.ear_id_2, strict=True)))) == len(pairs)
        again = Protocol.draw(ears.sample(frac=1, random_state=seed), seed, {}).pairs[kind]
        assert again.to_numpy().tolist() == pairs.to_numpy().tolist()
    gallery, probes = by_id.loc[protocol.gallery.ear_id], by_id.loc[protocol.probes.ear_id]
    assert sorted([*gallery.index, *probes.index]) == sorted(by_id.index)
    assert not set(gallery.session) & set(probes.session)
    assert set(probes.subject + probes.side) <= set(gallery.subject + gallery.side)


def test_one_subject_does_not_give_most_of_the_genuine_pairs():
    pairs = Protocol.draw(table([[["left"]] * 30] + [[["left"]] * 3] * 16), 0, {}).pairs["same_side"]
    assert pairs.ear_id_1[pairs.genuine == 1].str.split("-").str[0].value_counts().tolist() == [9] + [3] * 16
    assert (pairs.genuine == 0).sum() > 3 * pairs.genuine.sum()


def test_subjects_keep_their_folds_as_others_come_and_go():
    first = Protocol.draw(table([[["left"]] * 2] * 6), 0, {}).folds
    second = Protocol.draw(table([[]] + [[["left"]] * 2] * 19), 0, first.to_dict()).folds
    assert second[first.index[1:]].equals(first[1:])
    assert sorted(second.value_counts()) == [6, 6, 7]


@given(st.lists(st.integers(1, 5), max_size=8), st.integers(0, 8))
def test_no_new_subject_is_alone_in_a_fold(earlier_folds, new_subjects):
    earlier = {f"s{number}": fold for number, fold in enumerate(earlier_folds)}
    subjects = max(2, len(earlier) + new_subjects)
    folds = Protocol.draw(table([[["left"]] * 2] * subjects), 0, earlier).folds
    assert folds[list(earlier)].to_dict() == earlier
    assert (folds.drop(list(earlier)).map(folds.value_counts()) >= 2).all()
