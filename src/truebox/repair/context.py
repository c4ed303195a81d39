"""Where repairs are tried: a few images, and one number for how wrong a subject is on them."""

from __future__ import annotations

import math
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, TypeVar

import onnx_ir as ir

from truebox.errors import TrueboxError
from truebox.gate.rules import MAX_DRIFT, MIN_FIT, judge
from truebox.gate.verdict import Predictions
from truebox.graph.files import save_graph
from truebox.media.sources import Item
from truebox.pipeline.models import OnnxModel, read_graph
from truebox.pipeline.subject import LOW_CONF, Settings, Subject
from truebox.repair.change import Change, changed_plan
from truebox.repair.distance import distance
from truebox.repair.layers import Layers, compare_layers
from truebox.trial import soundness
from truebox.trial.evaluator import Evaluator

T = TypeVar("T")
Symptom = Literal["none", "refused", "not-finite", "crash", "batch-refused", "batch-differs"]

ON_THE_CPU = {"runtime": "onnxruntime", "device": 0, "precision": "fp32", "options": {"optimise": False}}
"""The fields of a plan that leave nothing but the graph to be wrong."""

_BATCH_NOISE = 0.1
_PROGRESS = 0.9


@dataclass(frozen=True)
class QuickScore:
    """How a plan does on a few images, which is enough to compare repairs.

    `loss` is the distance from the reference, and more for each way of being unsound.

    `agreement` is the gate's, or 0 if boxes or scores are biased or objects are lost. `message` is the runtime's, if it
    failed.
    """

    loss: float
    agreement: float = 0.0
    symptom: Symptom = "none"
    message: str = ""


@dataclass(frozen=True)
class RepairSetup:
    """The reference, images and deadline that every experiment of a repair shares.

    `reference` covers the whole sample. Searches use its `indices`, or `more` where they weigh small losses.

    Batches and probes cost time, so they are tried only where the candidate failed on them. `used` collects the images
    that a search has seen, which may not judge what it finds.
    """

    evaluator: Evaluator
    reference: Predictions
    indices: tuple[int, ...]
    more: tuple[int, ...]
    batches: tuple[int, ...] = ()
    probes: bool = False
    deadline: float = math.inf
    used: set[int] = field(default_factory=set)

    def observe(self, subject: Subject, indices: Sequence[int]) -> Predictions:
        self.used.update(indices)
        running = self.evaluator.open(subject)
        results = list(running.stream(self.evaluator.sample.pick(indices), Settings(conf=LOW_CONF, strict=True)))
        return Predictions(results, self.reference.ran)

    def read(self, subject: Subject, indices: Sequence[int] | None = None) -> QuickScore:
        indices = self.indices if indices is None else indices
        expected, rules = self.reference.pick(indices), self.evaluator.rules
        try:
            observed = self.observe(subject, indices)
        except TrueboxError as error:
            return QuickScore(2.0, symptom="refused", message=error.message)
        loss = distance(expected, observed, rules.conf)
        if failed := [result for result in observed.results if result.error]:
            message = failed[0].error or ""
            if failed[0].error_kind == "not-finite":
                return QuickScore(loss + 0.5, symptom="not-finite", message=message)
            return QuickScore(loss + 1, symptom="refused" if len(failed) == len(indices) else "crash", message=message)
        if unsound := next(self._unsound(subject, self.evaluator.sample.pick(indices), observed), None):
            return replace(unsound, loss=loss + unsound.loss)
        verdict = judge(expected, observed, rules)
        unbiased = (verdict.fit or 0) >= MIN_FIT and abs(verdict.drift or 0) <= MAX_DRIFT
        complete = (verdict.lost or 0) <= rules.max_lost
        return QuickScore(loss, (verdict.agreement or 0) if unbiased and complete else 0)

    def _unsound(self, subject: Subject, items: list[Item], alone: Predictions) -> Iterator[QuickScore]:
        running = self.evaluator.open(subject)
        for batch in self.batches:
            try:
                results = list(running.stream(items, Settings(conf=LOW_CONF, strict=True, batch=batch)))
                failure = next((result.error for result in results if result.error), None)
            except TrueboxError as error:
                failure = error.message
            if failure:
                yield QuickScore(1.0, symptom="batch-refused", message=failure)
            elif distance(alone, replace(alone, results=results), self.evaluator.rules.conf) > _BATCH_NOISE:
                yield QuickScore(1.0, symptom="batch-differs")
        if self.probes and (failures := soundness.on_probes(running, items, alone)):
            overflows = failures[0].kind == "not-finite"
            yield QuickScore(1.0, symptom="not-finite" if overflows else "crash", message=failures[0].message)


