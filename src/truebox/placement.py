"""Where an image lies on the network's canvas: the arithmetic that feeding and decoding must share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from truebox.recipe import Preprocessing
from truebox.tensors import Array


@dataclass(frozen=True)
class Placement:
    """An image of `width` x `height`, resized, with its corner at (`left`, `top`) on a canvas."""

    width: int
    height: int
    resized_width: int
    resized_height: int
    canvas_width: int
    canvas_height: int
    left: int
    top: int
    scale_x: float
    scale_y: float

    @property
    def canvas(self) -> tuple[int, int]:
        """(height, width)"""
        return self.canvas_height, self.canvas_width

    def to_original(self, boxes: Array) -> Array:
        """Corner boxes in canvas pixels, as pixels of the original image. Not clipped."""
        offset = np.array([self.left, self.top] * 2, np.float32)
        return (boxes - offset) / np.array([self.scale_x, self.scale_y] * 2, np.float32)


def place(pre: Preprocessing, width: int, height: int) -> Placement:
    """Follows each family's own rounding, which moves boxes by up to a pixel."""
    if pre.geometry == "original" or pre.size is None:
        w, h = width, height
    elif pre.geometry == "stretch":
        h, w = pre.size
    elif pre.geometry == "shortest-edge" and pre.rounding == "down":
        short, long = sorted((width, height))
        wanted = pre.size[1] * short / long if long / short * pre.size[0] > pre.size[1] else pre.size[0]
        if short != round(wanted):
            short, long = max(1, round(wanted)), max(1, int(wanted * long / short))
        w, h = (short, long) if width < height else (long, short)
    elif pre.geometry == "shortest-edge":
        ratio = min(pre.size[0] / min(width, height), pre.size[1] / max(width, height))
        w, h = max(1, round(width * ratio)), max(1, round(height * ratio))
    else:
        return _letterbox(pre, pre.size, width, height)
    step = pre.pad_multiple or 1
    return Placement(width, height, w, h, _up(w, step), _up(h, step), 0, 0, w / width, h / height)


def _letterbox(pre: Preprocessing, size: tuple[int, int], width: int, height: int) -> Placement:
    canvas_h, canvas_w = size
    ratio = min(canvas_h / height, canvas_w / width)
    centred = pre.geometry == "letterbox"
    w, h = (max(1, round(side * ratio) if centred else int(side * ratio)) for side in (width, height))
    if pre.pad_multiple:
        canvas_w, canvas_h = _up(w, pre.pad_multiple), _up(h, pre.pad_multiple)
    left, top = ((canvas_w - w) // 2, (canvas_h - h) // 2) if centred else (0, 0)
    return Placement(width, height, w, h, canvas_w, canvas_h, left, top, ratio, ratio)


def in_gear(place: Placement, gears: Sequence[tuple[int, int]], cell: int, margin: int) -> Placement:
    """Moves an image to the smallest gear that holds it and its margin, or leaves it where it is.

    Padding goes in whole cells of the coarsest stride, so every pixel keeps its position within its cell. A
    detector is sensitive to that position, far more than to how much padding there is.
    """
    need_h, need_w = trimmed(place, cell, margin)
    fitting = [
        (h * w, h, w) for h, w in gears if need_h <= h <= place.canvas_height and need_w <= w <= place.canvas_width
    ]
    if not fitting:
        return place
    _, height, width = min(fitting)
    top = _offset(place.top, place.resized_height, place.canvas_height, height, cell)
    left = _offset(place.left, place.resized_width, place.canvas_width, width, cell)
    return replace(place, canvas_height=height, canvas_width=width, top=top, left=left)


def trimmed(place: Placement, cell: int, margin: int) -> tuple[int, int]:
    """The smallest canvas, (height, width), that keeps `margin` of the padding on each side that has any."""

    def side(offset: int, length: int, full: int) -> int:
        return full - sum(max(0, padding - margin) // cell * cell for padding in (offset, full - offset - length))

    return (
        side(place.top, place.resized_height, place.canvas_height),
        side(place.left, place.resized_width, place.canvas_width),
    )


def _offset(offset: int, length: int, full: int, smaller: int, cell: int) -> int:
    """Takes each cell of padding from whichever side has more left."""
    after = full - offset - length
    for _ in range((full - smaller) // cell):
        if offset > after:
            offset -= cell
        else:
            after -= cell
    return offset


def _up(value: int, step: int) -> int:
    return -(-value // step) * step
