"""What in a graph is known to go wrong on some runtimes or precisions, found without running it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import onnx_ir as ir

from truebox.graph import edit, flow
from truebox.graph.norms import split_norms
from truebox.graph.rewrites.clamp_constants import oversized
from truebox.graph.signature import spec_of

LAST_SAFE_OPSET = 19
"""Opset 20 renamed GridSample's modes, and TensorRT's parser takes a mode that it does not know for `nearest`."""

_QUANTISING = ("QuantizeLinear", "DequantizeLinear")
_NOT_IN_TENSORRT = (
    *("QLinearConv", "QLinearMatMul", "Unique", "Compress", "Col2Im", "MaxUnpool", "MaxRoiPool", "Det", "BitShift"),
    *("SplitToSequence", "ConcatFromSequence", "SequenceAt", "SequenceConstruct", "SequenceEmpty", "SequenceInsert"),
    *("SequenceErase", "SequenceLength", "SequenceMap", "AffineGrid", "CenterCropPad"),
    *("BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor"),
)
_TENSORRT_TOP_K = 3840


@dataclass(frozen=True)
class Hazard:
    """`sentence` says what may happen and what to do. Unnamed nodes appear as `edit.name_nodes` names them."""

    kind: str
    nodes: tuple[str, ...]
    sentence: str


def hazards(model: ir.Model) -> list[Hazard]:
    """One for each kind that is present."""
    model = model.clone()
    edit.name_nodes(model)
    model = edit.copy_of(model)
    edit.infer_shapes(model)
    return [
        Hazard(kind, tuple(dict.fromkeys(node.name or "" for node in nodes)), sentence)
        for kind, nodes, sentence in _survey(model)
        if nodes
    ]


def _survey(model: ir.Model) -> Iterator[tuple[str, list[ir.Node], str]]:
    nodes = list(model.graph.all_nodes())

    def of_type(*op_types: str) -> list[ir.Node]:
        return [node for node in nodes if node.op_type in op_types]

    yield (
        "large-constant",
        [node for node, place, _ in oversized(model) if not (node.op_type == "Clip" and place != 0)],
        "Constants beyond 65504 are infinite in fp16, and can turn into NaN. Apply `clamp-constants` before fp16.",
    )
    yield (
        "split-norm",
        [node for norm in split_norms(model) for node in norm.nodes],
        "A LayerNorm or RMSNorm is split into steps whose squares overflow fp16 from 256. Apply `fuse-norms`.",
    )
    yield (
        "in-graph-nms",
        of_type("NonMaxSuppression"),
        "NMS inside the graph makes shapes depend on the image, which some runtimes refuse. Apply `host-nms`.",
    )
    yield (
        "dynamic-quantisation",
        of_type("ConvInteger", "MatMulInteger") if of_type("DynamicQuantizeLinear") else [],
        "Dynamic quantisation is often slower than float, and not every runtime takes it. Apply `dequantise`.",
    )
    yield (
        "mixed-quantisation",
        _quantising_mixtures(model),
        "Boxes and scores share one quantisation scale, which leaves the scores few steps or none. "
        "Apply `dequantise` to these nodes.",
    )
    yield (
        "float64",
        [n for n in nodes if any(v.dtype == ir.DataType.DOUBLE for v in (*edit.operands(n), *n.outputs))],
        "Most accelerators have no float64, and refuse it or narrow it. Export these steps in float32.",
    )
    foreign = [node for node in nodes if node.domain or node.op_type.endswith("_TRT")]
    yield (
        "custom-operator",
        foreign,
        f"Only runtimes that implement {', '.join(sorted({node.op_type for node in foreign}))} can load this graph. "
        "Export it with standard operators.",
    )
    yield (
        "baked-batch",
        _baking_the_batch(model),
        "The batch axis is declared free, but a Reshape or Resize fixes it, so a batch fails or mixes its images. "
        "Apply `free-batch`.",
    )
    yield (
        "gridsample",
        of_type("GridSample"),
        "Some runtimes lack GridSample, and TensorRT has built engines that get it wrong or mix a batch's rows around "
        "it. Verify with --batch, and if that fails, apply `gridsample-as-gathers`.",
    )
    yield from _for_tensorrt(model, nodes)


def misread_samplers(model: ir.Model) -> list[ir.Node]:
    """One that names no mode is read rightly."""
    nodes = model.graph.all_nodes() if edit.opset_of(model) > LAST_SAFE_OPSET else ()
    return [n for n in nodes if edit.is_op(n, "GridSample") and edit.attribute(n, "mode") in ("linear", "cubic")]


def _for_tensorrt(model: ir.Model, nodes: list[ir.Node]) -> Iterator[tuple[str, list[ir.Node], str]]:
    yield (
        "tensorrt-gridsample-mode",
        misread_samplers(model),
        "From opset 20, TensorRT reads GridSample's mode as nearest, and says nothing. truebox mends that in the "
        "engines that it builds. For trtexec, export at opset 17 to 19.",
    )
    refused = [(node, why) for node in nodes if (why := _refusal(node))]
    yield (
        "tensorrt-unsupported",
        [node for node, _ in refused],
        f"TensorRT may refuse {', '.join(dict.fromkeys(why for _, why in refused))}. Export the model without that.",
    )
    yield (
        "tensorrt-quantisation",
        [node for node in nodes if edit.is_op(node, *_QUANTISING) and not _is_symmetric(node)],
        "TensorRT takes only int8 with zero points of 0. Apply `dequantise`, and let `build` quantise it again.",
    )
    pixels = [value for value in model.graph.inputs if value.dtype == ir.DataType.UINT8]
    yield (
        "tensorrt-uint8",
        [node for value in pixels for node in value.consumers() if not edit.is_op(node, "Cast", "Shape")],
        "TensorRT can do nothing with a uint8 input but cast it. Put a Cast to float first.",
    )


def _refusal(node: ir.Node) -> str:
    if edit.is_op(node, *_NOT_IN_TENSORRT):
        return node.op_type
    if edit.is_op(node, "TopK") and (edit.scalar(edit.operand(node, 1)) or 0) > _TENSORRT_TOP_K:
        return f"a TopK of more than {_TENSORRT_TOP_K}"
    if edit.is_op(node, "Resize") and edit.attribute(node, "antialias"):
        return "a Resize with antialiasing"
    if edit.is_op(node, "ScatterND") and edit.attribute(node, "reduction", "none") != "none":
        return "a ScatterND with a reduction"
    return ""


def _is_symmetric(node: ir.Node) -> bool:
    zero = edit.constant(edit.operand(node, 2))
    return zero is None or (zero.dtype.name not in ("uint8", "uint16", "int16", "int32") and not zero.any())


def _quantising_mixtures(model: ir.Model) -> list[ir.Node]:
    """QuantizeLinear nodes on the way from a Concat of scores and other values to an output."""

    def moves(node: ir.Node) -> bool:
        return edit.is_op(node, *flow.MOVES, *_QUANTISING, "Concat")

    data, final = flow.data_values(model), flow.upstream(model.graph.outputs, moves)
    found = []
    for node in model.graph:
        if edit.is_op(node, "QuantizeLinear") and node.outputs[0] in final:
            sources = (value.producer() for value in flow.upstream(edit.operands(node)[:1], moves) & data)
            if (
                len({edit.is_op(source, "Sigmoid", "Softmax") for source in sources if source and not moves(source)})
                > 1
            ):
                found.append(node)
    return found


def _baking_the_batch(model: ir.Model) -> list[ir.Node]:
    images = [value for value in model.graph.inputs if len(spec_of(value).shape) == 4]
    if not images or spec_of(images[0]).shape[0] is not None:
        return []
    data = flow.data_values(model)
    found = []
    for node in model.graph:
        if edit.is_op(node, "Reshape", "Resize") and (source := edit.operands(node)[0]) in data:
            if "axes" in node.attributes:
                continue
            target = edit.constant(edit.operand(node, 1 if node.op_type == "Reshape" else 3))
            if target is None or not target.size or not source.shape or spec_of(source).shape[0] is not None:
                continue
            # A fixed first axis is no fault where the batch has moved to another, as in attention.
            if (target > 0).all() or (target[0] > 0 and _leads_with_batch(source, images[0])):
                found.append(node)
    return found


def _leads_with_batch(value: ir.Value, image: ir.Value) -> bool:
    assert value.shape is not None and image.shape is not None
    return value.shape[0] == image.shape[0] or edit.made_by(value, "Conv") is not None
