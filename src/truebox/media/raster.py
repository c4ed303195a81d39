"""Everything that is not a plain JPEG, through Pillow."""

from __future__ import annotations

import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np
from PIL import Image, ImageFile, UnidentifiedImageError

from truebox.errors import BadInput
from truebox.media.limits import MAX_PIXELS, TooLarge, check_size
from truebox.media.orientation import TAG, upright, upright_size
from truebox.tensors import Array

# Plain rasters only: some of Pillow's other plugins start programs, such as Ghostscript.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "JPEG2000", "AVIF")
_settings = threading.Lock()  # warning filters and Pillow's switches belong to the whole process


def size(file: IO[bytes]) -> tuple[int, int]:
    with _plain_errors():
        image, orientation = _open(file)
        return upright_size(*image.size, orientation)


def decode(file: IO[bytes]) -> Array:
    """Upright RGB pixels of the first frame."""
    with _plain_errors():
        image, orientation = _open(file)
        _load(image)
        return upright(_rgb(image), orientation)


def decode_jpeg(data: bytes, reduction: int) -> Array:
    """RGB pixels as stored, for CMYK and for rare kinds of subsampling."""
    with _plain_errors():
        image, _ = _open(io.BytesIO(data))
        _load(image)
        return _rgb(image.reduce(reduction))


def from_pillow(image: Image.Image) -> Array:
    """Upright RGB pixels of a caller's image."""
    with _plain_errors():
        check_size(*image.size)
        _load(image)
        return upright(_rgb(image), _orientation(image))


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except BadInput:
        raise
    except UnidentifiedImageError:
        raise BadInput(
            "The file is not a readable image.", "Use JPEG, PNG, WebP, AVIF, BMP, TIFF, GIF, PNM or JPEG 2000."
        ) from None
    except Image.DecompressionBombError:
        raise TooLarge(
            f"The image is over the limit of {MAX_PIXELS:,} pixels.", "Shrink it or cut it into tiles."
        ) from None
    except Exception as error:  # Pillow's parsers raise a dozen types on damaged files
        raise BadInput(f"The image is truncated or damaged ({str(error) or type(error).__name__}).") from None


def _open(file: IO[bytes]) -> tuple[Image.Image, int]:
    with _settings, warnings.catch_warnings(action="ignore"):
        Image.init()
        image = Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN])
    check_size(*image.size)
    return image, _orientation(image)


def _orientation(image: Image.Image) -> int:
    if image.format == "TIFF":  # Pillow turns these itself
        return 1
    with _settings, warnings.catch_warnings(action="ignore"):
        try:
            value = Image.Image.getexif(image).get(TAG)  # PNG's own method would decode the pixels
        except Exception:  # as in viewers, broken EXIF means upright
            return 1
    return value if isinstance(value, int) and 1 <= value <= 8 else 1


def _load(image: Image.Image) -> None:
    """Refuses a truncated file even where another library has told Pillow to pad them."""
    with _settings, warnings.catch_warnings(action="ignore"):
        if image.format == "TIFF":
            image.getexif()  # warns of odd tags, which loading would do aloud
        if ImageFile.LOAD_TRUNCATED_IMAGES:
            ImageFile.LOAD_TRUNCATED_IMAGES = False
            try:
                image.load()
            finally:
                ImageFile.LOAD_TRUNCATED_IMAGES = True
    image.load()


def _rgb(image: Image.Image) -> Array:
    if image.mode.startswith(("I", "F")):
        return np.repeat(_eight_bits(np.asarray(image))[..., None], 3, axis=2)
    if image.has_transparency_data:  # what lies under a transparent pixel is arbitrary, and no viewer shows it
        layer = image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def _eight_bits(grey: Array) -> Array:
    """Scales from 16 bits, or from 0 to 1 for floats. Values beyond those have no set range, and are stretched."""
    if grey.dtype.kind != "f" and grey.min() >= 0 and grey.max() <= 0xFFFF:
        return (grey >> 8).astype(np.uint8)
    values = np.nan_to_num(grey, nan=0, posinf=0, neginf=0).astype(np.float64)
    low, high = min(values.min(), 0), max(values.max(), 1)
    return np.rint((values - low) * (255 / (high - low))).astype(np.uint8)
