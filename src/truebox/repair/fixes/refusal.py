"""A graph that a runtime will not take, because of an operator or its opset."""

from __future__ import annotations

from collections.abc import Iterator

import onnx
import onnx_ir as ir

from truebox.graph import edit
from truebox.repair.change import Change, step
from truebox.repair.context import RepairContext

_USUAL_OPSET = 17


def operators(context: RepairContext) -> Iterator[Change]:
    if context.reading.symptom != "refused":
        return
    nodes, declared = unknown_nodes(context.model), edit.opset_of(context.model)
    names = tuple(node.name or "" for node in nodes)
    if foreign := [node for node in nodes if node.domain]:
        yield Change(
            "refused-op",
            f"{edit.label(foreign[0])} is in the domain {foreign[0].domain!r}, which the runtime does not have.",
            "Use the standard operator of that name.",
            steps=step("standard-operators"),
            nodes=names,
        )
    else:
        problem = f"has no {nodes[0].op_type}" if nodes else "the runtime does not take for this graph"
        for version in (version for version in (_USUAL_OPSET, 20) if version != declared):
            yield Change(
                "refused-op",
                f"The graph declares opset {declared}, which {problem}.",
                f"Convert it to opset {version}.",
                steps=step("opset", version=version),
                nodes=names,
            )


def unknown_nodes(model: ir.Model) -> list[ir.Node]:
    """Those whose operator ONNX does not define at the graph's opset."""
    version, local = edit.opset_of(model), {(domain, name) for domain, name, _ in model.functions}
    return [
        node
        for node in model.graph.all_nodes()
        if node.domain != "com.microsoft"
        and (node.domain, node.op_type) not in local
        and not onnx.defs.has(node.op_type, version, node.domain)
    ]


def named_in(message: str, model: ir.Model) -> tuple[str, ...]:
    """The nodes that a runtime's message quotes."""
    names = (node.name or "" for node in model.graph.all_nodes())
    return tuple(name for name in names if any(form in message for form in (f"'{name}'", f'"{name}"', f"({name})")))
