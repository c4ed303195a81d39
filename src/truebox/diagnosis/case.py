"""A failed trial, with all that is needed to search for its causes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from truebox.diagnosis.experiments import Experiments, TrialSide, is_quiet
from truebox.diagnosis.explain import causes_of, ruled_out
from truebox.diagnosis.fixing import write_repair
from truebox.diagnosis.pairing import require_same_images
from truebox.diagnosis.result import Cause, Diagnosis
from truebox.diagnosis.search import Search
from truebox.gate.rules import name_conflicts
from truebox.graph import edit, flow
from truebox.pipeline.models import OnnxModel, read_graph
from truebox.repair.context import RepairSetup, flattened
from truebox.repair.distance import shares
from truebox.repair.layers import LEARNED
from truebox.subjects.bundled import BundledModel
from truebox.subjects.models import LoadedSubject
from truebox.trial.evaluator import Evaluator, Trial

_FEW, _MORE = 8, 24
NO_MODEL = "Saved results cannot be repaired. Make the change in the code that wrote them."


@dataclass
class Case:
    """A candidate that failed the gate, and the search for its causes.

    `output` is where a repair goes, if one is wanted. `build_command` is the one that made the candidate.
    """

    evaluator: Evaluator
    reference: LoadedSubject
    candidate: LoadedSubject
    trial: Trial
    batches: Sequence[int] = ()
    output: Path | None = None
    build_command: str | None = None

    @cached_property
    def sides(self) -> tuple[TrialSide, TrialSide]:
        return _trial_side(self.evaluator, self.reference), _trial_side(self.evaluator, self.candidate)

    @cached_property
    def setup(self) -> RepairSetup:
        return _setup(self.evaluator, self.reference, self.trial, self.batches, self.sides[1].runs)

    def search(self, output: Path | None) -> Diagnosis:
        """Finds the smallest change that turns one side into the other. With an `output`, it writes the repair."""
        evaluator, trial, sides = self.evaluator, self.trial, self.sides
        experiments = Experiments(self.setup, *sides, trial)
        search = Search(experiments, any(map(_scales_its_input, sides[:1] if sides[0].runs else sides[1:])))
        search.run(wants_repair=output is not None)
        if not (search.passing or all(side.runs for side in sides)) and search.closest.reading.loss > 0.7:
            require_same_images(trial, evaluator.rules)
        causes = causes_of(search)
        layers = search.context and search.context.layers
        if not any(cause.kind == "class-id-space" for cause in causes):  # other ids explain other names
            causes += misnamed(trial)
        diagnosis = Diagnosis(trial, causes, ruled_out(search, causes), layers.errors if layers else ())
        if output is None:
            return diagnosis
        note = "No repair was found that passes the gate." if sides[1].runs else NO_MODEL
        if causes and causes[0].kind == "wrong-weights":
            note = "Wrong weights cannot be repaired. Export the model again."
        for hypothesis in search.passing:
            if hypothesis.is_repair:
                written, note = write_repair(experiments, hypothesis, self.reference, self.candidate, output)
                if written:
                    return replace(diagnosis, fixed=output, fix_note=note)
        return replace(diagnosis, fix_note=note)


def misnamed(trial: Trial) -> tuple[Cause, ...]:
    """The cause, if the two sides give a class id different names."""
    if (conflicts := name_conflicts(trial.reference, trial.candidate)) is None:
        return ()
    repair = "Look the class ids up in the table of names that the model was trained with."
    return (Cause("class-names", not trial.reference.names_assumed, conflicts, (), repair),)


def _trial_side(evaluator: Evaluator, side: LoadedSubject) -> TrialSide:
    """A bundle that holds an ONNX file can be looked into like one."""
    subject = side.subject
    if isinstance(subject, BundledModel) and (compiled := subject.bundle.compiled).path.suffix == ".onnx":
        subject = OnnxModel(compiled.path, compiled.plan.but(recipe=compiled.recipe, rewrites=()))
    if not isinstance(subject, OnnxModel):
        return TrialSide(subject, side.recipe)
    subject = flattened(evaluator, subject)
    return TrialSide(subject, subject.plan.recipe)


def _setup(
    evaluator: Evaluator, reference: LoadedSubject, trial: Trial, batches: Sequence[int], runs: bool
) -> RepairSetup:
    """Searches on the tuning images that differ most, and on others only if the fault hardly shows in those.

    Saved results get no repair, so no images are kept back from them.
    """
    whole = (
        trial.reference
        if trial.indices == evaluator.everything
        else evaluator.observe(reference, doing="Running the reference")
    )
    lost = dict.fromkeys(evaluator.everything, 0.0)
    failing = []
    if trial.indices:
        lost = dict(
            zip(trial.indices, shares(trial.reference, trial.candidate, evaluator.rules.conf)[:, 0], strict=True)
        )
        failing = [index for index, result in zip(trial.indices, trial.candidate.results, strict=True) if result.error]
    if not runs and is_quiet(trial, evaluator.rules):
        lost = {
            i: float(r.detections.scores.sum()) for i, r in zip(trial.indices, trial.candidate.results, strict=True)
        }
    usable = [index for index in sorted(lost, key=lambda index: -lost[index]) if not whole.results[index].error]
    usable = usable or list(lost)
    tuning = [index for index in usable if index in evaluator.sample.tuning or not runs]
    indices = tuning[:_FEW]
    if len(indices) < 2 or sum(lost[index] for index in tuning) < 0.1 * np.sum(list(lost.values())):
        indices = list(dict.fromkeys((*usable[: 2 if tuning else _FEW], *tuning)))[:_FEW]
    if (failing := [index for index in failing if index in usable]) and not set(failing) & set(indices):
        indices.append(failing[0])
    return RepairSetup(
        evaluator,
        whole,
        tuple(indices),
        tuple(dict.fromkeys((*indices, *sorted(tuning))))[:_MORE],
        batches=tuple(sorted(set(batches) - {1})),
        probes=any(failure.on_probe for failure in trial.verdict.failures),
        used=set(indices),
    )


def _scales_its_input(side: TrialSide) -> bool:
    """Whether the graph multiplies or divides the image before its first learned layer."""
    if not isinstance(side.subject, OnnxModel) or side.recipe is None:
        return False
    graph = read_graph(side.subject.path).graph
    images = [value for value in graph.inputs if value.name == side.recipe.preprocessing.tensor]
    before = flow.downstream(images, lambda node: node.op_type not in LEARNED)
    return any(edit.made_by(value, "Mul", "Div", "BatchNormalization") for value in before)
