"""NMS inside a graph, whose shapes follow the image and whose indices follow the batch."""

from __future__ import annotations

from collections.abc import Iterator

from truebox.graph import edit
from truebox.repair.change import Change, step
from truebox.repair.context import RepairContext

_SYMPTOMS = {
    "crash": ("input-dependent-crash", "fails on some images"),
    "batch-refused": ("baked-shape", "takes only one image"),
    "batch-differs": ("batch-wrong", "mixes up the images of a batch"),
    "refused": ("refused-op", "is refused by the runtime"),
}


def host_nms(context: RepairContext) -> Iterator[Change]:
    tails = tuple(node.name or "" for node in context.model.graph if edit.is_op(node, "NonMaxSuppression"))
    if not tails:
        return
    symptom = context.reading.symptom
    kind, problem = _SYMPTOMS.get(symptom, ("nms-mismatch", "keeps other boxes than it should"))
    yield Change(
        kind,
        f"The graph's NMS tail {problem}.",
        "Do NMS on the host.",
        steps=step("host-nms"),
        nodes=tails,
        certain=symptom in _SYMPTOMS,  # cutting the tail off also removes whatever else is wrong in it
    )
