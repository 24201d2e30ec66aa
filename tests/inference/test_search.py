import cv2
import numpy as np
import pytest
import skimage.data
from hypothesis import given
from hypothesis import strategies as st

from curate import find_ears
from curate.assessment import scenes
from curate.assessment.scenes import on_a_background
from curate.curation.geometry import overlaps
from curate.inference.detector import views
from curate.inference.detector.interface import Photo
from curate.inference.detector.search import CompactDetector
from curate.inference.models import load_detector
from tests.kit import face


@pytest.fixture(scope="module")
def ear():
    return next(ear for ear in find_ears(face()) if ear.side == "left")


def test_a_small_head_at_the_edge_of_a_large_frame_keeps_its_ear(ear):
    frame = np.full((1500, 2400, 3), 110, np.uint8)
    frame[900:1080, 20:200] = cv2.resize(face(), (180, 180), interpolation=cv2.INTER_AREA)
    (found,) = (each for each in find_ears(frame, min_size=5) if each.side == "left")
    assert overlaps(found.box, np.array(ear.box) / 2 + (20, 900) * 2)[0, 0] > 0.6


def test_an_ear_that_fills_the_frame_is_found_whole(ear):
    x, y, x2, y2 = ear.box
    close = cv2.resize(face()[y - 10 : y2 + 10, x - 15 : x2 + 15], None, fx=8, fy=8, interpolation=cv2.INTER_CUBIC)
    (found,) = find_ears(close)
    assert overlaps(found.box, 8 * np.array([15, 10, 15 + x2 - x, 10 + y2 - y]))[0, 0] > 0.6


@pytest.mark.parametrize("degrees", [-40, 40, 90, 180, 270])
def test_a_turned_head_never_gives_the_wrong_side(ear, degrees):
    middle = cv2.getRotationMatrix2D((180, 180), degrees, 1) @ [*np.add(ear.box[:2], ear.box[2:]) / 2, 1]
    found = find_ears(scenes.turned(face(), degrees))
    for each in found:
        is_that_ear = np.linalg.norm(np.add(each.box[:2], each.box[2:]) / 2 - middle) < 40
        assert each.side == ("left" if is_that_ear else "right")
    assert found or abs(degrees) > 45


def test_a_portrait_is_searched_once_and_an_empty_photo_down_to_small_ears():
    shipped, shapes = load_detector(None, ()), []
    counting = CompactDetector(
        lambda batch: shapes.extend([batch.shape[1:3]] * len(batch)) or shipped.search(batch),
        shipped.inspect,
        sees_faces=True,
        start=shipped.start,
    )
    assert len(counting([Photo(face())])[0].faces) == 1
    assert shapes == [(160, 160)]
    assert counting([Photo(np.zeros((1000, 1000, 3), np.uint8))])[0].ears == []
    assert max(shapes) >= (700, 700)


@given(st.integers(1, 9000), st.integers(1, 7000))
def test_the_views_of_any_photo_cover_it_in_tiles_that_the_network_takes(height, width):
    photo = Photo(np.zeros((1, 1, 3), np.uint8), (height, width))
    for size in (160, *views.finer_sizes(photo, 160)):
        tiles = list(views.whole(photo, size))
        regions = np.array([tile.region for tile in tiles])
        assert [*regions.min(0)[:2], *regions.max(0)[2:]] == [0, 0, width, height]
        assert (regions[:, 2:] - regions[:, :2]).prod(1).sum() >= height * width
        assert all(max(tile.padded_shape) <= 1056 for tile in tiles)


@pytest.mark.parametrize("background", ["coffee", "rocket", "chelsea"])
def test_a_false_face_in_a_busy_background_neither_ends_the_search_nor_owns_the_photo(background):
    scene = on_a_background(getattr(skimage.data, background)(), 260, (2000, 3000), face())
    ears = find_ears(scene)
    assert ears
    assert all(1370 < ear.box[0] < 1630 and 870 < ear.box[1] < 1130 for ear in ears)
