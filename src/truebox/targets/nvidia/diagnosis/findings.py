"""From a climb to what the user gets: the cause, an engine, a trtexec line, and a subgraph for NVIDIA."""

from __future__ import annotations

import logging
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

from truebox.diagnosis.fixing import is_native, on_unseen_images, papers_of, write
from truebox.diagnosis.result import Cause, Diagnosis, Ladder, Rung
from truebox.errors import TrueboxError
from truebox.graph.files import graph_bytes, save_graph
from truebox.graph.local_paths import remove_paths
from truebox.graph.signature import signature_of
from truebox.outputs import kinds
from truebox.outputs.guard import writing
from truebox.pipeline.models import OnnxModel, read_graph
from truebox.repair.context import RepairSetup, scratch_file
from truebox.subjects.models import LoadedSubject
from truebox.targets.nvidia.diagnosis.rebuild_search import Rebuild, RebuildSearch
from truebox.targets.nvidia.diagnosis.reduce import Part, smallest_fault
from truebox.targets.nvidia.tensorrt import trtexec
from truebox.targets.nvidia.tensorrt.lowering import lowered
from truebox.targets.nvidia.tensorrt.options import Options, Profile, profile_of
from truebox.trial.evaluator import Trial

_PAPERS_TITLE = "# An engine repaired by truebox"
_REBUILD = "Build it again from the reference."
_NO_INPUTS = (
    "No generated image shows the fault, so this folder does not reproduce it. The inputs that do were computed from "
    "private images, and are left out."
)


def conclude(
    setup: RepairSetup,
    trial: Trial,
    climb: RebuildSearch,
    candidate: LoadedSubject,
    output: Path | None,
    command: trtexec.Command | None,
) -> Diagnosis:
    evaluator, chosen, fixed, note = setup.evaluator, next(iter(climb.passing), None), None, None
    if output:
        note = "No repair was found that passes the gate."
        for built in climb.passing:
            written, note = _write_engine(setup, built, candidate, output)
            if written:
                chosen, fixed = built, output
                break
    part = None
    if climb.start:
        batch = min(setup.batches) if climb.symptom == "batch-differs" else 1
        part = smallest_fault(evaluator, climb.start.subject, evaluator.sample.pick(setup.indices), batch)

    graph, line, shared_line = None, None, None
    if chosen:
        is_ours = chosen.subject.path.is_relative_to(evaluator.scratch)
        graph, profile = evaluator.worker.call(_handed_over, chosen.subject, scratch_file(evaluator), is_ours)
        source = papers_of(output or Path("good.engine")) / "model.onnx" if graph else chosen.subject.path
        saved = output if output and is_native(output) else "good.engine"
        line = trtexec.line(source, chosen.subject.plan, profile, f"--saveEngine={saved}")
        named = Path("model.onnx" if graph else source.name)
        shared_line = trtexec.line(named, chosen.subject.plan, profile, f"--saveEngine={Path(saved).name}")
    cause = _cause(trial, climb, chosen, part, command)
    papers = None
    if output and (graph or part):
        papers = _write_papers(papers_of(output), trial, cause, graph, shared_line, part)
        if part and not part.has_generated_inputs:
            logging.getLogger("truebox").warning("%s: %s", papers / "fault.onnx", _NO_INPUTS)
    ladder = Ladder(
        rungs=tuple(_rung(built, built is chosen) for built in (climb.start, *climb.tried) if built),
        slowdown=_slowdown(climb, chosen),
        trtexec=line,
        subgraph=part.nodes if part else (),
        folder=papers,
    )
    return Diagnosis(trial, (cause,), fixed=fixed, fix_note=note, ladder=ladder)


def _slowdown(climb: RebuildSearch, chosen: Rebuild | None) -> float | None:
    before = climb.start and climb.start.milliseconds
    return chosen.milliseconds / before if before and chosen and chosen.milliseconds else None


def _rung(built: Rebuild, chosen: bool) -> Rung:
    name = built.change.repair if built.change else f"As it is, in {built.subject.plan.precision}."
    return Rung(
        name,
        built.verdict.verdict if built.verdict is not None else "fail",
        built.agreement,
        built.milliseconds,
        chosen,
    )


