"""Cuts Mask-RT-DETR and Mask R-CNN before they enlarge every mask: 622 MB for 100 masks at 1080x1440."""

from __future__ import annotations

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass, ShapeInferencePass

from truebox.errors import NotApplicable
from truebox.graph.draft import Draft

_ONLY_MOVE_VALUES = ("Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze")


def cut_full_masks(draft: Draft) -> str:
    """The recipe is left alone: recognition writes it for the graph after this cut."""
    return cut(draft.model)


def cut(model: ir.Model) -> str:
    outputs = model.graph.outputs
    found = [
        (index, resize) for index, value in enumerate(outputs) if (resize := _enlargement(value) or _pasting(value))
    ]
    if len(found) != 1:
        raise NotApplicable(
            "No one output is made by enlarging mask logits and cutting them, or by pasting masks into boxes."
        )
    index, resize = found[0]
    if _depends_on(resize, [value for value in outputs if value is not outputs[index]]):
        raise NotApplicable(f"Other outputs are worked out from the full-size masks of {resize.name}.")
    logits = resize.inputs[0]
    assert logits is not None
    outputs[index] = logits
    RemoveUnusedNodesPass()(model)
    ShapeInferencePass(strict_mode=False)(model)
    return "Cut the graph before its full-size masks; only the kept ones are enlarged, on the host."


def _enlargement(value: ir.Value) -> ir.Node | None:
    """The Resize in `sigmoid(resize(logits)) > 0.5`, or in `resize(logits) > 0`."""
    greater = _maker(value)
    if greater is None or greater.op_type != "Greater":
        return None
    node, threshold = _maker(greater.inputs[0]), 0.0
    if node is not None and node.op_type == "Sigmoid":
        node, threshold = _maker(node.inputs[0]), 0.5
    if node is None or node.op_type != "Resize" or _scalar(greater.inputs[1]) != threshold:
        return None
    # The host enlarges bilinearly between pixel centres, and must give the same masks.
    centres = node.attributes.get_string("coordinate_transformation_mode", "half_pixel").endswith("half_pixel")
    return node if centres and node.attributes.get_string("mode", "nearest") == "linear" else None


def _pasting(value: ir.Value) -> ir.Node | None:
    """The Pad that borders each box's small mask, before torchvision's loop enlarges and pastes them one by one."""
    loop = _maker(value)
    if loop is None or loop.op_type != "Loop":
        return None
    body = list(loop.attributes["body"].as_graph().all_nodes())
    if not any(node.op_type == "Resize" and node.attributes.get_string("mode") == "linear" for node in body):
        return None
    makers = {used.producer() for node in body for used in node.inputs if used is not None}
    pads = [node for node in makers if node is not None and node.op_type == "Pad" and node.graph is loop.graph]
    return pads[0] if len(pads) == 1 else None


def _source(value: ir.Value | None) -> ir.Value | None:
    while value is not None and (node := value.producer()) is not None and node.op_type in _ONLY_MOVE_VALUES:
        value = node.inputs[0]
    return value


def _maker(value: ir.Value | None) -> ir.Node | None:
    source = _source(value)
    return None if source is None else source.producer()


def _scalar(value: ir.Value | None) -> float | None:
    source = _source(value)
    tensor = None if source is None else ir.convenience.get_const_tensor(source)
    return float(tensor.numpy().item()) if tensor is not None and tensor.size == 1 else None


def _depends_on(target: ir.Node, values: list[ir.Value]) -> bool:
    seen: set[ir.Node] = set()
    pending = [target]
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            pending.extend(node.successors())
    return any(value.producer() in seen for value in values)
