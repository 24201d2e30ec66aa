import io
import struct

import cv2
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image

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
    exif[ExifTags.Base.Orientation] = orientation
    data = encoded(Image.fromarray(upright).transpose(UNDO[orientation]), kind, exif=exif, lossless=True)
    assert np.array_equal(decode(data), upright)


def test_sixteen_bit_grey_is_scaled_not_clipped():
    grey = face()[..., 1]
    assert np.array_equal(decode(encoded(Image.fromarray(grey.astype(np.uint16) * 257), "PNG"))[..., 0], grey)


def test_a_big_jpeg_is_decoded_small_and_reports_its_upright_size():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    preview, size = decode_reduced(encoded(Image.new("RGB", (4000, 3000)), "JPEG", exif=exif), 448)
    assert (preview.shape, size) == ((500, 375, 3), (4000, 3000))


def test_a_picture_over_the_limit_is_refused_before_decoding():
    with pytest.raises(UnreadableError, match="too_large"):
        decode(encoded(Image.new("1", (9000, 8000)), "PNG")[:200])


@pytest.mark.parametrize("kind", ["HEIF", "AVIF", "PPM", "GIF", "JPEG2000"])
def test_other_formats_give_the_same_picture(kind):
    assert np.abs(decode(encoded(Image.fromarray(face()), kind)).astype(int) - face()).mean() < 4


@pytest.mark.parametrize("kind", ["HEIF", "AVIF"])
def test_a_phones_photo_is_turned_once(kind):
    upright, exif = face()[:200], Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    data = encoded(Image.fromarray(upright).transpose(UNDO[6]), kind, exif=exif.tobytes())
    assert np.abs(decode(data).astype(int) - upright).mean() < 4


def test_a_faulty_exif_tag_costs_neither_the_photo_nor_its_orientation():
    tags = struct.pack("<HHIHH", 274, 3, 1, 6, 0) + struct.pack("<HHI4s", 282, 2, 3, b"72")  # XResolution as text
    exif, upright = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4), face()[:200]
    turned = Image.fromarray(upright).transpose(UNDO[6])
    assert np.abs(decode(encoded(turned, "JPEG", exif=exif, quality=95)).astype(int) - upright).mean() < 3
    assert np.array_equal(decode(encoded(Image.fromarray(upright), "PNG", exif=b"Exif\0\0rubbish")), upright)


@pytest.mark.parametrize(
    ("white", "dtype"), [(1, "float32"), (255, "float32"), (255, "int32"), (1023, "uint16"), (4095, "uint16")]
)
def test_deep_grey_is_scaled_by_the_range_it_uses(white, dtype):
    grey = face()[..., 1]
    stored = (grey * (white / 255) + (0.5 if "int" in dtype else 0)).astype(dtype)
    assert np.array_equal(decode(encoded(Image.fromarray(stored), "TIFF"))[..., 0], grey)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".ppm"])
def test_twelve_bit_colour_is_not_black(suffix):
    stored = (face()[..., ::-1] * (4095 / 255)).round().astype(np.uint16)
    assert np.array_equal(decode(cv2.imencode(suffix, stored)[1].tobytes()), face())


def test_twelve_bit_jpeg_2000_is_not_black():
    stored = (face()[..., ::-1] * (4095 / 255)).round().astype(np.uint16)
    data = cv2.imencode(".jp2", stored, [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000])[1].tobytes()
    assert np.array_equal(decode(data), face())


@pytest.mark.parametrize(("dtype", "white"), [("uint8", 255), ("uint16", 65535), ("float32", 1), ("float64", 1)])
@pytest.mark.parametrize("layout", ["planar", "tiled", "min-is-white"])
def test_a_tiff_of_any_layout_gives_the_same_picture(layout, dtype, white):
    picture = face()[..., 1:2].repeat(3, 2) if layout == "min-is-white" else face()
    values = picture.astype(dtype) * (white // 255) if "int" in dtype else (picture / 255).astype(dtype)
    stored, options = {
        "planar": (values.transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}),
        "tiled": (values, {"photometric": "rgb", "tile": (64, 64), "bigtiff": True}),
        "min-is-white": (white - values[..., 0], {"photometric": "miniswhite"}),
    }[layout]
    file = io.BytesIO()
    tifffile.imwrite(file, stored, **options)
    assert np.array_equal(decode(file.getvalue()), picture)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGBA", "CMYK", "YCbCr", "LAB"])
def test_a_tiff_of_any_colour_model_gives_the_same_picture(mode):
    image = Image.fromarray(face()).convert(mode)
    assert np.array_equal(decode(encoded(image, "TIFF", compression="tiff_lzw")), image.convert("RGB"))


def test_a_tiff_that_holds_a_jpeg():
    data = encoded(Image.fromarray(face()).convert("YCbCr"), "TIFF", compression="jpeg", quality=95)
    assert np.abs(decode(data).astype(int) - face()).mean() < 3


def test_a_colour_tiff_of_floats_with_a_highlight():
    stored = face() / np.float32(255)
    stored[0, 0] = 50
    assert np.array_equal(decode(cv2.imencode(".tif", stored[..., ::-1], [259, 1])[1].tobytes())[1:], face()[1:])
