"""Instance masks, stored as one small crop each."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from truebox.tensors import Array


@dataclass(frozen=True, eq=False)
class Crop:
    """The part of a mask that may hold pixels: a boolean array whose top-left corner is at (x, y)."""

    x: int
    y: int
    pixels: Array

    @classmethod
    def empty(cls) -> Crop:
        return cls(0, 0, np.zeros((0, 0), bool))

    def iou(self, other: Crop) -> float:
        """Intersection over union. Two empty masks are the same mask."""
        left, top = max(self.x, other.x), max(self.y, other.y)
        right = min(self.x + self.pixels.shape[1], other.x + other.pixels.shape[1])
        bottom = min(self.y + self.pixels.shape[0], other.y + other.pixels.shape[0])
        shared = 0
        if right > left and bottom > top:
            a, b = (c.pixels[top - c.y : bottom - c.y, left - c.x : right - c.x] for c in (self, other))
            shared = int(np.count_nonzero(a & b))
        union = int(np.count_nonzero(self.pixels)) + int(np.count_nonzero(other.pixels)) - shared
        return shared / union if union else 1.0


@dataclass(frozen=True, eq=False)
class Masks:
    """One mask per detection, for an image of `height` x `width`.

    `masks[i]` is a full-size boolean array and `numpy.asarray(masks)` is all of them, [n, height, width].
    Neither exists until it is asked for.
    """

    height: int
    width: int
    crops: tuple[Crop, ...]

    def __len__(self) -> int:
        return len(self.crops)

    def __getitem__(self, index: int) -> Array:
        crop = self.crops[index]
        full = np.zeros((self.height, self.width), bool)
        full[crop.y : crop.y + crop.pixels.shape[0], crop.x : crop.x + crop.pixels.shape[1]] = crop.pixels
        return full

    def __iter__(self) -> Iterator[Array]:
        return (self[index] for index in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        full = np.zeros((len(self), self.height, self.width), dtype or bool)
        for index, mask in enumerate(self):
            full[index] = mask
        return full
