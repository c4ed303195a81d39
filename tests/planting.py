"""Copies of a model with a fault planted, written in ONNX's text syntax."""

import numpy as np
import onnx
from onnx import numpy_helper

from truebox.demo import MODEL


def planted(path, nodes, *, model=MODEL, **constants):
    """`nodes` may make any output anew from the model's own, which is then called `old_` and its name."""
    proto = onnx.load(model)
    added = onnx.parser.parse_graph(f"g () => () {{ {nodes} }}").node
    remade = {name for node in added for name in node.output} & {output.name for output in proto.graph.output}
    _rename(proto.graph, {name: f"old_{name}" for name in remade})
    proto.graph.node.extend(added)
    for name, value in constants.items():
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        proto.graph.initializer.append(numpy_helper.from_array(array, name))
    onnx.save(proto, path)
    return path


def renamed(path, model, **names):
    proto = onnx.load(model)
    _rename(proto.graph, names)
    for value in (*proto.graph.input, *proto.graph.output):
        value.name = names.get(value.name, value.name)
    onnx.save(proto, path)
    return path


def _rename(graph, names):
    del graph.value_info[:]
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]


def faulty_detr(path, fault, model=MODEL, rows=30):
    """For a model that gives labels, boxes and scores. The class that is half lost is class 0."""
    nodes, constants = {
        "shuffled rows": (
            " ".join(f"{name} = Gather<axis=1>(old_{name}, order)" for name in ("labels", "boxes", "scores")),
            {"order": np.random.default_rng(0).permutation(rows)},
        ),
        "zero scores": ("scores = Mul(old_scores, zero)", {"zero": 0.0}),
        "NaN": ("boxes = Mul(old_boxes, poison)", {"poison": [[1.0]] * (rows - 1) + [[np.nan]]}),
        "labels shifted": ("labels = Add(old_labels, one)", {"one": 1}),
        "boxes too large": (
            "boxes = MatMul(old_boxes, grow)",
            {"grow": np.eye(4) * 1.025 - np.roll(np.eye(4), 2, axis=0) * 0.025},
        ),
        "one class half lost": (
            "chosen = Equal(labels, which) lost = And(chosen, odd) scores = Where(lost, zero, old_scores)",
            {"which": 0, "odd": np.arange(rows) % 2 == 0, "zero": 0.0},
        ),
    }[fault]
    return planted(path, nodes, model=model, **constants)
