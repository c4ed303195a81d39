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
from truebox.pipeline.models import Planned
from truebox.repair.bench import Bench, Reading
from truebox.repair.change import Change, changed_recipe
from truebox.repair.rungs import propose_fixes

_MOST_CHANGES, _MOST_STEPS, _MOST_GATES, _MOST_STALLED = 3, 5, 5, 2
_SETBACK = 0.05
_PROGRESS = 0.92
"""The share of the distance that a change may leave and still be followed up."""
_MOST_GONE, _ALL_BUT_GONE = 0.5, 0.15
_NEAR_THE_LINE = 0.1


@dataclass(frozen=True)
class Lead:
    """`verdict` is the whole gate's with the changes made, if they came that far."""

    changes: Changes
    reading: Reading
    verdict: Verdict | None = None

    @property
    def is_certain(self) -> bool:
        return all(change.certain for change in self.changes)

    @property
    def is_repair(self) -> bool:
        return not any(change.on_reference or change.retouch or change.borrows for change in self.changes)


class Search:
    """After `run`, `passing` has the leads that passed the gate, and `closest` the best of those that did not.

    `tried` has the least distance that each kind reached alone.
    """

    def __init__(self, experiments: Experiments, graph_scales: bool) -> None:
        self.experiments, self._graph_scales = experiments, graph_scales
        self.start = self.closest = Lead((), experiments.read(()))
        self.passing: list[Lead] = []
        self.tried: dict[str, float] = {}
        self.bench = self._bench(())
        self._stalled: list[Lead] = []
        self._steps = self._gates = 0

    def run(self, wants_repair: bool) -> None:
        for lead in self._leads():
            self.passing.append(lead)
            explained = any(map(self._settles, self.passing))
            hopeless = not (wants_repair and self.bench) or any(change.borrows for change in lead.changes)
            if explained and (hopeless or any(lead.is_repair for lead in self.passing)):
                return

    @property
    def _reproduced(self) -> bool:
        """Nothing is left to explain on these images, though the gate may lack the detections to say so."""
        return any(lead.reading.loss <= EXACT for lead in (self.closest, *self.passing) if lead.changes)

    def _settles(self, lead: Lead) -> bool:
        """A guess that only just passes may be beaten by a later one. A repair that was searched for is made to."""
        searched = any(change.nodes for change in lead.changes)
        return lead.is_certain and (searched or lead.reading.loss <= _ALL_BUT_GONE * self.start.reading.loss)

    def _leads(self) -> Iterator[Lead]:
        yield from self._passing(self.start)
        # One fault can hide another so well that undoing either shows nothing. Changes that name nodes have more
        # than chance behind them, and are followed first.
        for stalled in sorted(self._stalled, key=lambda lead: not lead.changes[0].nodes)[:_MOST_STALLED]:
            if not self.passing and not self._reproduced:
                yield from self._passing(stalled)

    def _passing(self, state: Lead) -> Iterator[Lead]:
        self._steps += 1
        for change in self._moves(state):
            lead = Lead((*state.changes, change), self.experiments.read((*state.changes, change)))
            if not state.changes:
                self.tried[change.kind] = min(lead.reading.loss, self.tried.get(change.kind, 2.0))
            if lead.reading.loss > _PROGRESS * state.reading.loss:
                moved = lead.reading.loss != state.reading.loss or state.reading.loss == 1
                moved &= state.reading.symptom == "none"
                if not state.changes and moved and lead.reading.loss < state.reading.loss + _SETBACK:
                    self._stalled += [lead] * (change.kind not in {other.changes[0].kind for other in self._stalled})
                continue
            lead = self._gated(lead)
            if lead.verdict:
                yield self._named(self._least(lead))
                if state.changes:
                    return
                continue
            if lead.reading.loss < _PROGRESS * self.closest.reading.loss:
                self.closest = lead
            if len(lead.changes) < _MOST_CHANGES and not self._reproduced and self._steps < _MOST_STEPS:
                yield from self._passing(lead)

    def _gated(self, lead: Lead, must: bool = False) -> Lead:
        reading, least = lead.reading, self.experiments.setup.lab.rules.min_agreement
        near = reading.symptom == "none" and reading.agreement >= least - _NEAR_THE_LINE
        if not near or reading.loss > _MOST_GONE * self.start.reading.loss:
            return lead
        if self._gates >= _MOST_GATES and reading.loss > EXACT and not must:
            return lead
        self._gates += 1
        try:
            return replace(lead, verdict=self.experiments.gate(lead.changes))
        except TrueboxError:
            return lead

    def _least(self, lead: Lead) -> Lead:
        """The fewest of the changes that pass. Two wrong ones may only have cancelled each other."""
        for count in range(1, len(lead.changes)):
            for rest in itertools.combinations(lead.changes, count):
                if (smaller := self._gated(Lead(rest, self.experiments.read(rest)), must=True)).verdict:
                    return smaller
        return lead

    def _named(self, lead: Lead) -> Lead:
        """With the other faults out of the way, a change of no sure kind may turn out to undo a known one."""
        for vague in lead.changes if len(lead.changes) > 1 else ():
            if vague.borrows or not vague.certain:
                rest = Lead(tuple(change for change in lead.changes if change is not vague), lead.reading)
                for loss, guess in self.experiments.rank(rest.changes, self._undoings(rest))[:1]:
                    if loss <= lead.reading.loss + EXACT:
                        changes = (replace(guess, nodes=vague.nodes), *rest.changes)
                        named = self._gated(Lead(changes, self.experiments.read(changes)), must=True)
                        lead = named if named.verdict else lead
        return lead

    def _moves(self, state: Lead) -> Iterator[Change]:
        experiments = self.experiments
        bench = self._bench(state.changes) if state.changes else self.bench
        rungs = (change for change in (propose_fixes(bench) if bench else ()) if change not in state.changes)
        reference, candidate = experiments.reference.subject, experiments.candidate.subject
        twins = isinstance(reference, Planned) and bench and _same_model(reference, bench.subject)
        if state.reading.symptom not in ("none", "not-finite") or twins:
            yield from rungs
            return
        layers = bench and bench.layers
        if layers and layers.inside:
            yield from rungs

        def best(guesses: list[Change]) -> list[tuple[float, Change]]:
            fed_right = layers and layers.fed_right and bench and bench.subject.plan.precision == "fp32"
            return self._best(state, [guess for guess in guesses if not (fed_right and changes_pixels(guess))])

        undoings = best(self._undoings(state))
        yield from (guess for loss, guess in undoings if loss <= _MOST_GONE * state.reading.loss)
        known = len(self.passing)
        yield from itertools.takewhile(lambda _: not any(lead.is_repair for lead in self.passing[known:]), rungs)
        if not any(lead.is_repair for lead in self.passing):
            yield from (guess for loss, guess in undoings if loss > _MOST_GONE * state.reading.loss)
        yield from (guess for _, guess in best(self._faults(state)))
        if isinstance(candidate, Planned):
            yield from (guess for _, guess in best(propose("readings", self._clues(state, on_reference=False))))

    def _undoings(self, state: Lead) -> list[Change]:
        reference, candidate = self.experiments.reference, self.experiments.candidate
        clues = self._clues(state, on_reference=False)
        guesses = propose("repairs", clues) if candidate.runs else []
        if candidate.runs and not reference.runs:
            guesses = [*map(_turned_round, propose("faults", clues)), *guesses]
        return guesses if isinstance(candidate.subject, Planned) else guesses + propose("readings", clues)

    def _faults(self, state: Lead) -> list[Change]:
        guesses = propose("faults", self._clues(state, on_reference=True))
        if (own := self.experiments.candidate.recipe) and own.nms:  # its NMS is ours, so we know what it does
            guesses = [guess for guess in guesses if "nms" not in guess.recipe]
        return [replace(guess, on_reference=True) for guess in guesses]

    def _best(self, state: Lead, guesses: list[Change]) -> list[tuple[float, Change]]:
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

    def _clues(self, state: Lead, on_reference: bool) -> Clues:
        experiments = self.experiments
        side = experiments.reference if on_reference else experiments.candidate
        own = [change for change in state.changes if change.on_reference == on_reference]
        recipe = side.recipe and changed_recipe(side.recipe, own)
        return Clues(
            experiments.trial, recipe, None if on_reference else experiments.reference.recipe, self._graph_scales
        )

    def _bench(self, changes: Changes) -> Bench | None:
        subject, trusted = self.experiments.subject(changes), self.experiments.reference.subject
        if not isinstance(subject, Planned) or any(change.on_reference or change.retouch for change in changes):
            return None
        return Bench(self.experiments.setup, subject, trusted if isinstance(trusted, Planned) else None)


def _same_model(a: Planned, b: Planned) -> bool:
    """Then only the runtime or the precision can be at fault."""
    return a.path == b.path and a.plan.recipe.but(origin="") == b.plan.recipe.but(origin="")


def _turned_round(fault: Change) -> Change:
    """Saved results are the reference, so what would be their fault is how the candidate should be run."""
    return replace(
        fault,
        finding=f"The reference's results were made in another way. {fault.finding}",
        repair="Run the candidate in that way too.",
    )
