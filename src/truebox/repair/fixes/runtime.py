"""A sound graph that one runtime gets wrong. The last settings here give up the most speed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from truebox.graph import edit
from truebox.repair.change import Change, step
from truebox.repair.context import ON_THE_CPU, RepairContext


def other_settings(context: RepairContext) -> Iterator[Change]:
    plan, layers = context.subject.plan, context.layers
    nodes = (*layers.hiding, *layers.guilty) if layers else ()
    in_fp32 = plan.precision not in ("fp16", "bf16")
    kind = "refused-op" if context.reading.symptom == "refused" else "backend-miscompile"

    def change(finding: str, repair: str) -> Change:
        return Change(kind, finding, repair, nodes=nodes)

    control = replace(
        change(f"The graph is sound, and {plan.runtime} gets it wrong.", "Use ONNX Runtime."), plan=ON_THE_CPU
    )
    if not context.graph_is_sound:
        return
    if not in_fp32:
        wider = (
            {"precision": "fp32"} if plan.runtime != "simulated" else {"runtime": "onnxruntime", "precision": "fp32"}
        )
        finding = f"The model loses too much in {plan.precision}."
        yield Change("fp16-overflow", finding, "Run it in fp32.", plan=wider, nodes=nodes)
    if samplers := tuple(node.name or "" for node in context.model.graph if edit.is_op(node, "GridSample")):
        yield replace(
            change(f"{plan.runtime} gets GridSample wrong.", "Write GridSample as gathers."),
            steps=step("gridsample-as-gathers"),
            nodes=tuple(sorted(samplers, key=lambda name: name not in nodes)),
        )
    yield replace(
        change(f"The optimiser of {plan.runtime} breaks the graph.", "Turn graph optimisation off."),
        plan={"options": {"optimise": False}},
    )
    if in_fp32:
        yield control
