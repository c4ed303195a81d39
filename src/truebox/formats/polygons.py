"""Masks as polygons. Coordinates lie on pixel corners, and a pixel is inside when its centre is."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from truebox.masks import Crop
from truebox.tensors import Array


def outline(crop: Crop) -> Array:
    """One closed path, [n, 2], around the whole mask. It has no points if the mask has no pixels.

    YOLO's text has room for one polygon an object, so other pieces and holes are reached by bridges of no width.
    """
    import cv2

    if not crop.area:
        return np.zeros((0, 2))
    # OpenCV traces pixel centres. At twice the size, each of those is nearest to one corner of the original pixel.
    doubled = crop.pixels.astype(np.uint8).repeat(2, axis=0).repeat(2, axis=1)
    contours, _ = cv2.findContours(doubled, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    rings = sorted((_without_repeats((contour[:, 0] + 1) // 2) for contour in contours), key=len, reverse=True)
    path = rings[0]
    for ring in rings[1:]:
        near = int(np.square(path - ring[0]).sum(axis=1).argmin())
        ring = np.roll(ring, -int(np.square(ring - path[near]).sum(axis=1).argmin()), axis=0)
        path = np.concatenate([path[: near + 1], ring, ring[:1], path[near:]])
    return path + np.array([crop.x, crop.y], float)


def _without_repeats(ring: Array) -> Array:
    return ring[(ring != np.roll(ring, 1, axis=0)).any(axis=1)].astype(np.int64)


def fill(polygons: Sequence[Array], height: int, width: int) -> Crop:
    """The pixels of an image that lie inside any of the polygons. One with a NaN or infinite point has none."""
    usable = [np.clip(points, -1e9, 1e9) for points in polygons if len(points) >= 3 and np.isfinite(points).all()]
    if not usable:
        return Crop.empty()
    every = np.concatenate(usable)
    left, top = np.clip(np.ceil(every.min(axis=0) - 0.5), 0, (width, height)).astype(int).tolist()
    right, bottom = np.clip(np.ceil(every.max(axis=0) - 0.5), 0, (width, height)).astype(int).tolist()
    pixels = np.zeros((bottom - top, right - left), bool)
    for points in usable:
        pixels |= _inside(points - (left, top), *pixels.shape)
    return Crop(left, top, pixels)


def _inside(points: Array, height: int, width: int) -> Array:
    """The even-odd rule: along each row of pixel centres, every edge that is crossed turns the mask on or off."""
    ends = np.stack([points, np.roll(points, -1, axis=0)])
    # Taking every edge downwards makes the two sides of a bridge cancel exactly.
    upper, lower = np.where(ends[0, :, 1:] <= ends[1, :, 1:], ends, ends[::-1])
    centres = np.arange(height) + 0.5
    edge, row = np.nonzero((upper[:, 1:] <= centres) & (centres < lower[:, 1:]))
    (x0, y0), (x1, y1) = upper[edge].T, lower[edge].T
    column = np.clip(np.ceil(x0 + (centres[row] - y0) / (y1 - y0) * (x1 - x0) - 0.5), 0, width).astype(int)
    turns = np.zeros((height, width + 1), bool)
    np.logical_xor.at(turns, (row, column), True)
    return np.logical_xor.accumulate(turns, axis=1)[:, :width]
