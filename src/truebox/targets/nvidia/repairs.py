"""A sound graph whose TensorRT engine is wrong. Each rung costs a build, so none looks inside the engine."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from truebox.graph import edit
from truebox.graph.norms import split_norms
from truebox.graph.signature import spec_of
from truebox.repair.bench import Bench
from truebox.repair.change import Change, changed_plan, step
from truebox.repair.rungs import half_precision, nms_tail
from truebox.targets.nvidia.hazards import misread_samplers
from truebox.targets.nvidia.tensorrt.options import Options

_WRONG, _ROUNDING = "backend-miscompile", "fp16-overflow"
_OURS = {"weak": False, "verbatim": False}
_ISLAND_TRIALS = 10
_WIDE_BATCH = 32


def _set(**options: Any) -> dict[str, Any]:
    return {"options": options}


def without_tf32(bench: Bench) -> Iterator[Change]:
    plan = bench.subject.plan
    if plan.options.get("tf32") is not False:
        yield Change(_ROUNDING, "TF32 rounds fp32 products to ten bits.", "Turn TF32 off.", plan=_set(tf32=False))


def older_opset(bench: Bench) -> Iterator[Change]:
    if Options.of(bench.subject.plan).verbatim and (nodes := misread_samplers(bench.model)):
        yield Change(
            _WRONG,
            "From opset 20, TensorRT reads GridSample's mode as nearest.",
            "Convert the graph to opset 19.",
            plan=_set(verbatim=False),
            nodes=tuple(node.name or "" for node in nodes),
        )


def strong_types(bench: Bench) -> Iterator[Change]:
    if Options.of(bench.subject.plan).weak and bench.subject.plan.precision == "fp16":
        finding = "Left to choose each layer's precision, TensorRT uses fp16 where it does harm."
        yield Change(_ROUNDING, finding, "Write the types into the graph.", plan=_set(**_OURS))


def fused_norms(bench: Bench) -> Iterator[Change]:
    """In fp32 nothing overflows, but a fused norm is still compiled in another way."""
    if bench.subject.plan.precision == "fp16":
        yield from half_precision.rewrites_for(bench.model)
    elif norms := split_norms(bench.model):
        nodes = tuple(node.name or "" for norm in norms for node in norm.nodes)
        yield Change(
            _WRONG, "TensorRT gets a split norm wrong.", "Fuse the norms.", steps=step("fuse-norms"), nodes=nodes
        )


def gathers(bench: Bench) -> Iterator[Change]:
    if nodes := tuple(node.name or "" for node in bench.model.graph if edit.is_op(node, "GridSample")):
        finding, repair = "TensorRT gets GridSample wrong.", "Write GridSample as gathers."
        yield Change(_WRONG, finding, repair, steps=step("gridsample-as-gathers"), nodes=nodes)


def batches(bench: Bench) -> Iterator[Change]:
    """A static batch; and, for an engine that was given no profile, a profile."""
    options, pre = Options.of(bench.subject.plan), bench.subject.plan.recipe.preprocessing
    shapes = {spec.name: spec.shape for spec in map(spec_of, bench.model.graph.inputs)}
    if pre.layout == "chw" or shapes[pre.tensor][:1] != (None,) or options.static_batch:
        return
    mixes, refuses = (bench.reading.symptom == symptom for symptom in ("batch-differs", "batch-refused"))
    if not refuses:
        yield Change(
            "batch-wrong" if mixes else _WRONG,
            f"With a free batch axis, TensorRT {'mixes up the images' if mixes else 'gets the graph wrong'}.",
            "Build for a static batch of 1.",
            plan=_set(static_batch=True),
        )
    if pre.tensor in options.shapes and (refuses or options.shapes[pre.tensor][2][0] == 1):
        widest = max(_WIDE_BATCH, *bench.setup.batches, 0)
        wide = {
            name: [list(least), list(usual), [most[0] if shapes[name][0] else widest, *most[1:]]]
            for name, (least, usual, most) in options.shapes.items()
        }
        yield Change(
            "baked-shape" if refuses else _WRONG,
            "The engine's profile " + ("is too narrow." if refuses else "pins the batch, and then it comes out wrong."),
            f"Give a profile for batches of up to {widest}.",
            plan=_set(shapes=wide),
        )


def fp32_islands(bench: Bench) -> Iterator[Change]:
    """The search takes a dozen builds, so it is left out where a rewrite that costs nothing has done the job."""
    if any(map(bench.cured_by, (*strong_types(bench), *fused_norms(bench)))):
        return
    for whole in _all_fp32(bench):
        if bench.cured_by(whole):
            typed = changed_plan(bench.subject, [replace(whole, plan=_set(**_OURS))])
            for change in half_precision.fewest_in_fp32(Bench(bench.setup, typed), _ISLAND_TRIALS):
                yield replace(change, plan=_set(**_OURS, **change.plan.get("options", {})))
            yield whole


def _all_fp32(bench: Bench) -> Iterator[Change]:
    if bench.subject.plan.precision == "fp16":
        plan = {"precision": "fp32", **_set(**_OURS)}
        yield Change(_ROUNDING, "The model loses too much in fp16.", "Build it in fp32.", plan=plan)


def lower_levels(bench: Bench) -> Iterator[Change]:
    """Down to the first that cures it."""
    for change in _levels(bench):
        yield change
        if bench.out_of_time or bench.cured_by(change):
            return


def _levels(bench: Bench) -> Iterator[Change]:
    for level in reversed(range(Options.of(bench.subject.plan).level)):
        finding = f"Above optimisation level {level}, TensorRT builds a wrong engine of a sound graph."
        yield Change(_WRONG, finding, f"Build at optimisation level {level}.", plan=_set(level=level))


def together(bench: Bench) -> Iterator[Change]:
    """Where no rung is enough: all of them, and then without each in turn, the costliest first."""
    cheap = [
        change for rung in (older_opset, without_tf32, strong_types, fused_norms, gathers) for change in rung(bench)
    ]
    wide, levels, ways = list(_all_fp32(bench)), list(_levels(bench)), list(batches(bench))
    if any(map(bench.cured_by, (*cheap, *ways, *wide, *levels))):
        return
    if bench.reading.symptom != "refused":
        cheap = [change for change in cheap if bench.read(change, bench.setup.more).symptom != "refused"]
    for batching in [[way] for way in ways] or [[]]:
        needed = [*cheap, *batching, *wide, *levels[-1:]]
        if len(needed) < 2 or bench.out_of_time or not bench.cured_by(_joined(needed)):
            continue
        for change in reversed(needed):
            rest = [other for other in needed if other is not change]
            if len(rest) > 1 and not bench.out_of_time and bench.cured_by(_joined(rest)):
                needed = rest
        if needed[-1] in levels:
            higher = (level for level in levels[:-1] if bench.cured_by(_joined([*needed[:-1], level])))
            needed[-1] = next(higher, needed[-1])
        yield _joined(needed)
        return


def _joined(changes: Sequence[Change]) -> Change:
    plan = {key: value for change in changes for key, value in change.plan.items()}
    plan["options"] = {key: value for change in changes for key, value in change.plan.get("options", {}).items()}
    first, *others = (change.repair.rstrip(".") for change in changes)
    return Change(
        _WRONG if any(change.kind == _WRONG for change in changes) else changes[0].kind,
        "No one change cures it. " + " ".join(change.finding for change in changes),
        ", and ".join((first, *(repair[0].lower() + repair[1:] for repair in others))) + ".",
        plan=plan,
        steps=tuple(each for change in changes for each in change.steps),
        nodes=tuple(name for change in changes for name in change.nodes),
    )


REBUILD_FIXES = (
    older_opset,
    without_tf32,
    strong_types,
    fused_norms,
    gathers,
    batches,
    nms_tail.host_nms,
    fp32_islands,
    lower_levels,
    together,
)
"""From the least costly to the most."""