def _cause(
    trial: Trial, climb: RebuildSearch, chosen: Rebuild | None, part: Part | None, command: trtexec.Command | None
) -> Cause:
    unfollowed = f" The rebuild could not follow {', '.join(command.ignored)}." if command and command.ignored else ""
    if climb.start is None:
        if trial.verdict.candidate.precision == "int8" or (command and command.int8):
            evidence = "The engine was calibrated for int8 as it was built. Rebuilt without that, it passes."
            return Cause("int8-collapse", False, evidence + unfollowed, (), "Let `truebox build` quantise it.")
        evidence = (
            "Rebuilt from the reference, it passes. So the engine was built from another graph or with other options, "
            "or TensorRT chose other kernels this time."
        )
        if command is None:
            evidence += " Say how it was built with --trtexec."
        return Cause("backend-miscompile", False, evidence + unfollowed, (), _REBUILD)
    again = "fails in the same way" if climb.reproduced else "fails too, though not in the same way"
    evidence = f"The graph is sound on ONNX Runtime, and an engine rebuilt from it {again}.{unfollowed}"
    change, nodes = chosen.change if chosen else None, part.nodes if part else ()
    if chosen is None or change is None or chosen.verdict is None:
        repair = "Try another release of TensorRT, or --runtime onnxruntime-cuda."
        return Cause("backend-miscompile", False, f"{evidence} None of the known repairs cures it.", nodes, repair)
    evidence = f"{change.finding} {evidence} With the repair, the gate passes at {chosen.verdict.agreement:.2f}."
    if slowdown := _slowdown(climb, chosen):
        evidence += f" The repaired engine takes {slowdown:.2f} times as long."
    known = {node.name for node in read_graph(chosen.subject.path).graph.all_nodes()}
    named = tuple(name for name in dict.fromkeys((*nodes, *change.nodes)) if name in known)
    return Cause(change.kind, climb.reproduced, evidence, named, change.repair)


def _write_engine(setup: RepairSetup, built: Rebuild, candidate: LoadedSubject, output: Path) -> tuple[bool, str]:
    """A plain engine is proven as it will be read: with none of the plan that built it."""
    compiled, is_plain, single = built.compiled, is_native(output), False
    assert compiled is not None
    if is_plain:
        single = Options.of(compiled.plan).static_batch
        compiled = replace(compiled, plan=compiled.plan.but(options={}))
    try:
        verdict = on_unseen_images(replace(setup, batches=()) if single else setup, compiled)
        if not verdict:
            return False, f"The repair did not pass on the images that the search did not use. {verdict.reasons[0]}"
        what = write(compiled, candidate, verdict, output, setup.evaluator.worker)
    except TrueboxError as error:
        return False, f"The repair could not be written. {error}"
    return True, (
        f"The repaired {what} passes, with agreement {verdict.agreement:.3f} on "
        f"{verdict.images} images that the search did not use.{' It takes one image at a time.' if single else ''}"
    )


def _handed_over(subject: OnnxModel, path: Path, rewritten: bool) -> tuple[Path | None, Profile]:
    """The graph that TensorRT is handed, if that is not the file as it is, and the profile."""
    model = lowered(subject.draft()[0].model, subject.plan)
    profile = profile_of(signature_of(model).inputs, subject.plan)
    if not rewritten and graph_bytes(model) == graph_bytes(read_graph(subject.path).clone()):
        return None, profile
    remove_paths(model)
    save_graph(model, path)
    return path, profile


def _write_papers(
    folder: Path, trial: Trial, cause: Cause, graph: Path | None, line: str | None, part: Part | None
) -> Path:
    ran = trial.verdict.candidate
    text = [_PAPERS_TITLE, "", f"TensorRT {ran.version}; {ran.detail}.", "", cause.evidence]
    with writing(folder, kinds.ENGINE_PAPERS) as draft:
        draft.mkdir()
        if graph:
            for path in graph.parent.glob("model.onnx*"):
                shutil.copy(path, draft)
            text += ["", "`model.onnx` is the repaired graph."]
        if line:
            text += ["", f"Repair: {cause.repair}", "", "```", line, "```"]
        if part:
            text += _write_part(draft, part)
        (draft / "README.md").write_text("\n".join(text) + "\n", "utf-8")
    return folder


def _write_part(folder: Path, part: Part) -> list[str]:
    shutil.copyfile(part.path, folder / "fault.onnx")
    heading = ["", "## To report the fault", ""]
    what = f"`fault.onnx` is the smallest part of the graph found to show it: {len(part.nodes)} nodes, with weights."
    if not part.has_generated_inputs:
        line = trtexec.line(Path("fault.onnx"), part.plan, part.profile)
        error = f"Its output `{part.worst}` is typically off by {part.error:.0%} when it is built with:"
        return [*heading, f"{what} {error}", "", "```", line, "```", "", _NO_INPUTS]
    loads = []
    for number, (name, array) in enumerate(part.inputs.items()):
        array.tofile(folder / f"input-{number}.bin")
        loads.append(f"{trtexec.quoted(name)}:input-{number}.bin")
    np.save(folder / "expected.npy", part.expected[part.worst])
    flags = [f"--loadInputs={','.join(loads)}", "--exportOutput=output.json"]
    if part.profile:
        flags.append(f"--shapes={trtexec.shapes_flag({name: part.inputs[name].shape for name in part.profile})}")
    return [
        *heading,
        f"{what} Its output `{part.worst}` should be `expected.npy`, which ONNX Runtime gives in fp32, and is "
        f"typically off by {part.error:.0%}. In this folder:",
        "",
        *("```", trtexec.line(Path("fault.onnx"), part.plan, part.profile, *flags), "```"),
        "",
        "The inputs were computed from a generated image.",
    ]
