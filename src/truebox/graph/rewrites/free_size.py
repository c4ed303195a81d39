"""Declares height and width free in a graph that has no size baked into it."""

from __future__ import annotations

import onnx_ir as ir

from truebox.errors import Declined, Refused
from truebox.graph import edit, tracing
from truebox.graph.draft import Draft
from truebox.recipe import Grid


def free_size(draft: Draft) -> str:
    """For shape gears. It checks, on a smaller canvas, that the graph runs and that each of its maps shrinks in step."""
    pre, grid = draft.recipe.preprocessing, draft.recipe.decoding
    if not isinstance(grid, Grid) or pre.size is None:
        raise Declined("Only a graph that ends in feature maps can take any size.", "Apply `cut-head` first.")
    model = draft.model.clone()
    image = next(value for value in model.graph.inputs if value.name == pre.tensor)
    batch = tracing.declared_batch(draft) or 1
    axes = list(image.shape or ())
    first = 2 if pre.layout == "nchw" else 1
    image.shape = ir.Shape([*axes[:first], "height", "width", *axes[first + 2 :]])
    for output in model.graph.outputs:
        output.shape = output.shape and ir.Shape([None] * len(output.shape))
    edit.tidy(model)
    cell = max(level.stride for level in grid.levels)
    height, width = 3 * cell, 5 * cell
    try:
        outputs = draft.compile(model)(tracing.noise(model, pre, (height, width), [0] * batch))
    except Refused as error:
        raise Declined(f"The graph has its input size baked in. {error.message}") from None
    for level in grid.levels:
        shape = outputs[level.boxes.tensor].shape
        if (
            not {height // level.stride, width // level.stride} <= set(shape)
            and height * width // level.stride**2 not in shape
        ):
            raise Declined(f"The map of stride {level.stride} does not follow the input's size.")
    draft.model = model
    return "Height and width are free."
