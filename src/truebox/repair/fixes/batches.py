"""A graph that is right on one image and fails on several."""

from __future__ import annotations

from collections.abc import Iterator

from truebox.graph.hazards import hazards
from truebox.repair.change import Change, step
from truebox.repair.context import RepairContext
from truebox.repair.fixes.refusal import named_in


def free_batch(context: RepairContext) -> Iterator[Change]:
    reading = context.reading
    if reading.symptom != "batch-refused":
        return
    baked = [name for hazard in hazards(context.model) if hazard.kind == "baked-batch" for name in hazard.nodes]
    yield Change(
        "baked-shape",
        f"The batch size is baked into the graph. {reading.message}",
        "Compute the shapes from the batch axis, as `free-batch` does, or export with a free batch axis.",
        steps=step("free-batch"),
        nodes=tuple(dict.fromkeys((*baked, *named_in(reading.message, context.model)))),
    )
