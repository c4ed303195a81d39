"""What the readers share: views of an output's columns, and the rows picked from them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from truebox.errors import BackendError, NotFinite
from truebox.recipe import BoxFormat, Columns
from truebox.tensors import Array, Tensors

_TO_CORNERS = {
    "cxcywh": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]], np.float32),
    "xywh": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [0, 0, 1, 0], [0, 0, 0, 1]], np.float32),
}


class Picked(NamedTuple):
    """Copies of the rows that reached the score, with corner boxes in the decoding's box space.

    `origins` leads back to each one's mask: its row in the outputs or, for a grid, its mask coefficients.
    """

    boxes: Array
    scores: Array
    class_ids: Array
    origins: Array

    @classmethod
    def nothing(cls) -> Picked:
        return cls(np.zeros((0, 4), np.float32), np.zeros(0, np.float32), np.zeros(0, np.int64), np.zeros(0, np.int64))


def misfit(problem: str) -> BackendError:
    return BackendError(
        f"The recipe does not fit the model's outputs: {problem}.", "Compare it with `truebox inspect`."
    )


def not_finite(what: str) -> NotFinite:
    return NotFinite(
        f"The model gave NaN or infinity for {what}.",
        "Run it at a higher precision, or find the node with `truebox diagnose`.",
    )


def output(outputs: Tensors, name: str) -> Array:
    try:
        return outputs[name]
    except KeyError:
        raise misfit(f"there is no output {name!r}, only {', '.join(outputs)}") from None


def columns_of(table: Array, columns: Columns, width: int) -> Array:
    """A view of `width` columns on the last axis."""
    if columns.start + width > table.shape[-1]:
        raise misfit(f"{columns.tensor!r} has {table.shape[-1]} columns, and {columns.start + width} are needed")
    return table[..., columns.start : columns.start + width]


def rows_of(outputs: Tensors, columns: Columns, width: int, slot: int | None) -> Array:
    """A [rows, width] view of an output. `slot` is None where there is no batch axis."""
    table = output(outputs, columns.tensor)
    if slot is not None:
        table = table[slot]
    if table.ndim == 1:
        table = table[:, None]
    elif columns.channels_first:
        table = table.reshape(len(table), -1).T
    elif table.ndim > 2:
        table = table.reshape(-1, table.shape[-1])
    return columns_of(table, columns, width)


def corners(boxes: Array, box_format: BoxFormat) -> Array:
    boxes = boxes.astype(np.float32, copy=False)
    return boxes if box_format == "xyxy" else boxes @ _TO_CORNERS[box_format]
