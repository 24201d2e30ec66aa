"""The one place that turns a file's bytes into upright 8-bit RGB pixels."""

import contextlib
import io
import os
import re
import struct
import warnings
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import cv2
import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from curate.errors import InputError

ImageLike = str | os.PathLike[str] | Image.Image | np.ndarray
MAX_PIXELS = 64_000_000
MAX_BYTES = 256 * 2**20
FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "HEIF", "AVIF", "PPM", "GIF", "JPEG2000")
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".heic", ".heif", ".hif", ".avif"}
    | {".ppm", ".pgm", ".pnm", ".gif", ".jp2", ".j2k", ".jpf", ".jpx"}
)
_NOTE_SUFFIXES = (
    *(".txt", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".toml", ".md", ".html", ".pdf"),
    *(".xls", ".xlsx", ".pts", ".mat", ".npy", ".xmp", ".aae", ".log"),
)
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")  # of TIFF and of BigTIFF
_MAX_TIFF_SAMPLES_PER_PIXEL = 4  # of a picture of `MAX_PIXELS`
_WHITE_LEVELS = (2**8 - 1, 2**10 - 1, 2**12 - 1, 2**14 - 1, 2**16 - 1)  # sensors store these in wider types
_MAX_WHITE_OF_UNIT_FLOATS = 4  # floats that run from 0 to 1 may overshoot
_WHITE_PERCENTILE = 99.9  # not the maximum, which may be a hot pixel
_MIN_FACTOR_TO_REDUCE = 4  # a JPEG is decoded smaller only if it is this many times the size that is needed
_SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height
_UPRIGHT_TRANSPOSITIONS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_LITTER = frozenset({"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin"})

pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


class UnreadableError(Exception):
    """A file gives no pixels. `status` is `empty`, `not_an_image`, `truncated` or `too_large`."""

    def __init__(self, status: str) -> None:
        super().__init__(status)
        self.status = status


def is_litter(path: str) -> bool:
    """Return whether a relative POSIX path is, or lies under, something hidden or left by an operating system."""
    return any(
        (part.startswith(".") and part not in (".", "..")) or part.lower() in _LITTER for part in path.split("/")
    )


def is_note(path: str) -> bool:
    """Return whether a file's extension marks it as notes or labels, such as .txt or .json."""
    return path.lower().endswith(_NOTE_SUFFIXES)


def has_photo_suffix(path: str | Path) -> bool:
    return PurePosixPath(path).suffix.lower() in SUFFIXES


def decode(data: bytes) -> np.ndarray:
    """Return a (height, width, 3) RGB array with the EXIF orientation applied."""
    return decode_reduced(data, None)[0]


def to_png(pixels: np.ndarray) -> bytes:
    return cv2.imencode(".png", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))[1].tobytes()


def read_pixels(path: str | Path) -> np.ndarray:
    return decode(Path(path).read_bytes())


@contextlib.contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[bytes]:
    """Yield a file's bytes. A failure to read them, or to decode them in the block, becomes an InputError."""
    try:
        yield Path(path).expanduser().read_bytes()
    except (OSError, UnreadableError) as error:
        cause = error.status.replace("_", " ") if isinstance(error, UnreadableError) else error.strerror
        raise InputError(f"cannot read {path}: {cause}") from error


def as_pixels(picture: ImageLike) -> np.ndarray:
    """Return the upright RGB pixels of a file, a PIL image or an array."""
    if isinstance(picture, str | os.PathLike):
        with reading(picture) as data:
            return decode(data)
    if isinstance(picture, Image.Image):
        try:
            picture = _upright_rgb(picture.copy())
        except OSError as error:  # PIL opens a file lazily
            raise InputError(f"cannot read the image: {error}") from error
    if (
        not isinstance(picture, np.ndarray)
        or picture.dtype != np.uint8
        or picture.shape[2:] != (3,)
        or not picture.size
    ):
        raise InputError("a picture is a file, a PIL image, or a uint8 RGB array of shape (height, width, 3)")
    if picture.shape[0] * picture.shape[1] > MAX_PIXELS:
        raise InputError(f"a picture may have {MAX_PIXELS:,} pixels at most")
    return np.ascontiguousarray(picture)