class RepairContext:
    """One failing plan, and what has been learnt about it. `trusted` is the reference as a plan, where it is one."""

    def __init__(self, setup: RepairSetup, subject: OnnxModel, trusted: OnnxModel | None = None) -> None:
        self.setup, self.subject, self.trusted = setup, subject, trusted
        self._readings: dict[str, QuickScore] = {}

    @cached_property
    def reading(self) -> QuickScore:
        return self.setup.read(self.subject)

    @cached_property
    def model(self) -> ir.Model:
        """The graph after its rewrites, to look at and not to edit."""
        return read_graph(flattened(self.setup.evaluator, self.subject).path)

    @cached_property
    def layers(self) -> Layers | None:
        """The layer-by-layer comparison with the reference.

        None where there is no graph to compare with, or one of the two runs on none of the first images.
        """
        if self.trusted is None or self.reading.symptom == "refused":
            return None
        for item in self.items[:4]:
            try:
                return self.setup.evaluator.worker.call(compare_layers, self.trusted, self.subject, item)
            except TrueboxError:
                continue
        return None

    @property
    def items(self) -> list[Item]:
        return self.setup.evaluator.sample.pick(self.setup.indices)

    @property
    def out_of_time(self) -> bool:
        return time.monotonic() >= self.setup.deadline

    def read(self, change: Change, indices: Sequence[int] | None = None) -> QuickScore:
        subject = changed_plan(self.subject, [change])
        if (key := repr((subject.path, subject.plan, indices))) not in self._readings:
            self._readings[key] = self.setup.read(subject, indices)
        return self._readings[key]

    def cured_by(self, change: Change) -> bool:
        """Whether a change makes the plan pass on the search's images.

        A plan that failed narrowly may pass on these images as it is, so a repair must also do better on them.
        """
        before, after = (self.read(each, self.setup.more) for each in (Change("", "", ""), change))
        return after.agreement >= self.setup.evaluator.rules.min_agreement and after.loss < _PROGRESS * before.loss

    @property
    def graph_is_sound(self) -> bool:
        return self.read(Change("", "", "", plan=ON_THE_CPU)).loss <= self.reading.loss / 2

    def fewest(self, parts: Sequence[T], change_for: Callable[[list[T]], Change], trials: int = 36) -> list[T] | None:
        """Delta debugging: a small subset of `parts` whose change is still enough, or None if changing them all is not.

        Enough is half the margin over the least agreement that changing them all gives. It drops halves, then quarters,
        and so on, and so has an answer whenever it is stopped.
        """
        setup = self.setup
        least = setup.evaluator.rules.min_agreement
        best = self.read(change_for(list(parts)), setup.more).agreement
        if best < least:
            return None
        kept, blocks = list(parts), [list(parts)]
        while blocks and trials > 0 and not self.out_of_time:
            block = blocks.pop(0)
            for half in (block[: len(block) // 2], block[len(block) // 2 :]) if len(block) > 1 else ():
                rest = [part for part in kept if part not in half]
                trials -= bool(rest)
                if (
                    rest
                    and not self.out_of_time
                    and self.read(change_for(rest), setup.more).agreement >= (least + best) / 2
                ):
                    kept = rest
                else:
                    blocks.append(half)
        return kept


def scratch_file(evaluator: Evaluator) -> Path:
    return Path(tempfile.mkdtemp(dir=evaluator.scratch)) / "model.onnx"


def flattened(evaluator: Evaluator, subject: OnnxModel) -> OnnxModel:
    """The same subject with its rewrites done, so that experiments on it do not repeat them."""
    return evaluator.worker.call(_flatten, subject, scratch_file(evaluator)) if subject.plan.rewrites else subject


def _flatten(subject: OnnxModel, path: Path) -> OnnxModel:
    draft, _ = subject.draft()
    save_graph(draft.model, path)
    return OnnxModel(path, subject.plan.but(recipe=draft.recipe, rewrites=()))
