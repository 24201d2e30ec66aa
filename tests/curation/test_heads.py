import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from curate.cleaning import ownership
from curate.curation.columns import FACE
from curate.curation.heads import Face, PlacedEar, heads_of

SIZE = 400


def face(x, height=120):
    return Face(x, 200, height, np.array([(x + 0.4 * height, 200), (x - 0.4 * height, 200)]), 0.9)


def ear(x, is_left=True, height=40, is_plausible=True):
    return PlacedEar((x - 8, 200 - height // 2, x + 8, 200 + height // 2), is_left, is_plausible)


def judged(ears, faces, box=(np.nan,) * 4):
    table = pd.DataFrame(heads_of(ears, faces, SIZE, SIZE)).assign(photo=0)
    photo = pd.DataFrame([box], columns=FACE).assign(width=SIZE, height=SIZE, faces=len(faces))
    return [values.tolist() for values in ownership.judge_ownership(table, photo)]


@pytest.mark.parametrize(
    ("ears", "faces", "strangers"),
    [
        pytest.param([ear(248), ear(152, False)], [face(200)], [False, False], id="both ears"),
        pytest.param([ear(248), ear(30, False)], [face(200)], [False, True], id="a bystander without a face"),
        pytest.param([ear(378)], [face(200), face(330)], [True], id="only the bystander shows an ear"),
        pytest.param([ear(12, False)], [face(60)], [False], id="a subject at the edge"),
        pytest.param([ear(268), ear(248)], [face(200)], [True, False], id="two ears for one place"),
        pytest.param(
            [ear(248, is_plausible=False), ear(262)], [face(200)], [True, False], id="a false ear takes no place"
        ),
        pytest.param([ear(60, height=30), ear(200, height=300)], [], [True, False], id="a close-up with glasses"),
        pytest.param([ear(230, height=150), ear(62)], [face(50, 30)], [False, True], id="seen from behind"),
    ],
)
def test_whose_ear_it_is(ears, faces, strangers):
    assert judged(ears, faces)[0] == strangers


def test_two_heads_alike_are_a_close_call_unless_the_source_says_which():
    ears, faces = [ear(168), ear(333)], [face(120), face(285)]
    assert judged(ears, faces) == [[False, True], [True, True]]
    assert judged(ears, faces, box=(235, 140, 100, 120)) == [[True, False], [False, False]]


@pytest.mark.parametrize(
    ("faces", "box", "is_stranger"),
    [
        pytest.param([face(200)], (10, 10, 60, 70), False, id="on no face"),
        pytest.param([face(200), face(60)], (320, 300, 200, 240), False, id="of a photo twice as large"),
        pytest.param([face(200), face(60)], (10, 140, 100, 120), True, id="perhaps on the face without ears"),
    ],
)
def test_a_box_that_holds_no_head_with_an_ear_is_doubted_and_used_only_if_it_may_fit(faces, box, is_stranger):
    assert judged([ear(248)], faces, box) == [[is_stranger], [True]]


@given(st.lists(st.integers(10, 390), max_size=6, min_size=1, unique=True), st.lists(st.integers(0, 400), max_size=3))
def test_a_photo_never_keeps_more_than_two_ears(ear_places, face_places):
    assert judged([ear(x) for x in ear_places], [face(x) for x in face_places])[0].count(False) <= 2
