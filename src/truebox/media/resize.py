"""Puts an image on its canvas, with the filter that a recipe names."""

from __future__ import annotations

import cv2
import numpy as np

from truebox.placement import Placement
from truebox.recipe import Filter
from truebox.tensors import Array

_OPENCV = {"linear": cv2.INTER_LINEAR, "cubic": cv2.INTER_CUBIC, "area": cv2.INTER_AREA, "nearest": cv2.INTER_NEAREST}


def paint(pixels: Array, place: Placement, filter: Filter, pad_value: tuple[int, int, int]) -> Array:
    """The canvas as RGB uint8 [height, width, 3]."""
    resized = resize(pixels, place.resized_width, place.resized_height, filter)
    if resized.shape[:2] == place.canvas:
        return resized
    bottom = place.canvas_height - place.resized_height - place.top
    right = place.canvas_width - place.resized_width - place.left
    return cv2.copyMakeBorder(resized, place.top, bottom, place.left, right, cv2.BORDER_CONSTANT, value=pad_value)


def resize(pixels: Array, width: int, height: int, filter: Filter) -> Array:
    if pixels.shape[:2] == (height, width):
        return pixels
    if filter in _OPENCV:
        return cv2.resize(pixels, (width, height), interpolation=_OPENCV[filter])
    if filter == "smoothed-linear":
        return _smoothed_linear(pixels, width, height)
    from PIL import Image

    kind = Image.Resampling.BILINEAR if filter == "pillow-bilinear" else Image.Resampling.BICUBIC
    return np.asarray(Image.fromarray(pixels).resize((width, height), kind))


def _smoothed_linear(pixels: Array, width: int, height: int) -> Array:
    """Close to Pillow's antialiased bilinear filter, from OpenCV's much faster parts.

    Shrinking by s, Pillow averages under a triangle whose variance is s**2 / 6. Linear interpolation brings
    1 / 6 of that, and a blur beforehand brings the rest.
    """
    kernels = [
        _blur((old / new) ** 2 / 6 - 1 / 6) for old, new in ((pixels.shape[1], width), (pixels.shape[0], height))
    ]
    blurred = cv2.sepFilter2D(pixels, -1, kernels[0], kernels[1], borderType=cv2.BORDER_REPLICATE)
    return cv2.resize(blurred, (width, height), interpolation=cv2.INTER_LINEAR)


def _blur(variance: float) -> Array:
    if variance <= 0:
        return np.ones(1, np.float32)
    if variance <= 0.6:
        return np.array([variance / 2, 1 - variance, variance / 2], np.float32)
    reach = np.sqrt(6 * variance + 1)
    triangle = reach - np.abs(np.arange(1 - np.ceil(reach), np.ceil(reach)))
    return (triangle / triangle.sum()).astype(np.float32)