def decode_reduced(data: bytes, long_side: int | None) -> tuple[np.ndarray, tuple[int, int]]:
    """Return the upright RGB pixels, and the (height, width) of the picture at full size.

    A big JPEG may be decoded at a reduced size, whose longer side is at least `long_side`.
    """
    if not data:
        raise UnreadableError("empty")
    try:
        if data.startswith(_TIFF_SIGNATURES):
            pixels = _decode_tiff(data)
            return pixels, (pixels.shape[0], pixels.shape[1])
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(data), formats=FORMATS) as image:
            width, height = image.size
            if width * height > MAX_PIXELS:
                raise UnreadableError("too_large")
            if long_side and max(width, height) >= _MIN_FACTOR_TO_REDUCE * long_side:
                scale = long_side / max(width, height)
                image.draft(None, (max(1, round(width * scale)), max(1, round(height * scale))))
                if image.size != (width, height):
                    turned = exif_orientation(image) in _SIDEWAYS_ORIENTATIONS
                    return _upright_rgb(image), (width, height) if turned else (height, width)
            pixels = _decode_with_opencv(data) if _needs_opencv(image) else _upright_rgb(image)
            return pixels, (pixels.shape[0], pixels.shape[1])
    except UnidentifiedImageError as error:
        raise UnreadableError("not_an_image") from error
    except Image.DecompressionBombError as error:
        raise UnreadableError("too_large") from error
    except (UnreadableError, MemoryError):
        raise
    except Exception as error:  # on damaged data, Pillow's decoders raise nearly any type
        raise UnreadableError("truncated") from error


def exif_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation, which is 1 for an upright image."""
    try:
        return image.getexif().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, struct.error):  # an unreadable EXIF block beside intact pixels
        return 1


def _upright_rgb(image: Image.Image) -> np.ndarray:
    """Return an image's 8-bit RGB pixels with its EXIF orientation applied.

    `ImageOps.exif_transpose` is not used: it writes the EXIF block again, and so fails on any faulty tag in it.
    """
    image.load()  # this turns a TIFF upright and removes its orientation tag
    image = _turned_upright(image, exif_orientation(image))
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips these instead of scaling them
        image = Image.fromarray(_eight_bit(np.asarray(image)))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _turned_upright(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_UPRIGHT_TRANSPOSITIONS[orientation]) if orientation in _UPRIGHT_TRANSPOSITIONS else image


def _needs_opencv(image: ImageFile.ImageFile) -> bool:
    """Return whether an image may have more than 8 bits per colour: a JPEG 2000 one, or a 16-bit PNG or PPM.

    Pillow would keep only the top eight bits, which turns a 12-bit sensor's picture black.
    """
    if image.format == "JPEG2000":
        return True
    if image.mode not in ("RGB", "RGBA") or image.format not in ("PNG", "PPM"):
        return False
    return bool(re.search(r";16|65535", str(image.tile[0].args)))


def _decode_tiff(data: bytes) -> np.ndarray:
    """Return the upright 8-bit RGB pixels of a TIFF of any layout and depth. tifffile gives the stored values."""
    from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile

    page = TiffFile(io.BytesIO(data)).pages.first
    if page.imagewidth * page.imagelength > MAX_PIXELS or page.size > _MAX_TIFF_SAMPLES_PER_PIXEL * MAX_PIXELS:
        raise UnreadableError("too_large")
    _, _, height, width, _ = page.shaped
    values = page.asarray(squeeze=False, maxworkers=1)[:, 0].transpose(1, 2, 0, 3).reshape(height, width, -1)
    if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
        values = (page.colormap.T >> 8).astype(np.uint8)[values[..., 0].astype(int)]  # it has 16 bits
    elif page.bitspersample < 8:
        values = values / (2**page.bitspersample - 1)
    other_modes: dict[int, str] = {PHOTOMETRIC.SEPARATED: "CMYK", PHOTOMETRIC.CIELAB: "LAB"}
    mode = other_modes.get(page.photometric, "RGB")
    if page.photometric == PHOTOMETRIC.YCBCR and page.compression not in (COMPRESSION.JPEG, COMPRESSION.OJPEG):
        mode = "YCbCr"
    mode = "L" if values.shape[2] < 3 else mode
    colours = _eight_bit(values[..., : Image.getmodebands(mode)])  # without alpha
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        colours = 255 - colours
    image = Image.frombytes(mode, (width, height), colours.tobytes())
    return np.asarray(_turned_upright(image, page.tags.valueof("Orientation", 1)).convert("RGB"))


def _decode_with_opencv(data: bytes) -> np.ndarray:
    """Return the 8-bit RGB pixels of an image of any depth."""
    values = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH)
    if values is None:
        raise UnreadableError("truncated")
    return cv2.cvtColor(_eight_bit(values), cv2.COLOR_GRAY2RGB if values.ndim == 2 else cv2.COLOR_BGR2RGB)


def _eight_bit(values: np.ndarray) -> np.ndarray:
    """Return the values scaled to 8 bits.

    Files do not say how much of their range they use, so white is the lowest usual white level that the values fit
    under.
    """
    if values.dtype == np.uint8:
        return values
    floats = np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)
    brightest = float(np.percentile(floats, _WHITE_PERCENTILE, method="higher"))
    if values.dtype.kind == "f" and brightest <= _MAX_WHITE_OF_UNIT_FLOATS:
        white = max(1, brightest)
    else:
        white = next((white for white in _WHITE_LEVELS if brightest <= white), brightest)
    return (floats * (255 / white)).round().clip(0, 255).astype(np.uint8)
