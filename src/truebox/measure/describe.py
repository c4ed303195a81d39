"""`inspect`: what a subject is, and what could go wrong with it."""

from __future__ import annotations

import itertools
from dataclasses import asdict
from typing import Any

from truebox.errors import BadInput
from truebox.families.classes import class_count
from truebox.media.sources import expand
from truebox.pipeline.isolated import Isolated
from truebox.pipeline.models import Planned, read_graph
from truebox.pipeline.pipeline import Pipeline
from truebox.pipeline.worker import Worker
from truebox.tensors import TensorSpec
from truebox.trial.canaries import Bundled
from truebox.trial.choice import MOST_IMAGES
from truebox.trial.reading import Overrides
from truebox.trial.subjects import resolve


def describe(written: str, images: str | None, overrides: Overrides) -> dict[str, Any]:
    items = list(itertools.islice(expand(images), MOST_IMAGES)) if images else []
    with Worker() as worker:
        side = resolve(written, overrides, items, worker)
        if side.recipe is None:
            raise BadInput(f"{written} holds saved results, not a model.", "Compare them with `truebox verify`.")
        subject, signature = side.subject, side.signature
        inputs, outputs = (signature.inputs, signature.outputs) if signature else Isolated(subject, worker).call(_ports)
    described = {
        "subject": written,
        "family": side.recipe.family,
        "origin": side.recipe.origin,
        "classes": class_count(side.recipe),
        "recipe": side.recipe.model_dump(mode="json"),
        "inputs": [asdict(spec) for spec in inputs],
        "outputs": [asdict(spec) for spec in outputs],
        "hazards": [],
        "notes": list(side.notes),
    }
    if isinstance(subject, Planned):
        from truebox.graph.hazards import hazards

        described["hazards"] = [asdict(hazard) for hazard in hazards(read_graph(subject.path))]
    if isinstance(subject, Bundled):
        described["bundle"] = subject.bundle.manifest.model_dump(mode="json", exclude={"canaries", "files"})
        described["plan"] = subject.bundle.compiled.plan.model_dump(mode="json", exclude={"recipe"})
    return described


def _ports(pipeline: Pipeline) -> tuple[tuple[TensorSpec, ...], tuple[TensorSpec, ...]]:
    return pipeline.engine.inputs, pipeline.engine.outputs
