import io

import numpy as np
import pytest
from PIL import Image

from curate.files.pixels import UnreadableError, decode, decode_reduced
from tests.kit import face


def encoded(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


UNDO = {2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}  # EXIF orientation: the transposition that it undoes


@pytest.mark.parametrize("orientation", UNDO)
@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP"])
def test_exif_orientation_is_applied(kind, orientation):
    upright, exif = face()[:200], Image.Exif()
    exif[274] = orientation
    data = encoded(Image.fromarray(upright).transpose(UNDO[orientation]), kind, exif=exif, lossless=True)
    assert np.array_equal(decode(data), upright)


def test_sixteen_bit_grey_is_scaled_not_clipped():
    grey = face()[..., 1]
    assert np.array_equal(decode(encoded(Image.fromarray(grey.astype(np.uint16) * 257), "PNG"))[..., 0], grey)


def test_a_big_jpeg_is_decoded_small_and_reports_its_upright_size():
    exif = Image.Exif()
    exif[274] = 6
    preview, size = decode_reduced(encoded(Image.new("RGB", (4000, 3000)), "JPEG", exif=exif), 448)
    assert (preview.shape, size) == ((500, 375, 3), (4000, 3000))


def test_a_picture_over_the_limit_is_refused_before_decoding():
    with pytest.raises(UnreadableError, match="too_large"):
        decode(encoded(Image.new("1", (9000, 8000)), "PNG")[:200])
