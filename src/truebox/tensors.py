"""Named arrays, and the description of one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]
Tensors: TypeAlias = Mapping[str, Array]

Infer: TypeAlias = Callable[[Tensors], Tensors]
"""Runs a graph: named inputs in, named outputs out. Raises `BackendError` when the runtime does."""


@dataclass(frozen=True)
class TensorSpec:
    """A graph's input or output. `dtype` is a NumPy name, and None in `shape` is a free axis."""

    name: str
    dtype: str
    shape: tuple[int | None, ...]

    def __str__(self) -> str:
        axes = ",".join("?" if axis is None else str(axis) for axis in self.shape)
        return f"{self.name} {self.dtype} [{axes}]"
