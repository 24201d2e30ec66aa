"""Tell a copy of a photo from a similar photo, by comparing the fine detail of their thumbnails.

One thumbnail is registered to the other with an affine map, and both are band-pass filtered. A copy then agrees
everywhere. Another shot of the same person differs somewhere, such as at the mouth, so the worst region decides.
"""

import cv2
import numpy as np

MIN_AGREEMENT = 0.82  # of copies with near hashes; different photos of one person in the London Set reach 0.79
MIN_FAR_AGREEMENT = 0.92  # of copies with far hashes; such photos reach 0.89
FAR_DISTANCE = 56  # two hashes are far if more bits than this differ

_MIN_BRIGHTNESS_RATIO = 1.03  # of two thumbnails' means; from here on one counts as brightened
_MAX_ROTATION_TERMS = 0.02  # the two off-diagonal terms of an affine map together; about half a degree
_BORDER_PIXELS = 8  # of a thumbnail, which are not compared
_ECC_MAX_ITERATIONS = 15
_ECC_TOLERANCE = 1e-4
_ECC_BLUR_PIXELS = 3
_DETAIL_FINE_SIGMA_PIXELS = 0.7
_DETAIL_COARSE_SIGMA_PIXELS = 1.5
_MIN_CONTRAST = 1e-3  # grey levels; avoids a division by zero
_WINDOW_SIGMA_PIXELS = 2.5  # of the neighbourhood in which agreement is measured
_NOISE_ENERGY = 8  # squared grey levels; lets blank regions agree despite their noise


def agreement(first: np.ndarray, second: np.ndarray, is_close_up: bool = False) -> float:
    """Return how well two thumbnails' fine detail agrees in the region where it agrees least; 1 is a perfect match.

    A face changes from shot to shot, but an ear does not. So two close-ups, which show no face, get 0 unless they are
    almost identical.
    """
    first, second = _with_equal_tones(first.astype(np.float32), second.astype(np.float32))
    matrix = register(first, second, np.eye(2, 3))
    if matrix is None:
        return 0.0
    inner = np.zeros(first.shape, bool)
    inner[_BORDER_PIXELS:-_BORDER_PIXELS, _BORDER_PIXELS:-_BORDER_PIXELS] = True
    one, other = fine_detail(first, warped(second, matrix), inner)
    lowest = float(local_agreement(one, other)[inner].min())
    if is_close_up and (_is_rotated(matrix) or lowest < MIN_FAR_AGREEMENT):
        return 0.0
    return lowest


def _with_equal_tones(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return both thumbnails, with the histogram of a clearly darker one matched to that of the brighter one.

    Brightening a photo wipes out the detail of its lightest parts, and this does the same to the original.
    """
    if first.mean() > _MIN_BRIGHTNESS_RATIO * second.mean():
        return first, _matched_to(second, first)
    if second.mean() > _MIN_BRIGHTNESS_RATIO * first.mean():
        return _matched_to(first, second), second
    return first, second


def _matched_to(picture: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return the picture with each grey level replaced by the reference's level of the same rank."""
    _, level_of_pixel, counts = np.unique(picture, return_inverse=True, return_counts=True)
    middle_ranks = np.cumsum(counts) - (counts + 1) // 2
    return np.sort(reference, axis=None)[middle_ranks][level_of_pixel].reshape(picture.shape)


def _is_rotated(matrix: np.ndarray) -> bool:
    """Return whether an affine map does more than rescale, shift or mirror."""
    return bool(abs(matrix[0, 1]) + abs(matrix[1, 0]) > _MAX_ROTATION_TERMS)


def register(
    first: np.ndarray, second: np.ndarray, guess: np.ndarray, tolerance: float = _ECC_TOLERANCE
) -> np.ndarray | None:
    """Return the affine map from the pixels of one thumbnail to another's, near `guess`; None if they do not line up.

    The method is the enhanced correlation coefficient (Evangelidis and Psarakis 2008). It stops once a step gains less
    than `tolerance`.
    """
    stop = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, _ECC_MAX_ITERATIONS, tolerance)
    everywhere = np.ones(second.shape, np.uint8)
    try:
        _, matrix = cv2.findTransformECC(
            first, second, guess.astype(np.float32), cv2.MOTION_AFFINE, stop, everywhere, _ECC_BLUR_PIXELS
        )
    except cv2.error:
        return None
    return matrix


def warped(second: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Return the second thumbnail resampled onto the first one's pixels, by the map from `register`."""
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(second, matrix, second.shape[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)


def fine_detail(first: np.ndarray, second: np.ndarray, region: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return both thumbnails filtered by a difference of Gaussians, and scaled to equal contrast within `region`."""
    one, other = (
        blurred(picture, _DETAIL_FINE_SIGMA_PIXELS) - blurred(picture, _DETAIL_COARSE_SIGMA_PIXELS)
        for picture in (first, second)
    )
    contrast, other_contrast = (cv2.meanStdDev(each, mask=region.view(np.uint8))[1].item() for each in (one, other))
    return one, other * (contrast / max(other_contrast, _MIN_CONTRAST))


def local_agreement(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return how well two results of `fine_detail` agree around each pixel: 1 if equal, about 0 if unrelated."""
    squared_difference = blurred((one - other) ** 2, _WINDOW_SIGMA_PIXELS)
    energy = blurred(one**2 + other**2, _WINDOW_SIGMA_PIXELS)
    return 1 - squared_difference / (energy + _NOISE_ENERGY)


def blurred(values: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(values, (0, 0), sigma)
