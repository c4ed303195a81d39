"""Tells from thumbnails which images show one scene, and which are all but copies of each other."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from truebox.errors import BadInput
from truebox.media.images import Content, read_picture
from truebox.tensors import Array

_SIDE = 32
_SAME_SCENE = 0.8  # the least correlation
_SAME_VIEW, _NEAR_COPY = 1.0, 0.4  # the most that any pixel may differ, in standard deviations
_MOST_KNOWN = 1024


class Look(NamedTuple):
    """Images of one `scene` are alike overall. In those of one `view`, nothing large has moved either."""

    scene: int
    view: int


def thumbnails(contents: Sequence[Content]) -> Array:
    """A row of grey pixels for each image. It is all 0 for an image that cannot be read."""
    from PIL import Image

    rows = blank_thumbnails(len(contents))
    for row, content in zip(rows, contents, strict=True):
        try:
            pixels = read_picture(content, enough=lambda *_: (2 * _SIDE, 2 * _SIDE)).pixels
        except BadInput:  # reported when it is run
            continue
        small = Image.fromarray(pixels).convert("L").resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
        row[:] = np.asarray(small).ravel()
    return rows


def blank_thumbnails(count: int) -> Array:
    return np.zeros((count, _SIDE * _SIDE), np.uint8)


def standardised(rows: Array) -> Array:
    """Thumbnails with a mean of 0 and a deviation of 1, so that exposure does not matter. A flat one is all 0."""
    centred = rows.astype(np.float32)
    centred -= centred.mean(axis=1, keepdims=True)
    centred /= np.maximum(centred.std(axis=1, keepdims=True), 1e-3)
    return centred


def looks(rows: Array) -> list[Look]:
    """Numbers each standardised thumbnail by the first that shows its scene, and the first that shows its view."""
    return list(map(Look, _firsts(rows, np.inf), _firsts(rows, _SAME_VIEW)))


def _firsts(rows: Array, tolerance: float) -> list[int]:
    """For each row, the index of the first that correlates with it, and differs nowhere by more than `tolerance`.

    Each is compared with a bounded number of others, so the time grows only with the number of images.
    """
    firsts: list[int] = []
    known = np.empty((_MOST_KNOWN, rows.shape[1]), np.float32)
    found = []
    for index, row in enumerate(rows):
        alike = np.flatnonzero(known[: len(firsts)] @ row / len(row) >= _SAME_SCENE)
        alike = alike[np.abs(known[alike] - row).max(axis=1) <= tolerance]
        found.append(firsts[alike[0]] if len(alike) else index)
        if not len(alike) and len(firsts) < _MOST_KNOWN:
            known[len(firsts)] = row
            firsts.append(index)
    return found


def near_copies(rows: Array, index: int) -> set[int]:
    """The standardised thumbnails that differ from this one nowhere by much. A flat one is a copy only of itself."""
    alike = np.flatnonzero(rows @ rows[index] / rows.shape[1] >= _SAME_SCENE)
    return {index, *alike[np.abs(rows[alike] - rows[index]).max(axis=1) <= _NEAR_COPY].tolist()}
