"""Raw feature maps. Boxes are worked out only for the cells that reach the score."""

from __future__ import annotations

import numpy as np

from truebox.families.readers.rows import Picked, columns_of, corners, misfit, output
from truebox.families.readers.scores import pick, sigmoid, softmax
from truebox.placement import Placement
from truebox.recipe import Columns, Grid, Level
from truebox.tensors import Array, Tensors


def read_grid(grid: Grid, outputs: Tensors, slot: int, place: Placement, conf: float, coefficients: int) -> Picked:
    """`coefficients` is how many mask coefficients each cell has."""
    levels = [_read_level(grid, level, outputs, slot, place, conf, coefficients) for level in grid.levels]
    found = [level for level in levels if level is not None]
    if len(found) < 2:
        return found[0] if found else Picked.nothing()
    return Picked(*(np.concatenate(parts) for parts in zip(*found, strict=True)))


def _read_level(
    grid: Grid, level: Level, outputs: Tensors, slot: int, place: Placement, conf: float, coefficients: int
) -> Picked | None:
    height, width = -(-place.canvas_height // level.stride), -(-place.canvas_width // level.stride)

    def view(columns: Columns, count: int) -> Array:
        cells = _cells(output(outputs, columns.tensor)[slot], columns, len(level.anchors) or 1, height, width)
        return columns_of(cells, columns, count)

    objectness = None if level.objectness is None else view(level.objectness, 1)[..., 0]
    index, scores, class_ids = pick(view(level.class_scores, grid.classes), objectness, grid.activation, conf)
    if not len(scores):
        return None
    anchor, cell = index
    xy = np.empty((len(cell), 2), np.float32)
    xy[:, 1], xy[:, 0] = np.divmod(cell, width)
    values = view(level.boxes, 4 * (grid.bins or 1))[index].astype(np.float32, copy=False)
    origins = cell
    if coefficients:
        if level.mask_coefficients is None:
            raise misfit(f"the level of stride {level.stride} has no mask coefficients")
        origins = view(level.mask_coefficients, coefficients)[index]
    return Picked(_boxes(grid, level, values, xy, anchor), scores, class_ids, origins)


def _cells(tensor: Array, columns: Columns, anchors: int, height: int, width: int) -> Array:
    """One image's feature map as a view of [anchors, cells, columns], whichever way it is laid out."""
    cells = height * width
    if columns.channels_first:
        is_map = tensor.shape[-2:] == (height, width) or tensor.shape[1:] == (cells,)
        if is_map and tensor.size % (anchors * cells) == 0:
            return tensor.reshape(anchors, -1, cells).transpose(0, 2, 1)
    elif tensor.shape[:-1] in ((anchors, height, width), (anchors, cells), (anchors * cells,)):
        return tensor.reshape(anchors, cells, -1)
    elif tensor.shape[:-1] in ((height, width), (cells,)) and tensor.shape[-1] % anchors == 0:
        return tensor.reshape(cells, anchors, -1).transpose(1, 0, 2)
    raise misfit(f"{columns.tensor!r} is {list(tensor.shape)}, not a map of {height}x{width} cells")


def _boxes(grid: Grid, level: Level, values: Array, xy: Array, anchor: Array) -> Array:
    if grid.box_coding == "distribution":
        bins = values.shape[1] // 4
        if bins > 1:
            if len(grid.bin_values) not in (0, bins):
                raise misfit(f"there are {len(grid.bin_values)} `bin_values` for {bins} bins")
            distances = np.array(grid.bin_values or range(bins), np.float32)
            values = softmax(values.reshape(-1, bins)).dot(distances).reshape(-1, 4)
        xy += 0.5
        return np.concatenate([xy - values[:, :2], xy + values[:, 2:]], 1) * level.stride
    if grid.box_coding == "exp":
        return corners(np.concatenate([values[:, :2] + xy, np.exp(values[:, 2:])], 1) * level.stride, "cxcywh")
    if not level.anchors:
        raise misfit(f"the level of stride {level.stride} has no anchors")
    doubled = 2 * (sigmoid(values) if grid.activation == "sigmoid" else values)
    centres = (doubled[:, :2] - 0.5 + xy) * level.stride
    sizes = doubled[:, 2:] ** 2 * np.array(level.anchors, np.float32)[anchor]
    return corners(np.concatenate([centres, sizes], 1), "cxcywh")
