"""One way to run a model. Plain data."""

from __future__ import annotations

from typing import Literal

from pydantic import JsonValue, NonNegativeInt, PositiveInt

from truebox.recipe import Data, Recipe

Precision = Literal["fp32", "fp16", "bf16", "int8"]


class Step(Data):
    """A graph rewrite, by its name in the registry, with its arguments."""

    name: str
    options: dict[str, JsonValue] = {}


class Plan(Data):
    """`recipe` is that of the graph before `rewrites`; a rewrite that changes the signature changes it too."""

    recipe: Recipe
    rewrites: tuple[Step, ...] = ()
    runtime: str = "onnxruntime"
    device: NonNegativeInt = 0
    precision: Precision = "fp32"
    batch_gears: tuple[PositiveInt, ...] = (1,)
