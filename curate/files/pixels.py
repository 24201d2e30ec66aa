"""The one place that turns a file's bytes into upright 8-bit RGB pixels."""

import contextlib
import io
import os
import warnings
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from curate.errors import InputError

ImageLike = str | os.PathLike[str] | Image.Image | np.ndarray
MAX_PIXELS = 64_000_000
MAX_BYTES = 256 * 2**20
FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF")
SUFFIXES = frozenset({".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff"})
_LITTER = frozenset({"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin"})


class UnreadableError(Exception):
    """A file gives no pixels. `status` is `empty`, `not_an_image`, `truncated` or `too_large`."""

    def __init__(self, status: str) -> None:
        super().__init__(status)
        self.status = status


def is_litter(path: str) -> bool:
    """Whether a relative POSIX path is, or lies under, something hidden or left by an operating system."""
    return any(
        (part.startswith(".") and part not in (".", "..")) or part.lower() in _LITTER for part in path.split("/")
    )


def has_photo_suffix(path: str | Path) -> bool:
    return PurePosixPath(path).suffix.lower() in SUFFIXES


def decode(data: bytes) -> np.ndarray:
    """Return a (height, width, 3) RGB array with the EXIF orientation applied."""
    return decode_reduced(data, None)[0]


def read_pixels(path: str | Path) -> np.ndarray:
    return decode(Path(path).read_bytes())


@contextlib.contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[bytes]:
    """A file's bytes. If it cannot be read or decoded, that is an error of the input which names it."""
    try:
        yield Path(path).expanduser().read_bytes()
    except (OSError, UnreadableError) as error:
        cause = error.status.replace("_", " ") if isinstance(error, UnreadableError) else error.strerror
        raise InputError(f"cannot read {path}: {cause}") from error


def as_pixels(picture: ImageLike) -> np.ndarray:
    """Upright RGB pixels of whatever a caller has."""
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
    """Decode, letting a big JPEG shrink to no less than `long_side`. Also returns the full (height, width)."""
    if not data:
        raise UnreadableError("empty")
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(data), formats=FORMATS) as image:
            width, height = image.size
            if width * height > MAX_PIXELS:
                raise UnreadableError("too_large")
            if long_side and max(width, height) >= 4 * long_side:
                scale = long_side / max(width, height)
                image.draft(None, (max(1, round(width * scale)), max(1, round(height * scale))))
                if image.size != (width, height):
                    turned = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
                    return _upright_rgb(image), (width, height) if turned else (height, width)
            pixels = _upright_rgb(image)
            return pixels, (pixels.shape[0], pixels.shape[1])
    except UnidentifiedImageError as error:
        raise UnreadableError("not_an_image") from error
    except Image.DecompressionBombError as error:
        raise UnreadableError("too_large") from error
    except (UnreadableError, MemoryError):
        raise
    except Exception as error:  # on damaged data, Pillow's decoders raise nearly any type
        raise UnreadableError("truncated") from error


def _upright_rgb(image: Image.Image) -> np.ndarray:
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16-bit grey instead of scaling it
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
