"""Finds a font that has the letters of a class name, and renders the name in it."""

from __future__ import annotations

import math
import unicodedata
from functools import lru_cache
from typing import TYPE_CHECKING

from font_source_sans_pro import SourceSansProSemibold

if TYPE_CHECKING:
    from PIL import Image, ImageFont

# Source Sans has Latin, Greek and Cyrillic. The system's fonts add Chinese, Japanese, Korean, Arabic and Hebrew.
_FONTS = (
    SourceSansProSemibold,
    *("NotoSansCJK-Regular.ttc", "wqy-microhei.ttc", "wqy-zenhei.ttc", "DroidSansFallbackFull.ttf", "DejaVuSans.ttf"),
    *("msyh.ttc", "malgun.ttf", "segoeui.ttf"),  # Windows
    *("Arial Unicode.ttf", "Hiragino Sans GB.ttc"),  # macOS
)


@lru_cache(maxsize=4096)
def font_for(text: str) -> ImageFont.FreeTypeFont | None:
    """The first font that can write all of `text`, or None if this machine has none."""
    from PIL import ImageFont

    letters = {letter for letter in text if not letter.isascii()}
    right_to_left = any(unicodedata.bidirectional(letter) in ("R", "AL") for letter in letters)
    for font in filter(None, map(_load, _FONTS)):
        if right_to_left and font.layout_engine != ImageFont.Layout.RAQM:
            continue  # the basic layout would write it backwards
        missing = bytes(font.getmask("\U0010fffd"))  # a font draws the same sign for every letter that it lacks
        if all(bytes(font.getmask(letter)) != missing for letter in letters):
            return font
    return None


@lru_cache(maxsize=512)
def render(text: str, size: int) -> Image.Image:
    """A greyscale mask of `text`, with a quarter of `size` free above and below. `font_for` must accept the text."""
    from PIL import Image, ImageDraw

    font = font_for(text)
    assert font is not None
    font, margin = font.font_variant(size=size), round(size / 4)
    mask = Image.new("L", (math.ceil(font.getlength(text)), size + 2 * margin))
    ImageDraw.Draw(mask).text((0, margin + round(size * 0.85)), text, 255, font, anchor="ls")
    return mask


@lru_cache(maxsize=len(_FONTS))
def _load(name: str) -> ImageFont.FreeTypeFont | None:
    from PIL import ImageFont

    try:
        return ImageFont.truetype(name, 16)
    except OSError:
        return None
