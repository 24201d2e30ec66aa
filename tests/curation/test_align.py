import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as coco_mask

from curate.curation import masks
from curate.curation.align import align, long_axis, upright


def ellipse(degrees):
    return cv2.ellipse(np.zeros((200, 160), np.uint8), (80, 100), (30, 75), -degrees, 0, 360, 255, -1)


@given(st.integers(0, 10**6))
def test_the_longest_chords_are_those_that_all_pairs_give(seed):
    rng = np.random.default_rng(seed)
    corners = np.vstack(
        [rng.integers(0, 14, (5, 2)) + np.array([0, 15]), [[rng.integers(14), 0], [rng.integers(14), 44]]]
    )
    mask = cv2.fillConvexPoly(np.zeros((45, 14), np.uint8), cv2.convexHull(corners.astype(np.int32)), 1)
    points = np.argwhere(mask)[:, ::-1]
    first, second = np.triu_indices(len(points), 1)
    lengths = ((points[first] - points[second]) ** 2).sum(1)
    longest = lengths >= np.sort(lengths)[-50]
    assert np.allclose(long_axis(mask), (points[first[longest]].mean(0), points[second[longest]].mean(0)))


@pytest.mark.parametrize("degrees", [-40, -15, 0, 25])
def test_the_angle_is_counter_clockwise_and_the_crop_comes_out_upright(degrees):
    mask = ellipse(degrees)
    alignment = align(mask / 255 - 0.5, *mask.shape)
    assert alignment.angle == pytest.approx(degrees, abs=2)
    assert (alignment.top[0] < alignment.bottom[0] - 5) == (degrees > 0)
    crop = upright(mask, alignment)
    assert crop.shape == pytest.approx((151, 61), abs=4)
    assert (crop > 127).mean() == pytest.approx(np.pi / 4, abs=0.04)


def test_a_crop_without_an_ear_is_left_as_it_is():
    crop = ellipse(0)
    assert np.array_equal(upright(crop, align(-np.ones((96, 64)), *crop.shape)), crop)


@given(st.integers(0, 10**6))
def test_a_mask_in_its_box_encodes_as_pycocotools_encodes_the_whole(seed):
    rng = np.random.default_rng(seed)
    (x, x2), (y, y2) = (np.sort(rng.choice(length + 1, 2, replace=False)) for length in (5, 3))
    whole = np.zeros((3, 5), np.uint8, order="F")
    whole[y:y2, x:x2] = rng.random((y2 - y, x2 - x)) < 0.7
    encoded = masks.encode(whole[y:y2, x:x2] > 0, (x, y, x2, y2), 3, 5)
    assert encoded["counts"] == coco_mask.encode(whole)["counts"].decode()
