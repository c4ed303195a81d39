"""Looks for the smallest set of changes that turns one side into the other.

It goes depth first: a change that brings the sides clearly closer is kept while the next is looked for.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from truebox import progress
from truebox.diagnosis.adapted import changes_pixels
from truebox.diagnosis.causes import propose
from truebox.diagnosis.clues import Clues
from truebox.diagnosis.experiments import EXACT, Changes, Experiments
from truebox.errors import TrueboxError
from truebox.gate.verdict import Verdict
from truebox.pipeline.models import OnnxModel
from truebox.repair.change import Change, changed_recipe
from truebox.repair.context import QuickScore, RepairContext
from truebox.repair.fixes import propose_fixes

_MOST_CHANGES, _MOST_STEPS, _MOST_GATES, _MOST_STALLED = 3, 5, 5, 2
_SETBACK = 0.05
_PROGRESS = 0.92
"""The share of the distance that a change may leave and still be followed up."""
_MOST_GONE, _ALL_BUT_GONE = 0.5, 0.15
_NEAR_THE_LINE = 0.1


@dataclass(frozen=True)
class Hypothesis:
    """A set of changes that may explain the fault, and how well it does.

    `verdict` is the whole gate's with the changes made, if they came that far.
    """

    changes: Changes
    reading: QuickScore
    verdict: Verdict | None = None

    @property
    def is_certain(self) -> bool:
        return all(change.certain for change in self.changes)

    @property
    def is_repair(self) -> bool:
        return not any(
            change.on_reference or change.retouch or change.uses_reference_weights for change in self.changes
        )


class Search:
    """Searches for the fewest changes that make the gate pass.

    After `run`, `passing` has the hypotheses that passed the gate, and `closest` the best of those that did not.

    `tried` has the least distance that each kind reached alone.
    """

    def __init__(self, experiments: Experiments, graph_scales: bool) -> None:
        self.experiments, self._graph_scales = experiments, graph_scales
        self.start = self.closest = Hypothesis((), experiments.read(()))
        self.passing: list[Hypothesis] = []
        self.tried: dict[str, float] = {}
        self.context = self._bench(())
        self._stalled: list[Hypothesis] = []
        self._steps = self._gates = 0

    def run(self, wants_repair: bool) -> None:
        for hypothesis in self._leads():
            self.passing.append(hypothesis)
            explained = any(map(self._settles, self.passing))
            hopeless = not (wants_repair and self.context) or any(
                change.uses_reference_weights for change in hypothesis.changes
            )
            if explained and (hopeless or any(hypothesis.is_repair for hypothesis in self.passing)):
                return

    @property
    def _reproduced(self) -> bool:
        """Nothing is left to explain on these images, though the gate may lack the detections to say so."""
        return any(
            hypothesis.reading.loss <= EXACT for hypothesis in (self.closest, *self.passing) if hypothesis.changes
        )

    def _settles(self, hypothesis: Hypothesis) -> bool:
        """Whether to stop here: it was found by searching the graph, or it leaves almost no difference."""
        searched = any(change.nodes for change in hypothesis.changes)
        return hypothesis.is_certain and (
            searched or hypothesis.reading.loss <= _ALL_BUT_GONE * self.start.reading.loss
        )

    def _leads(self) -> Iterator[Hypothesis]:
        yield from self._passing(self.start)
        # One fault can hide another so well that undoing either shows nothing. Changes that name nodes have more
        # than chance behind them, and are followed first.
        for stalled in sorted(self._stalled, key=lambda hypothesis: not hypothesis.changes[0].nodes)[:_MOST_STALLED]:
            if not self.passing and not self._reproduced:
                yield from self._passing(stalled)

    def _passing(self, state: Hypothesis) -> Iterator[Hypothesis]:
        self._steps += 1
        for change in self._moves(state):
            hypothesis = Hypothesis((*state.changes, change), self.experiments.read((*state.changes, change)))
            if not state.changes:
                self.tried[change.kind] = min(hypothesis.reading.loss, self.tried.get(change.kind, 2.0))
            if hypothesis.reading.loss > _PROGRESS * state.reading.loss:
                moved = hypothesis.reading.loss != state.reading.loss or state.reading.loss == 1
                moved &= state.reading.symptom == "none"
                if not state.changes and moved and hypothesis.reading.loss < state.reading.loss + _SETBACK:
                    kinds = {other.changes[0].kind for other in self._stalled}
                    if change.kind not in kinds:
                        self._stalled.append(hypothesis)
                continue
            hypothesis = self._gated(hypothesis)
            if hypothesis.verdict:
                yield self._named(self._least(hypothesis))
                if state.changes:
                    return
                continue
            if hypothesis.reading.loss < _PROGRESS * self.closest.reading.loss:
                self.closest = hypothesis
            if len(hypothesis.changes) < _MOST_CHANGES and not self._reproduced and self._steps < _MOST_STEPS:
                yield from self._passing(hypothesis)

    def _gated(self, hypothesis: Hypothesis, must: bool = False) -> Hypothesis:
        reading, least = hypothesis.reading, self.experiments.setup.evaluator.rules.min_agreement
        near = reading.symptom == "none" and reading.agreement >= least - _NEAR_THE_LINE
        if not near or reading.loss > _MOST_GONE * self.start.reading.loss:
            return hypothesis
        if self._gates >= _MOST_GATES and reading.loss > EXACT and not must:
            return hypothesis
        self._gates += 1
        try:
            return replace(hypothesis, verdict=self.experiments.gate(hypothesis.changes))
        except TrueboxError:
            return hypothesis

    def _least(self, hypothesis: Hypothesis) -> Hypothesis:
        """The fewest of the changes that pass. Two wrong ones may only have cancelled each other."""
        for count in range(1, len(hypothesis.changes)):
            for rest in itertools.combinations(hypothesis.changes, count):
                if (smaller := self._gated(Hypothesis(rest, self.experiments.read(rest)), must=True)).verdict:
                    return smaller
        return hypothesis

    def _named(self, hypothesis: Hypothesis) -> Hypothesis:
        """With the other faults out of the way, a change of no sure kind may turn out to undo a known one."""
        for vague in hypothesis.changes if len(hypothesis.changes) > 1 else ():
            if vague.uses_reference_weights or not vague.certain:
                rest = Hypothesis(
                    tuple(change for change in hypothesis.changes if change is not vague), hypothesis.reading
                )
                for loss, guess in self.experiments.rank(rest.changes, self._undoings(rest))[:1]:
                    if loss <= hypothesis.reading.loss + EXACT:
                        changes = (replace(guess, nodes=vague.nodes), *rest.changes)
                        named = self._gated(Hypothesis(changes, self.experiments.read(changes)), must=True)
                        hypothesis = named if named.verdict else hypothesis
        return hypothesis

    def _moves(self, state: Hypothesis) -> Iterator[Change]:
        experiments = self.experiments
        context = self._bench(state.changes) if state.changes else self.context
        fixes = (change for change in (propose_fixes(context) if context else ()) if change not in state.changes)
        reference, candidate = experiments.reference.subject, experiments.candidate.subject
        twins = isinstance(reference, OnnxModel) and context and _same_model(reference, context.subject)
        if state.reading.symptom not in ("none", "not-finite") or twins:
            yield from fixes
            return
        layers = context and context.layers
        if layers and layers.inside:
            yield from fixes

        def best(guesses: list[Change]) -> list[tuple[float, Change]]:
            fed_right = layers and layers.fed_right and context and context.subject.plan.precision == "fp32"
            return self._best(state, [guess for guess in guesses if not (fed_right and changes_pixels(guess))])

        undoings = best(self._undoings(state))
        yield from (guess for loss, guess in undoings if loss <= _MOST_GONE * state.reading.loss)
        known = len(self.passing)
        yield from itertools.takewhile(
            lambda _: not any(hypothesis.is_repair for hypothesis in self.passing[known:]), fixes
        )
        if not any(hypothesis.is_repair for hypothesis in self.passing):
            yield from (guess for loss, guess in undoings if loss > _MOST_GONE * state.reading.loss)
        yield from (guess for _, guess in best(self._faults(state)))
        if isinstance(candidate, OnnxModel):
            yield from (guess for _, guess in best(propose("readings", self._clues(state, on_reference=False))))

    def _undoings(self, state: Hypothesis) -> list[Change]:
        reference, candidate = self.experiments.reference, self.experiments.candidate
        clues = self._clues(state, on_reference=False)
        guesses = propose("repairs", clues) if candidate.runs else []
        if candidate.runs and not reference.runs:
            guesses = [*map(_turned_round, propose("faults", clues)), *guesses]
        return guesses if isinstance(candidate.subject, OnnxModel) else guesses + propose("readings", clues)

    def _faults(self, state: Hypothesis) -> list[Change]:
        guesses = propose("faults", self._clues(state, on_reference=True))
        if (own := self.experiments.candidate.recipe) and own.nms:  # its NMS is ours, so we know what it does
            guesses = [guess for guess in guesses if "nms" not in guess.recipe]
        return [replace(guess, on_reference=True) for guess in guesses]

    def _best(self, state: Hypothesis, guesses: list[Change]) -> list[tuple[float, Change]]:
        """The best guess and, from the start only, the best of another kind."""
        with progress.task("Trying causes"):
            ranked = self.experiments.rank(state.changes, guesses)
        kinds: dict[str, tuple[float, Change]] = {}
        for loss, guess in ranked:
            kinds.setdefault(guess.kind, (loss, guess))
        if not state.changes:
            for kind in dict.fromkeys(guess.kind for guess in guesses):
                self.tried[kind] = min(kinds[kind][0] if kind in kinds else 2.0, self.tried.get(kind, 2.0))
        best = list(kinds.values())[: 1 if state.changes else 2]
        limit = (
            _PROGRESS * min(1, state.reading.loss) if state.changes else min(_PROGRESS, state.reading.loss + _SETBACK)
        )
        return [(loss, guess) for loss, guess in best if loss < limit]

    def _clues(self, state: Hypothesis, on_reference: bool) -> Clues:
        experiments = self.experiments
        side = experiments.reference if on_reference else experiments.candidate
        own = [change for change in state.changes if change.on_reference == on_reference]
        recipe = side.recipe and changed_recipe(side.recipe, own)
        return Clues(
            experiments.trial, recipe, None if on_reference else experiments.reference.recipe, self._graph_scales
        )

    def _bench(self, changes: Changes) -> RepairContext | None:
        subject, trusted = self.experiments.subject(changes), self.experiments.reference.subject
        if not isinstance(subject, OnnxModel) or any(change.on_reference or change.retouch for change in changes):
            return None
        return RepairContext(self.experiments.setup, subject, trusted if isinstance(trusted, OnnxModel) else None)


def _same_model(a: OnnxModel, b: OnnxModel) -> bool:
    """Then only the runtime or the precision can be at fault."""
    return a.path == b.path and a.plan.recipe.but(origin="") == b.plan.recipe.but(origin="")


def _turned_round(fault: Change) -> Change:
    """Saved results are the reference, so what would be their fault is how the candidate should be run."""
    return replace(
        fault,
        finding=f"The reference's results were made in another way. {fault.finding}",
        repair="Run the candidate in that way too.",
    )
