import cv2
import numpy as np
import pandas as pd
import pytest

from curate.cleaning import ownership
from curate.cleaning.duplicates import hash_search
from curate.cleaning.duplicates.comparison import MIN_AGREEMENT, agreement
from curate.cleaning.duplicates.groups import worse_copies
from curate.cleaning.evidence import Evidence
from curate.cleaning.rules import RULES
from curate.cleaning.splits import assign_splits
from curate.cleaning.verdicts import verdict_columns
from curate.curation.columns import HEAD
from curate.curation.thumbnails import perceptual_hash, thumbnail
from curate.runs.reasons import REASONS
from curate.runs.settings import Rules
from tests.kit import face, variant


def photo(**columns):
    plain = {"split": "train", "folder": "a", "file_img": "1.jpg", "width": 300, "height": 300, "bytes": 1}
    unknown = dict.fromkeys(["face_x", "face_y", "face_width", "face_height", "faces", "copy_group"], np.nan)
    return pd.DataFrame([plain | unknown | {"excluded": False, "copy_elsewhere": False} | columns])


def ear(middle=210, side="left", height=50, width=20, **columns):
    box = {"x": middle - width // 2, "x2": middle - width // 2 + width, "y": 125, "y2": 125 + height}
    shape = {"height": height, "width": width, "ratio": height / width}
    return (
        box
        | shape
        | {"photo": 0, "model_side": side, "side_score": 0.99, "mask_per": 0.7, "ear_nonear": 0.95}
        | {"quality": 0.5, "yaw": 45, "angle": 0, "identity_score": np.nan}
        | dict.fromkeys(HEAD, np.nan)
        | columns
    )


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"ear_nonear": 0.8, "mask_per": 1 / 3, "height": 15, "width": 25}, None),
        ({"height": 70}, None),
        ({"ear_nonear": 0.7999, "width": 14}, "ear_score"),
        ({"width": 14, "mask_per": 0.1}, "size"),
        ({"mask_per": 0.333}, "mask"),
        ({"height": 71}, "ratio"),
        ({"quality": 0}, None),
        ({"identity_score": -9}, "identity"),
        ({"identity_score": -9, "quality": 0.1}, None),
        ({"height": 15, "width": 26}, "ratio"),
    ],
)
def test_the_papers_thresholds_are_inclusive_and_the_first_failure_is_the_reason(changes, reason):
    verdict = verdict_columns(Evidence.of_one_photo(Rules(), pd.DataFrame([ear(**changes)]), 300, 300))
    assert verdict.reason.astype(object).replace({np.nan: None}).tolist() == [reason]
    assert verdict.kept.tolist() == [reason is None]


def test_each_stored_reason_has_its_rule_in_its_order():
    assert [rule.reason for rule in RULES] == list(REASONS)


@pytest.mark.parametrize(
    ("ears", "strangers"),
    [
        ([ear(215), ear(85, "right")], [False, False]),
        ([ear(285, "right")], [True]),
        ([ear(285, "left", height=40)], [True]),
        ([ear(275), ear(200)], [True, False]),
        ([ear(170, width=30), ear(30, "right", width=30)], [False, True]),
        ([ear(255, height=75), ear(45, "right", height=75)], [False, False]),
    ],
)
def test_without_faces_ownership_comes_from_position_size_and_side(ears, strangers):
    assert ownership.judge_ownership(pd.DataFrame(ears), photo())[0].tolist() == strangers


def test_a_face_box_overrules_the_middle_of_the_photo():
    ears, clipped = (
        pd.DataFrame([ear(15, "right", height=40), ear(200)]),
        photo(face_x=15, face_y=90, face_width=80, face_height=110),
    )
    assert ownership.judge_ownership(ears, photo())[0].tolist() == [True, False]
    assert ownership.judge_ownership(ears, clipped)[0].tolist() == [False, True]


def test_rescaled_recompressed_and_mirrored_copies_are_one_group():
    rough = cv2.imdecode(cv2.imencode(".jpg", face(), [cv2.IMWRITE_JPEG_QUALITY, 25])[1], cv2.IMREAD_COLOR)
    small = cv2.resize(face(), (150, 150), interpolation=cv2.INTER_AREA)
    pictures = [face(), rough, small, np.ascontiguousarray(small[:, ::-1]), variant(1), variant(2)]
    words = hash_search.as_words(pd.Series([perceptual_hash(thumbnail(picture)) for picture in pictures]))
    groups = hash_search.copy_groups(words, np.arange(6))
    assert groups[0] >= 0
    assert groups.tolist() == [groups[0]] * 4 + [-1, -1]


@pytest.mark.parametrize(
    ("copy", "name", "copy_wins"),
    [
        pytest.param({"angle": 20, "height": 60}, "0.png", False, id="turned"),
        pytest.param({"quality": 0.52}, "1_mirrored.png", False, id="mirrored"),
        pytest.param({"quality": 0.3, "height": 100}, "0.png", False, id="enlarged and blurred"),
        pytest.param({}, "1_whole.png", True, id="the uncut original"),
        pytest.param({"height": 100}, "1_large.png", True, id="the larger original"),
        pytest.param({"quality": 0.7}, "1_sharp.png", True, id="the sharper original"),
    ],
)
def test_the_copy_with_the_best_ears_is_kept(copy, name, copy_wins):
    width = 300 if "mirrored" in name else 900
    photos = pd.concat(
        [photo(copy_group=0), photo(copy_group=0, file_img=name, width=width, bytes=99)], ignore_index=True
    )
    ears = pd.DataFrame([ear(), ear(photo=1, **copy)])
    assert worse_copies(photos, ears, np.zeros(2, bool)).tolist() == [copy_wins, not copy_wins]


def test_thumbnails_tell_a_recut_copy_from_a_changed_face():
    changed = face().copy()
    changed[220:270, 140:220] = changed[220:270, 140:220][::-1]
    recut, other = (agreement(thumbnail(face()), thumbnail(picture)) for picture in (face()[6:, 4:-5], changed))
    assert other < MIN_AGREEMENT < recut


def test_drawn_splits_are_subject_disjoint_and_stay_when_subjects_are_added():
    photos = pd.DataFrame(
        {"folder": [str(n // 2) for n in range(400)], "source_split": pd.Series([None] * 400, dtype="str")}
    )
    splits = assign_splits(photos, Rules(test_share=0.25), {})
    assert (splits.groupby(photos.folder).nunique() == 1).all()
    assert (splits == "test").mean() == pytest.approx(0.25, abs=0.08)
    assert assign_splits(photos[:100], Rules(test_share=0.25), {}).tolist() == splits[:100].tolist()
