import cv2
import numpy as np

from curate.curation import crops
from curate.files.pixels import to_png
from tests.kit import face


def test_a_stored_crop_comes_back_with_what_opencv_4_10_has(monkeypatch):
    monkeypatch.delattr(cv2, "IMREAD_COLOR_RGB", raising=False)
    assert np.array_equal(crops.from_png(to_png(face())), face())
