"""`build`: the order in which plans are tried."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from truebox.builder import shortcuts
from truebox.builder.mixed import try_int8
from truebox.builder.outcome import Build
from truebox.builder.preparing import Prepared, prepare
from truebox.builder.search import Attempt, Search
from truebox.builder.wishes import Wishes
from truebox.bundle.manifest import PLAN
from truebox.bundle.write import check_destination
from truebox.errors import BadInput, Declined
from truebox.formats.documents import read_document
from truebox.gate.rules import ENOUGH_DETECTIONS, judge
from truebox.gate.verdict import Observed, Rules
from truebox.media.sources import Source
from truebox.pipeline.models import Planned
from truebox.plan import Plan, Precision
from truebox.runtimes.base import Support
from truebox.trial.keeping import keep
from truebox.trial.lab import Lab
from truebox.trial.reading import Overrides, Resolved, with_labels
from truebox.trial.subjects import parse

MOST_IMAGES = 400
_FEWEST_IMAGES = 40
_REFERENCE_SHARE = 0.1  # of the budget
_FLOATS: tuple[Precision, ...] = ("bf16", "fp16", "fp32")  # the likeliest to be fastest first, in case time runs out


def build(
    model: str | os.PathLike[str],
    images: Source | Iterable[Source],
    output: str | os.PathLike[str],
    *,
    runtime: str | None = None,
    precision: str | None = None,
    device: int = 0,
    goal: str = "throughput",
    size: tuple[int, int] | None = None,
    batch: Sequence[int] = (),
    keep_io: bool = False,
    plan: str | os.PathLike[str] | None = None,
    budget: float = Wishes.budget,
    canaries: bool = True,
    conf: float = Rules.conf,
    min_agreement: float = Rules.min_agreement,
    family: str | None = None,
    recipe: str | os.PathLike[str] | None = None,
    labels: str | os.PathLike[str] | None = None,
) -> Build:
    """Writes the fastest bundle that sees what `model` sees on `images`. If none does, the result is false.

    `size` is (height, width), and `budget` is in seconds.
    """
    batches, plan_file = tuple(sorted(set(batch))), Path(plan) if plan else None
    wishes = Wishes(runtime, precision, device, goal, size, batches, keep_io, plan_file, budget, canaries)
    with Lab(images, Rules(conf, min_agreement), MOST_IMAGES) as lab:
        return build_in(lab, model, Path(output), wishes, Overrides.of(family, recipe, labels))


def build_in(lab: Lab, written: str | os.PathLike[str], output: Path, wishes: Wishes, overrides: Overrides) -> Build:
    deadline = lab.started + wishes.budget
    path, asked, _ = parse(os.fspath(written))
    if asked:
        raise BadInput(f"A build chooses how {path} runs.", "Narrow its choice with --runtime and --precision.")
    check_destination(output, [path, *(item.content for item in lab.sample.items if isinstance(item.content, Path))])
    supports, notes = wishes.runtimes(lab.worker)
    plan = _read_plan(wishes.plan, overrides) if wishes.plan else None
    source = lab.resolve(written, replace(overrides, recipe=plan.recipe) if plan else overrides)
    if not isinstance(source.subject, Planned):
        raise BadInput(f"{written} is not an ONNX model.", "Build from the ONNX file that it came from.")
    model = _resized(lab, source.subject, wishes.size or _size_of(plan), notes)
    search = Search(lab, _observe_reference(lab, replace(source, subject=model), wishes), wishes, deadline)

    if plan:
        learns = any(step.name == "int8" for step in plan.rewrites)
        search.attempt("the plan", Planned(path, plan, tuple(lab.sample.pick(lab.sample.tuning)) if learns else ()))
    else:
        _explore(search, model, supports)
    chosen = search.race()
    if chosen and chosen.compiled and chosen.trial:
        keep(lab, chosen.compiled, path, chosen.trial, output, canaries=wishes.canaries)
    rows = {attempt: search.row(attempt, chosen) for attempt in search.attempts}
    closest = chosen or max(search.attempts, key=lambda attempt: attempt.agreement)
    notes += _notes(search, chosen is not None)
    return Build(output if chosen else None, chosen and rows[chosen], tuple(rows.values()), tuple(notes), closest.trial)


def _explore(search: Search, model: Planned, supports: list[Support]) -> None:
    """Finds the fastest runtime and float precision, then adds to it one shortcut at a time."""
    wishes, worker = search.wishes, search.lab.worker
    model = model.but(threads=1 if wishes.goal == "throughput" else None)
    prepared = worker.call(prepare, model, wishes, True)
    _try_runtimes(search, prepared, supports, "")
    if search.best is None and wishes.precision != "int8" and not _too_few(search):
        prepared = worker.call(prepare, model, wishes, False)
        _try_runtimes(search, prepared, supports, ", graph as it is")
    _mend_faster(search)
    if _too_few(search):
        return
    _add_shortcuts(search, prepared, shortcuts.BEFORE_INT8)
    if wishes.allows("int8") and not prepared.is_quantised:
        _try_int8(search, prepared, supports)
    if wishes.precision == "int8":
        _add_shortcuts(search, prepared, shortcuts.BEFORE_INT8)
    _add_shortcuts(search, prepared, shortcuts.AFTER_INT8)


def _try_runtimes(search: Search, prepared: Prepared, supports: list[Support], suffix: str) -> None:
    for precision in ("int8",) if prepared.is_quantised else _FLOATS:
        for support in reversed(supports):
            if precision in support.precisions and search.wishes.allows(precision):
                subject = prepared.subject.but(runtime=support.runtime, precision=precision)
                search.attempt(f"{support.runtime} {precision}{suffix}", subject)
                if _too_few(search):
                    return


def _try_int8(search: Search, prepared: Prepared, supports: list[Support]) -> None:
    """On the best plan so far, with its shortcuts; and plainly on each other runtime, to see if that is faster."""
    best = search.best
    for support in sorted(reversed(supports), key=lambda each: not best or each.runtime != best.subject.plan.runtime):
        if "int8" not in support.precisions:
            continue
        if best and best.subject.plan.runtime == support.runtime:
            try_int8(search, best.name.replace(best.subject.plan.precision, "{}", 1), best.subject)
        else:
            fastest = next(precision for precision in _FLOATS if precision in support.precisions)
            try_int8(
                search, f"{support.runtime} {{}}", prepared.subject.but(runtime=support.runtime, precision=fastest)
            )


def _add_shortcuts(search: Search, prepared: Prepared, group: Sequence[shortcuts.Shortcut]) -> None:
    for shortcut in group:
        if best := search.best:
            for name, plan in shortcut(search, prepared, best.subject.plan):
                attempt = search.attempt(f"{best.name}, {name}", replace(best.subject, plan=plan))
                if attempt is None or search.passed(attempt):
                    break


def _mend_faster(search: Search) -> None:
    """Repairs the fastest candidate that failed, if it would beat those that passed."""
    from truebox.repair.mend import mend

    best = search.best
    failed = [a for a in search.attempts if a.trial and a.trial.verdict.verdict == "fail"]
    worst: Attempt | None = max(failed, key=search.speed, default=None)
    if worst is None or worst.trial is None or (best and search.speed(worst) < 1.15 * search.speed(best)):
        return
    if best and not search.has_time(f"repairing {worst.name}", 4):
        return
    deadline = (time.monotonic() + search.deadline) / 2
    for phrase, subject in mend(search.lab, search.reference, worst.subject, worst.trial, deadline):
        attempt = search.attempt(f"{worst.name}, {phrase}", subject)
        if attempt is None or search.passed(attempt):
            return


def _too_few(search: Search) -> bool:
    """Whether the images are too few for any candidate to be judged."""
    trial = search.attempts[0].trial if search.attempts else None
    return trial is not None and trial.verdict.verdict == "inconclusive" and not search.best


def _observe_reference(lab: Lab, reference: Resolved, wishes: Wishes) -> Observed:
    """A slow model, or a small budget, gets fewer images, though never too few for a verdict."""
    if len(lab.everything) > _FEWEST_IMAGES:
        some = lab.everything[:: len(lab.everything) // 10]
        lab.open(reference.subject)
        started = time.monotonic()
        found = lab.observe(reference, some, "Timing the reference").results
        affordable = wishes.budget * _REFERENCE_SHARE * len(some) / (time.monotonic() - started)
        confident = sum(int((result.detections.scores >= lab.rules.conf).sum()) for result in found)
        needed = 4 * ENOUGH_DETECTIONS * len(some) / max(confident, 0.1)
        lab.thin(int(max(affordable, needed, _FEWEST_IMAGES)))
    return lab.observe(reference, doing="Running the reference")


def _read_plan(path: Path, overrides: Overrides) -> Plan:
    if overrides.family or overrides.recipe:
        raise BadInput("A plan has its own recipe.", "Leave out --family and --recipe.")
    plan = read_document(path / PLAN if path.is_dir() else path, Plan)
    return plan.but(recipe=with_labels(plan.recipe, overrides.labels))


def _size_of(plan: Plan | None) -> tuple[int, int] | None:
    for step in plan.rewrites if plan else ():
        height, width = step.options.get("height"), step.options.get("width")
        if step.name == "resize" and isinstance(height, int) and isinstance(width, int):
            return height, width
    return None


def _resized(lab: Lab, model: Planned, size: tuple[int, int] | None, notes: list[str]) -> Planned:
    """Another size is another model, which becomes the reference once the rewrite is proven."""
    own = model.plan.recipe.preprocessing.size
    if size is None or size == own:
        return model
    resized = replace(model, plan=model.plan.then("resize", height=size[0], width=size[1]))
    if own is None:
        raise BadInput("This model takes each image at its own size.", "Leave out --size.")
    there_and_back = replace(model, plan=resized.plan.then("resize", height=own[0], width=own[1]))
    some = lab.everything[:: max(1, len(lab.everything) // _FEWEST_IMAGES)]
    try:
        again = lab.observe(there_and_back, some, "Proving the resize")
    except Declined as error:
        raise BadInput(f"The model cannot be resized to {size[0]}x{size[1]}. {error.message}", error.hint) from None
    proof = judge(lab.observe(model, some, "Running the original"), again, lab.rules)
    if proof.verdict == "fail" or (proof.agreement or 1) < 0.99:
        raise BadInput(
            f"Resized and brought back, the model no longer agrees with itself (agreement {proof.agreement}).",
            "Export it again at the size that you need.",
        )
    shown = "no confident detections to compare" if proof.agreement is None else f"agreement {proof.agreement:.3f}"
    notes.append(
        f"At {size[0]}x{size[1]} this is another model, so the resized graph is the reference: check its accuracy with "
        f"`truebox eval`. Resized back to {own[0]}x{own[1]}, it reproduces the original ({shown})."
    )
    return resized


def _notes(search: Search, written: bool) -> Iterable[str]:
    sample, wishes = search.lab.sample, search.wishes
    if len(sample.items) < sample.offered:
        yield f"{len(sample.items)} of the {sample.offered} images were used; copies count once, and the budget limits the rest."
    if search.skipped:
        yield f"Not tried within the budget of {wishes.budget:g} s: {'; '.join(dict.fromkeys(search.skipped))}."
    if (over := time.monotonic() - search.deadline) > 1:
        yield f"The budget was overrun by {over:.0f} s, since a build goes on until one candidate has passed."
    if written and wishes.canaries:
        yield "The bundle holds small copies of a few of your images, as canaries. --no-canaries leaves them out."
