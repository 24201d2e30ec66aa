"""The one place that turns a file's bytes into upright 8-bit RGB pixels."""

import io
import warnings
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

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
