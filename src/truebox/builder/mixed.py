"""Mixed int8: quantise everything; if that fails, give back the layers that harm most for what they save."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from truebox import progress
from truebox.builder.search import Attempt, Label, Search
from truebox.detections import Detections, box_iou
from truebox.errors import TrueboxError
from truebox.graph.rewrites.int8 import layers_of
from truebox.media.sources import Item
from truebox.pipeline.models import OnnxModel
from truebox.pipeline.subject import Settings
from truebox.plan import Plan
from truebox.repair.context import flattened
from truebox.targets import target

_GROUPS = 16
_RANKING_IMAGES = 8
HARM_LEFT = (0.5, 0.25, 0.1)
_WORTHWHILE = 1.08
_CALIBRATING = 2  # in ordinary attempts


@dataclass(frozen=True)
class Group:
    """Neighbouring convolutions. Quantised alone, they change the detections by `harm`."""

    names: tuple[str, ...]
    work: int
    harm: float = 0.0


def try_int8(search: Search, label: Label, floating: OnnxModel) -> None:
    """Tries a float plan wholly in int8, then with more and more of its layers back in float.

    The search stops once int8 could no longer win on speed.
    """
    base = replace(floating, calibration=search.calibration)
    rival, name = search.best, str(label.in_int8())
    whole = search.attempt(label.in_int8(), quantised(base), _CALIBRATING)
    if whole is None or not _promising(search, whole, rival):
        return
    if not search.has_time(f"mixed {name}", 4):
        return
    groups: list[Group] = []
    with search.in_time(f"mixed {name}"):
        try:
            groups = ranked_by_harm(search, base)
        except TrueboxError as error:
            logging.getLogger("truebox").warning("The layers could not be ranked for mixed int8. %s", error.message)
    for keep in filter(None, dict.fromkeys(kept_for(groups, share) for share in HARM_LEFT)):
        attempt = search.attempt(label.in_int8(len(keep)), quantised(base, keep))
        if attempt is None or not _promising(search, attempt, rival):
            return


def quantised(base: OnnxModel, keep: Sequence[str] = (), form_of: str = "") -> OnnxModel:
    """The plan in int8 but for the layers in `keep`, in the form that its runtime (or `form_of`) takes."""
    plan: Plan = base.plan.then("int8", keep=list(keep), **target(form_of or base.plan.runtime).int8_options)
    return replace(base, plan=plan.but(precision="int8", options={**plan.options, "float": base.plan.precision}))


def kept_for(groups: Sequence[Group], share: float) -> tuple[str, ...]:
    """The layers to leave in float, the most harmful first, until only this share of the harm is left. Never all."""
    left = total = sum(group.harm for group in groups)
    kept: list[str] = []
    for group in sorted(groups, key=lambda group: -group.harm / group.work)[:-1]:
        if left <= share * total:
            break
        left -= group.harm
        kept += group.names
    return tuple(kept)


def _promising(search: Search, attempt: Attempt, rival: Attempt | None) -> bool:
    """Whether it is out only for its accuracy, and has speed to spare for mending that."""
    if search.passed(attempt) or attempt.problem or not search.speed(attempt):
        return False
    too_few = attempt.trial is not None and attempt.trial.verdict.verdict == "inconclusive"
    return not too_few and (rival is None or search.speed(attempt) >= _WORTHWHILE * search.speed(rival))


def ranked_by_harm(search: Search, base: OnnxModel) -> list[Group]:
    evaluator = search.evaluator
    richest = sorted(
        evaluator.sample.tuning, key=lambda i: -float(search.reference.results[i].detections.scores[:20].sum())
    )
    items = [item for item in evaluator.sample.pick(richest) if item in search.calibration][:_RANKING_IMAGES]
    exact = replace(flattened(evaluator, base), calibration=base.calibration).but(
        precision="fp32", shape_gears=(), batch_gears=(1,)
    )
    if target(base.plan.runtime).slow_to_compile:
        exact = exact.but(runtime="onnxruntime", device=0, options={})
    groups = evaluator.worker.call(_grouped, exact)
    truth = evaluator.worker.call(_detect, exact, items)
    ranked = []
    for group in progress.track(groups, "Ranking layers by harm", len(groups)):
        others = [name for other in groups if other is not group for name in other.names]
        found = evaluator.worker.call(_detect, quantised(exact, others, base.plan.runtime), items)
        ranked.append(replace(group, harm=sum(itertools.starmap(_harm, zip(truth, found, strict=True)))))
    return ranked


def _grouped(base: OnnxModel) -> list[Group]:
    layers = layers_of(base.draft()[0])
    runs = np.array_split(np.array(list(layers), object), min(_GROUPS, len(layers)))
    return [Group(tuple(names), sum(layers[name].work for name in names)) for names in runs]


def _detect(subject: OnnxModel, items: Sequence[Item]) -> list[Detections]:
    with subject.open() as pipeline:
        return [result.detections for result in pipeline.stream(items, Settings(conf=0.02))]


def _harm(truth: Detections, found: Detections) -> float:
    """Unlike agreement, this moves smoothly, so a few images can rank layers that each do little harm."""
    truth = truth[truth.scores >= 0.15]
    overlap = box_iou(truth.boxes, found.boxes) * (truth.class_ids[:, None] == found.class_ids[None, :])
    cost = np.abs(truth.scores[:, None] - found.scores[None, :]) + 0.4 * (1 - overlap)
    return float((cost.min(axis=1, initial=0.15) ** 2).sum())
