"""What AIPP has to give a model."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from truebox.aipp.writing import takes_raw_pixels
from truebox.errors import BadInput
from truebox.graph import edit
from truebox.overrides import Overrides
from truebox.pipeline.models import Planned, read_graph
from truebox.recipe import Preprocessing
from truebox.tensors import TensorSpec
from truebox.trial.reading import Resolved

_KEEP_THE_SCALE = (
    "Cast",
    "Identity",
    "Transpose",
    "Reshape",
    "Slice",
    "Split",
    "Gather",
    "Concat",
    "Add",
    "Sub",
    "Pad",
)
_FOR_BYTES = 0.05
"""A graph that multiplies its input by less than this is made for pixels from 0 to 255."""


@dataclass(frozen=True)
class Model:
    """An ONNX file. `scales_itself` says that the graph normalises its own input."""

    resolved: Resolved
    planned: Planned
    inputs: tuple[TensorSpec, ...]
    scales_itself: bool

    @property
    def pre(self) -> Preprocessing:
        return self.planned.plan.recipe.preprocessing

    @property
    def rank(self) -> int:
        return [spec.name for spec in self.inputs].index(self.pre.tensor)


def behind_aipp(resolved: Resolved, overrides: Overrides) -> Model:
    """Where the graph normalises, its family's recipe gives way, so that the two never both do."""
    planned = resolved.subject
    if not isinstance(planned, Planned) or resolved.signature is None:
        raise BadInput(f"{resolved.label} is not an ONNX model.", "Give the ONNX file that ATC converts.")
    recipe, notes = planned.plan.recipe, list(resolved.notes)
    pre, inputs = recipe.preprocessing, resolved.signature.inputs
    if pre.tensor not in (names := [spec.name for spec in inputs]):
        problem = f"The recipe feeds {pre.tensor}, but the model's inputs are {', '.join(names)}."
        raise BadInput(problem, "Correct the tensor names in the recipe.")
    gain = _gain(planned.path, pre.tensor)
    if gain < _FOR_BYTES and not takes_raw_pixels(pre):
        found = f"The graph multiplies its input by {gain:.3g}"
        if overrides.recipe:
            raise BadInput(f"{found}, and the recipe normalises too.", "Give it divisor 1, mean 0 and std 1.")
        recipe = recipe.fed(divisor=1, mean=(0, 0, 0), std=(1, 1, 1))
        recipe = recipe.but(origin=f"{recipe.origin}, but fed 0 to 255")
        planned = planned.but(recipe=recipe)
        notes.append(f"{found}, so it normalises pixels itself, and AIPP must not.")
    if pre.layout == "nhwc":
        notes.append("This model's input is NHWC, and Huawei documents AIPP only for ONNX models that take NCHW.")
    resolved = replace(resolved, subject=planned, recipe=recipe, notes=tuple(notes))
    return Model(resolved, planned, inputs, gain < _FOR_BYTES)


def _gain(path: Path, tensor: str) -> float:
    """By how much the graph scales the image before its first learned layer."""
    graph = read_graph(path).graph
    gains = {value: 1.0 for value in graph.inputs if value.name == tensor}
    for node in graph:
        reached = [value for value in node.inputs if value is not None and value in gains]
        if not reached:
            continue
        gain = gains[reached[0]]
        if edit.is_op(node, "Mul", "Div"):
            factor = edit.constant(node.inputs[int(node.inputs[0] is reached[0])])
            if factor is None or not (size := float(np.abs(factor).mean())):
                continue
            gain = gain * size if node.op_type == "Mul" else gain / size
        elif not edit.is_op(node, *_KEEP_THE_SCALE):
            continue
        gains.update(dict.fromkeys(node.outputs, gain))
    return min(gains.values(), default=1.0)
