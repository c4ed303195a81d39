"""The stand-in's parser and optimiser: the rules of the real one, and the faults that can be planted in it."""

import numpy as np
import onnx
import onnx_ir as ir
from planted_gpu import setting

from truebox.graph import edit, flow
from truebox.graph.files import graph_bytes
from truebox.graph.rounding import round_like

_UNSUPPORTED = {"ConvInteger", "MatMulInteger", "DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul", "Unique"}


def objections(proto):
    """(operator, node, reason) for each thing that TensorRT's parser, or a strongly typed network, refuses."""
    try:
        onnx.checker.check_model(proto, full_check=False)
        proto = onnx.shape_inference.infer_shapes(proto, check_type=True, strict_mode=False)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        yield "", "", str(error)
        return
    graph = proto.graph
    types = {v.name: v.type.tensor_type.elem_type for v in (*graph.input, *graph.value_info, *graph.output)}
    constants = {tensor.name: tensor for tensor in graph.initializer}
    constants |= {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
    types |= {name: tensor.data_type for name, tensor in constants.items()}
    makers = {name: node for node in graph.node for name in node.output}
    ends, floats = {v.name for v in (*graph.input, *graph.output)}, {onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16}
    opset = next(entry.version for entry in proto.opset_import if not entry.domain)

    def value(node, index):
        name = node.input[index] if index < len(node.input) else ""
        return onnx.numpy_helper.to_array(constants[name]) if name in constants else None

    def reasons(node):
        taken, given = [types.get(name) for name in node.input], [types.get(name) for name in node.output]
        if node.domain or node.op_type in _UNSUPPORTED or opset < 9:
            yield "No importer is registered for this operator"
        for name in (*node.input, *node.output):
            is_cast = node.op_type == "Cast" and name in ends and floats & {*taken, *given}
            if types.get(name) == onnx.TensorProto.UINT8 and not (is_cast or node.op_type == "Shape"):
                yield "UINT8 is only for network inputs and outputs, cast from or to a float"
        if len(floats & set(taken[:1] if node.op_type == "Resize" else taken)) > 1 and node.op_type != "Pow":
            yield "A strongly typed layer needs inputs of one type"
        if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            scale, zero = value(node, 1), value(node, 2)
            if zero is None or zero.dtype != np.int8 or zero.any():
                yield "Only symmetric int8 quantisation is supported"
            if scale is None or not (scale > 0).all() or (scale.size > 1 and value(node, 0) is None):
                yield "Scales must be positive constants, and one for a whole activation"
        if node.op_type == "Cast" and getattr(makers.get(node.input[0]), "op_type", "") == "DequantizeLinear":
            yield "A Cast after DequantizeLinear leaves the next layer unquantised"
        if node.op_type == "LayerNormalization" and not any(node.input[2:]):
            yield "The shapes of scale and bias must be the same"
        scaled = any(each.name in ("alpha", "beta") and each.f != 1 for each in node.attribute)
        if node.op_type == "Gemm" and scaled and onnx.TensorProto.FLOAT16 in taken:
            yield "A strongly typed layer needs inputs of one type"
        if node.op_type == "TopK" and value(node, 1) is not None and value(node, 1).item() > 3840:
            yield "K is too large"

    yield from ((node.op_type, node.name, reason) for node in graph.node for reason in reasons(node))


def compiled(proto, level, tf32, weak_fp16, batches):
    """A graph for ONNX Runtime that rounds as the engine would, and is as wrong. `batches` is None if it is fixed."""
    model = edit.copy_of(ir.from_proto(proto))
    edit.name_nodes(model)
    types = {value.dtype for value in edit.values_of(model.graph)} | {edit.attribute(n, "to") for n in model.graph}
    if weak_fp16 or ir.DataType.FLOAT16 in types:
        model = round_like(model, "fp16")
    graph, faults = model.graph, setting("faults")
    nodes = list(graph)

    def spoil(node, how):
        spoilt = node.outputs[0]
        readers = list(spoilt.uses())
        wrong = how(spoilt)
        edit.replace(spoilt, wrong, readers=False)
        for reader, index in readers:
            reader.replace_input_with(index, wrong)

    def times(factor):
        return lambda x: edit.insert(graph, "Mul", [x, edit.insert(graph, "CastLike", [np.float32(factor), x])])

    def first_row(x):
        return edit.insert(graph, "Expand", [edit.insert(graph, "Gather", [x, [0]]), edit.insert(graph, "Shape", [x])])

    collapses = {
        "scores": level > 0,
        "scores always": True,
        "scores with TF32": tf32,
        "scores when weakly typed": weak_fp16,
        "scores without level 0 and a profile": level > 0 or (batches or 1) == 1,
    }
    if any(collapses.get(fault) for fault in faults):
        ranked = [value for node in nodes if node.op_type == "TopK" for value in node.inputs[:1]]
        fused = flow.upstream(ranked, lambda node: node.op_type in flow.MOVES)
        for node in (node for node in nodes if node.op_type == "Sigmoid" and node.outputs[0] in fused):
            spoil(node, times(0.01))
    for node in (node for node in nodes if node.op_type == "GridSample"):
        if edit.attribute(node, "mode", "bilinear") not in ("bilinear", "bicubic"):  # as the real parser does
            edit.set_attribute(node, "mode", "nearest")
        if "gridsample" in faults or ("gridsample above level 0" in faults and level > 0):
            spoil(node, times(-20))
    if "rows" in faults and (batches or 1) > 1:
        for node in [node for node in nodes if node.op_type == "Conv"][:1]:
            spoil(node, first_row)
    edit.tidy(model)
    finding = [value for node in graph if node.op_type in ("NonZero", "NonMaxSuppression") for value in node.outputs]
    varying = [value.name for value in graph.outputs if value in flow.downstream(finding)]
    slow = setting("slow") == "gathers" and all(node.op_type != "GridSample" for node in nodes)
    return graph_bytes(model), varying, slow
