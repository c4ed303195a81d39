"""Tells from thumbnails which images show one scene, and which are all but copies of each other."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from truebox.errors import BadInput
from truebox.media.images import Content, read_picture
from truebox.tensors import Array

_SIDE = 32
_SAME_SCENE = 0.8  # the least correlation
_NEAR_COPY = 0.4  # the most that any pixel may differ, in standard deviations
_MOST_SCENES = 1024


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


def scenes(rows: Array) -> list[int]:
    """For each standardised thumbnail, the index of the first that shows its scene.

    Each is compared with a bounded number of scenes, so the time grows only with the number of images.
    """
    firsts: list[int] = []
    known = np.empty((_MOST_SCENES, rows.shape[1]), np.float32)
    found = []
    for index, row in enumerate(rows):
        correlation = known[: len(firsts)] @ row / len(row)
        if correlation.max(initial=0) >= _SAME_SCENE:
            found.append(firsts[int(correlation.argmax())])
            continue
        found.append(index)
        if len(firsts) < _MOST_SCENES:
            known[len(firsts)] = row
            firsts.append(index)
    return found


def near_copies(rows: Array, index: int) -> set[int]:
    """The standardised thumbnails that differ from this one nowhere by much. A flat one is a copy only of itself."""
    alike = np.flatnonzero(rows @ rows[index] / rows.shape[1] >= _SAME_SCENE)
    return {index, *alike[np.abs(rows[alike] - rows[index]).max(axis=1) <= _NEAR_COPY].tolist()}
