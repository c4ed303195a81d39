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
    if not crop.area:
        return np.zeros((0, 2))
    path, *others = sorted(rings(crop.pixels), key=len, reverse=True)
    for ring in others:
        near = int(np.square(path - ring[0]).sum(axis=1).argmin())
        ring = np.roll(ring, -int(np.square(ring - path[near]).sum(axis=1).argmin()), axis=0)
        path = np.concatenate([path[: near + 1], ring, ring[:1], path[near:]])
    return path + np.array([crop.x, crop.y], float)


def rings(pixels: Array) -> list[Array]:
    """The corners, [n, 2] as x and y, of each closed boundary of a mask: those of its pieces and of their holes."""
    padded = np.pad(pixels.astype(bool), 1)
    edges = padded[1:] ^ padded[:-1]
    y, x = np.nonzero(edges[:, 1:] ^ edges[:, :-1])
    # Along each grid line, corners pair off into edges. Where two pixels touch diagonally, the boundary goes straight.
    by_column = np.argsort(x, kind="stable")
    above_or_below = np.empty_like(by_column)
    above_or_below[by_column] = by_column[np.arange(len(x)) ^ 1]
    partners, corners = above_or_below.tolist(), np.stack([x, y], axis=1)
    found, seen = [], set()
    for corner in range(len(corners)):
        ring = []
        while corner not in seen:
            ring += [corner, corner ^ 1]
            seen.update(ring[-2:])
            corner = partners[corner ^ 1]
        if ring:
            found.append(corners[ring])
    return found


def simplify(ring: Array, tolerance: float, limit: int) -> Array:
    """Douglas-Peucker: up to `limit` of a ring's corners, added farthest first until all lie within `tolerance`."""
    points = np.concatenate([ring, ring[:1]]) @ np.array([1, 1j])
    kept = np.isin(np.arange(len(points)), (0, len(ring)))
    for _ in range(limit - 1):
        ends, side = points[kept], np.cumsum(kept[:-1]) - 1
        offsets, chords = points[:-1] - ends[side], np.diff(ends)[side]
        along = (offsets * chords.conj()).real / np.maximum(np.abs(chords) ** 2, 1e-9)
        distances = np.abs(offsets - along.clip(0, 1) * chords)
        if distances.max() <= tolerance:
            break
        kept[distances.argmax()] = True
    return ring[kept[:-1]]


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
