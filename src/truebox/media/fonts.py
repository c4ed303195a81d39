"""Finds a font that has the letters of a class name."""

from __future__ import annotations

import os
from functools import cache, lru_cache

import cv2
import numpy as np

# OpenCV's own font has Latin, Cyrillic, Arabic and Hebrew. These add Chinese, Japanese, Korean and Greek.
_SYSTEM_FONTS = (
    *("NotoSansCJK-Regular.ttc", "wqy-microhei.ttc", "wqy-zenhei.ttc", "DroidSansFallbackFull.ttf", "DejaVuSans.ttf"),
    *("msyh.ttc", "malgun.ttf", "segoeui.ttf"),  # Windows
    *("Arial Unicode.ttf", "Hiragino Sans GB.ttc"),  # macOS
)


@lru_cache(maxsize=4096)
def font_for(text: str) -> cv2.FontFace | None:
    """None where no font on this machine can write all of it."""
    letters = {letter for letter in text if not letter.isascii()}
    for name in (None, *_SYSTEM_FONTS):
        font = _load(name)
        if font is not None and all(_picture_of(letter, font) != _picture_of("\U0010fffd", font) for letter in letters):
            return font
    return None


@cache
def _load(name: str | None) -> cv2.FontFace | None:
    if name is None:
        return cv2.FontFace("sans")
    from PIL import ImageFont  # which knows where each system keeps its fonts

    try:
        path = ImageFont.truetype(name).path
    except OSError:
        return None
    font = cv2.FontFace()
    return font if isinstance(path, str | bytes) and font.set(os.fsdecode(path)) else None


def _picture_of(letter: str, font: cv2.FontFace) -> bytes:
    """A font draws the same sign for every letter that it lacks."""
    canvas = np.zeros((24, 24, 3), np.uint8)
    cv2.putText(canvas, letter, (4, 18), (255, 255, 255), font, 16)
    return canvas.tobytes()
