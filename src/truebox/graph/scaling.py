"""Whether a graph normalises its own input."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from truebox.graph import edit

FOR_BYTES = 0.05
"""A graph whose gain is less than this is made for pixels from 0 to 255."""
_MOVE = ("Cast", "Identity", "Transpose", "Reshape", "Slice", "Split", "Gather", "Concat", "Pad")


def input_gain(graph: ir.Graph, tensor: str) -> float:
    """By how much the graph scales this input before its first learned layer."""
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
        elif not edit.is_op(node, *_MOVE, "Add", "Sub"):
            continue
        gains.update(dict.fromkeys(node.outputs, gain))
    return min(gains.values(), default=1.0)
