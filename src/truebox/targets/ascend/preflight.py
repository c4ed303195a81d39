"""What is settled on the CPU: the graph for ATC, its AIPP file, and the nodes that fp16 would harm."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from truebox.builder.options import BuildOptions
from truebox.builder.preparing import Rewrites, prepare
from truebox.errors import BadInput
from truebox.gate.verdict import Predictions
from truebox.graph.edit import opset_of
from truebox.graph.signature import signature_of
from truebox.overrides import Overrides
from truebox.pipeline.models import OnnxModel, read_graph
from truebox.plan import Step
from truebox.repair.repaired_plans import repaired_plans
from truebox.targets.ascend.aipp.camera import Camera
from truebox.targets.ascend.aipp.file import parse
from truebox.targets.ascend.aipp.flags import with_aipp
from truebox.targets.ascend.aipp.lint import runnable_on
from truebox.targets.ascend.aipp.simulator import misfit
from truebox.targets.ascend.aipp.writing import write
from truebox.trial.evaluator import Evaluator, Trial

_CAMERA = "rgb"  # what truebox decodes images to, so it costs no conversion and loses nothing
_OPSET = 13  # older releases of CANN read no later one


@dataclass(frozen=True)
class Run:
    """One trial on the CPU."""

    name: str
    subject: OnnxModel
    trial: Trial
    repair: str = ""


@dataclass
class CpuPreflight:
    """`runs` lists every trial so far."""

    evaluator: Evaluator
    reference: Predictions
    options: BuildOptions
    notes: list[str]
    runs: list[Run] = field(default_factory=list)

    def prove(self, model: OnnxModel) -> Run:
        """The graph and AIPP at every gear, in fp32. If it fails, that is the last run that was tried as asked."""
        for tuned in (True, False):
            name = "the CPU" if tuned else "the CPU, graph as it is"
            subject = self.evaluator.worker.call(_prepared, model.but(device=0), self.options, tuned)
            fronted, notes = self.evaluator.worker.call(_fronted, subject, self.options)
            run = self._run(f"{name}, AIPP simulated" if fronted.plan.aipp else name, fronted)
            if run.trial.verdict.verdict != "fail":
                break
            if fronted.plan.aipp and (bare := self._run(f"{name}, no AIPP", subject)).trial.verdict.verdict != "fail":
                if self.options.aipp:
                    notes.append("The graph passes without the AIPP file. `truebox aipp check` names the wrong field.")
                elif self.options.camera:
                    notes.append(
                        f"The graph passes without AIPP, so {self.options.camera} frames lose too much for it."
                    )
                else:
                    run, notes = bare, ["AIPP is left out, since its rounding fails the gate."]
                break
        self.notes += notes
        return run

    def in_half(self, subject: OnnxModel, deadline: float) -> tuple[Run, Run | None]:
        """The graph rounded as fp16 is. If that fails, also the least change that passes, where there is one."""
        rounded = subject.but(runtime="simulated", precision="fp16")
        plain = self._run("simulated fp16", rounded, gears=False)
        if plain.trial.verdict.verdict == "fail":
            for phrase, repaired in repaired_plans(self.evaluator, self.reference, rounded, plain.trial, deadline):
                if (run := self._run(f"simulated fp16, {phrase}", repaired, gears=False)).trial.verdict.passed:
                    return plain, replace(run, repair=phrase)
        return plain, None

    def _run(self, name: str, subject: OnnxModel, gears: bool = True) -> Run:
        batches = subject.plan.batch_gears if gears else ()
        self.runs.append(Run(name, subject, self.evaluator.trial(self.reference, subject, batches, f"Trying {name}")))
        return self.runs[-1]


def for_chip(subject: OnnxModel, soc: str, mode: str, device: int) -> OnnxModel:
    """A plan of the CPU's as ATC takes it: nodes are kept in fp32 by a list, and not by types in the graph."""
    from truebox.targets.ascend.job import MODES

    steps, keep = list(subject.plan.rewrites), subject.plan.options.get("keep")
    if steps and steps[-1].name == "fp16":
        keep = steps.pop().options.get("keep")
    options = {"soc": soc, "precision_mode": mode, **({"keep": keep} if keep else {})}
    return subject.but(runtime="ascend", precision=MODES[mode], device=device, rewrites=tuple(steps), options=options)


def _prepared(model: OnnxModel, options: BuildOptions, tuned: bool) -> OnnxModel:
    last = [Step(name="one-opset")]
    if tuned:
        if opset_of(read_graph(model.path)) > _OPSET:
            last.insert(0, Step(name="opset", options={"version": _OPSET}))
        last.insert(-1, Step(name="narrow-types", options={"keep_io": options.keep_io}))
    suited = Rewrites(("to-float", "host-nms"), ("cut-head",), tuple(last), takes_any_size=False)
    return prepare(model, options, tuned, suited).subject.but(threads=1 if options.goal == "throughput" else None)


def _fronted(subject: OnnxModel, options: BuildOptions) -> tuple[OnnxModel, list[str]]:
    """With the user's AIPP file, or else one that is written for the graph."""
    draft, _ = subject.draft()
    pre, signature = draft.recipe.preprocessing, signature_of(draft.model)
    names, asked = [spec.name for spec in signature.inputs], options.aipp or options.camera
    if pre.size is None or not pre.has_fixed_canvas:
        raise BadInput(
            "The model takes each image at a size of its own, and an Ascend model has one size.",
            "Give a --recipe that stretches or letterboxes to a fixed size.",
        )
    notes = [
        f"The graph has {operator}, whose output has no fixed shape. ATC may refuse it, and under gears always does."
        for operator in ("NonMaxSuppression", "NonZero")
        if signature.operators[operator]
    ]
    if options.keep_io and not asked:
        return subject, notes
    try:
        if pre.layout != "nchw":
            raise BadInput(f"AIPP needs an NCHW input, and this one is {pre.layout.upper()}.", "Convert with no AIPP.")
        if options.aipp:
            plan, said = with_aipp(subject.plan, Overrides(aipp=options.aipp, input=options.camera))
            file = parse(plan.aipp or "", str(options.aipp))
            if problem := misfit(runnable_on(file, names, pre.tensor, for_onnx=True), pre.size):
                raise BadInput(f"{options.aipp}: {problem}", "Correct its sizes, or give the model's with --size.")
            return replace(subject, plan=plan), [*notes, *said]
        camera = Camera.parse(options.camera or _CAMERA)
        fronted = subject.but(aipp=write(pre, camera, names.index(pre.tensor)), camera=str(camera))
    except BadInput as error:
        if asked:
            raise
        return subject, [*notes, f"AIPP is left out. {error.message}"]
    return fronted, [*notes, *([] if asked else ["The model takes RGB bytes. For a camera's frames, give --input."])]
