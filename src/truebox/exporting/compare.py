"""Whether two sets of raw outputs, from identical tensors, are the same."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from truebox.tensors import Array, Tensors

TOLERANCE = 2e-3
"""Of a value's scale. Rounding in fp32 stays under a tenth of this in a trained DETR."""
_FLOOR = 1e-3  # the smallest scale
_SHORT_AXIS = 4
_EQUAL_PIXELS = 0.999
_PAIRED_ROWS = 0.98
_MOST_ROWS = 4000


@dataclass(frozen=True)
class Difference:
    """`worst` is relative to the values' scale. `unpaired` is the share of rows left over, if they came reordered."""

    fault: str | None = None
    worst: float = 0.0
    unpaired: float | None = None


def compare(wanted: Tensors, got: Tensors, ranked: bool) -> Difference:
    """Outputs pair in order. Those of a graph that is `ranked`, by TopK or NMS, may hold their rows in any order."""
    if len(wanted) != len(got):
        return Difference(f"it has {len(got)} outputs, and the eager model has {len(wanted)}")
    pairs = {name: (_numbers(a), _numbers(b)) for (name, a), b in zip(wanted.items(), got.values(), strict=True)}
    for name, (a, b) in pairs.items():
        if a.shape != b.shape:
            return Difference(f"{name} has the shape {list(b.shape)}, and {list(a.shape)} in the eager model")
    errors = {name: _error(a, b) for name, (a, b) in pairs.items()}
    name = max(errors, key=lambda name: errors[name])
    if errors[name] <= TOLERANCE:
        return Difference(worst=errors[name])
    if ranked and (reordered := _as_sets(list(pairs.values()), pairs[name][0].shape)):
        return reordered
    a, b = pairs[name]
    with np.errstate(invalid="ignore"):
        gap = np.nan_to_num(np.abs(a.astype(np.float32) - b), nan=0).max()
    return Difference(f"{name} holds NaN" if np.isnan(b).any() else f"{name} differs by up to {gap:.3g}", errors[name])


def _numbers(array: Array) -> Array:
    return array.astype(np.uint8) if array.dtype == bool else array


def _scale(array: Array) -> Array:
    """One output may hold pixels beside scores, so each value is measured by the smallest of its row and column."""
    sizes = np.abs(np.where(np.isfinite(array), array, 0))
    scale = np.full((1,) * array.ndim, sizes.max(initial=0))
    for axis in range(array.ndim):
        if array.shape[axis] > _SHORT_AXIS:
            scale = np.minimum(scale, sizes.max(axis, keepdims=True))
    return np.broadcast_to(np.maximum(scale, _FLOOR), array.shape)


@np.errstate(invalid="ignore", over="ignore")
def _relative(a: Array, b: Array, scale: Array | float) -> Array:
    return np.where(a == b, 0, np.nan_to_num(np.abs(a - b) / scale, nan=np.inf, posinf=np.inf))


def _error(a: Array, b: Array) -> float:
    if not a.size:
        return 0.0
    if a.dtype.kind == "f":
        return float(_relative(a, b, _scale(a)).max())
    # A mask is a threshold's result, and rounding moves a few pixels across it.
    return 0.0 if (a == b).mean() >= (_EQUAL_PIXELS if a.ndim > 2 else 1) else np.inf


def _as_sets(pairs: list[tuple[Array, Array]], shape: tuple[int, ...]) -> Difference | None:
    """Ties reorder rows, and swap a few at the cut. Rows run along the first axis, or along the second in a batch."""
    from scipy.optimize import linear_sum_assignment

    for depth in (2, 1):
        lead = shape[:depth]
        if len(lead) < depth or not 1 < lead[-1] <= _MOST_ROWS:
            continue
        held = [(a, b) for a, b in pairs if a.shape[:depth] == lead]
        others = [_error(a, b) for a, b in pairs if a.shape[:depth] != lead]
        narrow = [(a, b) for a, b in held if a.ndim <= depth + 1]
        if max(others, default=0) > TOLERANCE or not narrow or (depth == 2 and len(shape) == 2 and shape[1] <= 7):
            continue
        scales = [_scale(a) if a.dtype.kind == "f" else np.ones(a.shape) for a, _ in narrow]
        errors: list[float] = []
        for image in np.ndindex(lead[:-1]):
            ours, theirs, scale = (
                np.concatenate([array[image].reshape(lead[-1], -1) for array in arrays], 1).astype(np.float64)
                for arrays in (*zip(*narrow, strict=True), scales)
            )
            cost = np.array([_relative(row, theirs, own).max(1) for row, own in zip(ours, scale, strict=True)])
            for row, partner in zip(*linear_sum_assignment(np.minimum(cost, 2 * TOLERANCE)), strict=True):
                maps = [_error(a[image][row][None], b[image][partner][None]) for a, b in held if a.ndim > depth + 1]
                errors.append(max([cost[row, partner], *maps]))
        paired = [error for error in errors if error <= TOLERANCE]
        if len(paired) >= _PAIRED_ROWS * len(errors):
            return Difference(worst=float(max(paired)), unpaired=1 - len(paired) / len(errors))
    return None
