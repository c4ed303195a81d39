"""`diagnose`: why a candidate fails the gate, and its repair."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import numpy as np

from truebox.diagnosis.account import causes_of, ruled_out
from truebox.diagnosis.aipp.blame import blame_aipp
from truebox.diagnosis.engines.climbing import Climb, climb_from
from truebox.diagnosis.engines.findings import conclude
from truebox.diagnosis.engines.rebuilding import rebuilds
from truebox.diagnosis.experiments import Experiments, Party, is_quiet
from truebox.diagnosis.fixing import ENGINE_SUFFIXES, claim_repair, write_repair
from truebox.diagnosis.pairing import require_one_model, require_same_images, wrong_slots
from truebox.diagnosis.result import Cause, Diagnosis
from truebox.diagnosis.search import Search
from truebox.errors import BadInput
from truebox.gate.rules import name_conflicts
from truebox.gate.verdict import Rules
from truebox.graph import edit, flow
from truebox.media.sources import Source
from truebox.overrides import Comparing, Overrides, Written
from truebox.pipeline.models import Compiled, Planned, read_graph
from truebox.pipeline.subject import Subject
from truebox.repair.bench import Bench, Setup, flattened
from truebox.repair.distance import shares
from truebox.repair.layers import LEARNED
from truebox.runtimes.tensorrt.trtexec import Command, parse
from truebox.trial.canaries import Bundled
from truebox.trial.inputs import inputs_of, rereadable
from truebox.trial.lab import Lab, Trial
from truebox.trial.reading import Resolved
from truebox.trial.soundness import batch_sizes
from truebox.trial.verify import resolve_pair, try_pair

_FEW, _MORE = 8, 24
_NO_MODEL = "Saved results cannot be repaired. Make the change in the code that wrote them."


def diagnose(
    reference: Written,
    candidate: Written,
    images: Source | Iterable[Source],
    *,
    fix: bool = False,
    output: Written | None = None,
    batch: Sequence[int] = (),
    trtexec: str | None = None,
    conf: float = Rules.conf,
    min_agreement: float = Rules.min_agreement,
    force: bool = False,
    **reading: Unpack[Comparing],
) -> Diagnosis:
    """Why does `candidate` not see what `reference` sees? The arguments are those of `verify`.

    With `fix`, the repaired candidate is written to `output`, if there is one that passes. `trtexec` is the
    command that built a candidate that is a TensorRT engine. `force` replaces an `output` that truebox did not write.
    """
    overrides = Overrides.of(**reading)
    destination = None if output is None else Path(output)
    images = rereadable(images)
    inputs = inputs_of([reference, candidate], overrides, images) if destination else []
    with (
        claim_repair(fix, destination, os.fspath(candidate), inputs, force),
        Lab(images, Rules(conf, min_agreement)) as lab,
    ):
        return diagnose_pair(lab, *resolve_pair(lab, reference, candidate, overrides), batch, destination, trtexec)


def diagnose_pair(
    lab: Lab,
    reference: Resolved,
    candidate: Resolved,
    batches: Sequence[int] = (),
    output: Path | None = None,
    trtexec: str | None = None,
) -> Diagnosis:
    """With an `output`, it also repairs."""
    command = None if trtexec is None else parse(trtexec)
    if command and not (_is_engine(candidate.subject) and isinstance(reference.subject, Planned)):
        raise BadInput(
            "--trtexec says how an engine was built from an ONNX file.",
            "Give that file as the reference, and the engine as the candidate.",
        )
    trial = try_pair(lab, reference, candidate, batches)
    if isinstance(candidate.subject, Bundled):  # its graph is searched as a plain one, at the bundle's batch sizes
        batches = sorted({*batches, *batch_sizes(candidate.subject)})
    verdict = trial.verdict
    misnamed = _misnamed(trial)
    agrees = (verdict.agreement or 0) >= lab.rules.min_agreement and verdict.broken in ((), ("names",))
    if agrees and misnamed:
        return Diagnosis(trial, misnamed, fix_note="Give the right names with --labels." if output else None)
    if agrees or "undeclared cut" in verdict.doubts:
        return Diagnosis(trial, fix_note="There is no fault to repair." if output else None)
    if not verdict.detections and not verdict.broken:
        return Diagnosis(trial, fix_note="These images show no fault to repair." if output else None)
    if blamed := blame_aipp(lab, reference, candidate, trial, output is not None):
        return blamed
    require_one_model(reference, candidate)
    sides = _party(lab, reference), _party(lab, candidate)
    if not sides[1].runs and (slots := wrong_slots(trial, lab.rules)):
        return Diagnosis(trial, (slots,), fix_note=_NO_MODEL if output else None)

    setup = _setup(lab, reference, trial, batches, sides[1].runs)
    experiments = Experiments(setup, *sides, trial)
    climb = _climb(setup, reference, sides[1].subject, output, command)
    if climb is None:
        return _search(experiments, reference, candidate, output)
    rebuilt = conclude(setup, trial, climb, candidate, output, command)
    if climb.reproduced:
        return rebuilt
    around = _search(experiments, reference, candidate, None)  # it may be of another graph than the reference
    causes = sorted((*rebuilt.causes, *around.causes), key=lambda cause: not cause.confirmed)
    return replace(
        rebuilt, causes=tuple(causes[: sum(c.confirmed for c in causes) or None]), ruled_out=around.ruled_out
    )


def _misnamed(trial: Trial) -> tuple[Cause, ...]:
    if (conflicts := name_conflicts(trial.reference, trial.candidate)) is None:
        return ()
    repair = "Look the class ids up in the table of names that the model was trained with."
    return (Cause("class-names", not trial.reference.names_assumed, conflicts, (), repair),)


def _is_engine(subject: Subject) -> bool:
    return isinstance(subject, Compiled) and subject.plan.runtime == "tensorrt"


def _climb(
    setup: Setup, reference: Resolved, candidate: Subject, output: Path | None, command: Command | None
) -> Climb | None:
    """None unless the candidate is an engine that can be built again, or a sound graph that TensorRT gets wrong."""
    same_tensors = output is None or output.suffix.lower() in ENGINE_SUFFIXES
    if isinstance(candidate, Planned) and candidate.plan.runtime == "tensorrt":
        return (
            climb_from(setup, candidate, [candidate], same_tensors) if Bench(setup, candidate).graph_is_sound else None
        )
    if not (isinstance(candidate, Compiled) and _is_engine(candidate) and isinstance(reference.subject, Planned)):
        return None
    starts = list(rebuilds(setup.lab, reference.subject, candidate, command))
    return climb_from(setup, candidate, starts, same_tensors) if starts else None


def _search(experiments: Experiments, reference: Resolved, candidate: Resolved, output: Path | None) -> Diagnosis:
    lab, trial, sides = experiments.setup.lab, experiments.trial, (experiments.reference, experiments.candidate)
    search = Search(experiments, any(map(_scales_its_input, sides[:1] if sides[0].runs else sides[1:])))
    search.run(wants_repair=output is not None)
    if not (search.passing or all(side.runs for side in sides)) and search.closest.reading.loss > 0.7:
        require_same_images(trial, lab.rules)
    causes = causes_of(search)
    layers = search.bench and search.bench.layers
    if not any(cause.kind == "class-id-space" for cause in causes):  # other ids explain other names
        causes += _misnamed(trial)
    diagnosis = Diagnosis(trial, causes, ruled_out(search, causes), layers.errors if layers else ())
    if output is None:
        return diagnosis
    note = "No repair was found that passes the gate." if sides[1].runs else _NO_MODEL
    if causes and causes[0].kind == "wrong-weights":
        note = "Wrong weights cannot be repaired. Export the model again."
    for lead in search.passing:
        if lead.is_repair:
            written, note = write_repair(experiments, lead, reference, candidate, output)
            if written:
                return replace(diagnosis, fixed=output, fix_note=note)
    return replace(diagnosis, fix_note=note)


def _party(lab: Lab, side: Resolved) -> Party:
    """A bundle that holds an ONNX file can be looked into like one."""
    subject = side.subject
    if isinstance(subject, Bundled) and (compiled := subject.bundle.compiled).path.suffix == ".onnx":
        subject = Planned(compiled.path, compiled.plan.but(recipe=compiled.recipe, rewrites=()))
    if not isinstance(subject, Planned):
        return Party(subject, side.recipe)
    subject = flattened(lab, subject)
    return Party(subject, subject.plan.recipe)


def _setup(lab: Lab, reference: Resolved, trial: Trial, batches: Sequence[int], runs: bool) -> Setup:
    """Searches on the tuning images that differ most, and on others only if the fault hardly shows in those.

    Saved results get no repair, so no images are kept back from them.
    """
    whole = (
        trial.reference if trial.indices == lab.everything else lab.observe(reference, doing="Running the reference")
    )
    lost = dict.fromkeys(lab.everything, 0.0)
    failing = []
    if trial.indices:
        lost = dict(zip(trial.indices, shares(trial.reference, trial.candidate, lab.rules.conf)[:, 0], strict=True))
        failing = [index for index, result in zip(trial.indices, trial.candidate.results, strict=True) if result.error]
    if not runs and is_quiet(trial, lab.rules):
        lost = {
            i: float(r.detections.scores.sum()) for i, r in zip(trial.indices, trial.candidate.results, strict=True)
        }
    usable = [index for index in sorted(lost, key=lambda index: -lost[index]) if not whole.results[index].error]
    usable = usable or list(lost)
    tuning = [index for index in usable if index in lab.sample.tuning or not runs]
    indices = tuning[:_FEW]
    if len(indices) < 2 or sum(lost[index] for index in tuning) < 0.1 * np.sum(list(lost.values())):
        indices = list(dict.fromkeys((*usable[: 2 if tuning else _FEW], *tuning)))[:_FEW]
    if (failing := [index for index in failing if index in usable]) and not set(failing) & set(indices):
        indices.append(failing[0])
    return Setup(
        lab,
        whole,
        tuple(indices),
        tuple(dict.fromkeys((*indices, *sorted(tuning))))[:_MORE],
        batches=tuple(sorted(set(batches) - {1})),
        probes=any(failure.on_probe for failure in trial.verdict.failures),
        used=set(indices),
    )


def _scales_its_input(side: Party) -> bool:
    """Whether the graph multiplies or divides the image before its first learned layer."""
    if not isinstance(side.subject, Planned) or side.recipe is None:
        return False
    graph = read_graph(side.subject.path).graph
    images = [value for value in graph.inputs if value.name == side.recipe.preprocessing.tensor]
    before = flow.downstream(images, lambda node: node.op_type not in LEARNED)
    return any(edit.made_by(value, "Mul", "Div", "BatchNormalization") for value in before)
