"""The order in which plans are tried."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from truebox.builder import shortcuts
from truebox.builder.mixed import try_int8
from truebox.builder.preparing import Prepared, prepare
from truebox.builder.search import Attempt, Label, Search
from truebox.pipeline.models import OnnxModel
from truebox.plan import Precision
from truebox.repair.repaired_plans import repaired_plans
from truebox.targets import target
from truebox.targets.interface import Support

_FLOATS: tuple[Precision, ...] = ("bf16", "fp16", "fp32")  # the likeliest to be fastest first, in case time runs out


def explore(search: Search, model: OnnxModel, supports: list[Support]) -> None:
    """Tries each runtime by its target's strategy. Accelerators go first, in case time runs out."""
    groups: dict[Callable[..., None], list[Support]] = {}
    for support in supports:
        groups.setdefault(target(support.runtime).strategy() or explore_together, []).append(support)
    for strategy, group in sorted(groups.items(), key=lambda pair: not pair[1][0].accelerator):
        strategy(search, model.but(device=search.options.device), group)


def explore_together(search: Search, model: OnnxModel, supports: list[Support]) -> None:
    """Finds the fastest runtime and float precision, then adds to it one shortcut at a time."""
    options, worker = search.options, search.evaluator.worker
    supports = supports[::-1]  # the reference's runtime last
    model = model.but(threads=1 if options.goal == "throughput" else None)
    tuned = worker.call(prepare, model, options, True)
    _try_runtimes(search, tuned, supports)
    # Shortcuts are added to the best plan, so there is nothing to add to if an accelerator's still is.
    if search.best and search.best.subject.plan.runtime not in [s.runtime for s in supports]:
        return
    plain = worker.call(prepare, model, options, False)
    harmed = search.best is None and options.precision != "int8"  # by a rewrite, perhaps
    if harmed:
        _try_runtimes(search, plain, supports, untuned=True)
    _repair_fastest(search)

    def add(group: Sequence[shortcuts.Shortcut]) -> None:
        add_shortcuts(search, plain if search.best and search.best.label.untuned else tuned, group)

    added_to, level = search.best, search.close(search.attempts)
    add(shortcuts.BEFORE_INT8)
    if options.allows("int8") and not tuned.is_quantised:
        _try_int8(search, tuned, supports)
    if plain.is_quantised and not tuned.is_quantised and not harmed:  # it may be at its best as it came
        _try_runtimes(search, plain, supports, untuned=True)
    if added_to is None:
        add(shortcuts.BEFORE_INT8)
    else:
        _try_runner_up(search, added_to, level)
    add(shortcuts.AFTER_INT8)


def _try_runtimes(search: Search, prepared: Prepared, supports: list[Support], untuned: bool = False) -> None:
    for precision in ("int8",) if prepared.is_quantised else _FLOATS:
        for support in supports:
            if precision in support.precisions and search.options.allows(precision):
                subject = prepared.subject.but(runtime=support.runtime, precision=precision)
                search.attempt(Label(support.runtime, precision, untuned=untuned), subject)


def _try_int8(search: Search, prepared: Prepared, supports: list[Support]) -> None:
    """On each runtime, starting from its best float plan with that plan's shortcuts. The fastest goes first."""
    floats = [a for a in search.attempts if search.passed(a) and a.subject.plan.precision != "int8"]
    bases = []
    for support in (support for support in supports if "int8" in support.precisions):
        if best := search.best_of(a for a in floats if a.subject.plan.runtime == support.runtime):
            bases.append((search.speed(best), best.label, best.subject))
        else:
            fastest = next(precision for precision in _FLOATS if precision in support.precisions)
            bases.append(
                (0, Label(support.runtime, fastest), prepared.subject.but(runtime=support.runtime, precision=fastest))
            )
    for _, label, floating in sorted(bases, key=lambda base: -base[0]):
        try_int8(search, label, floating)


def _try_runner_up(search: Search, leader: Attempt, level: list[Attempt]) -> None:
    """Gives the shortcuts that the leader gained to a runtime that was `level` with it, and may be the faster."""
    best, led = search.best, leader.subject.plan
    if best is None or best is leader or best.subject.plan.precision == "int8":  # each runtime has tried its own int8
        return
    for rival in level:
        plan = rival.subject.plan
        if plan.runtime != led.runtime and plan.but(runtime=led.runtime, precision=led.precision) == led:
            subject = best.subject.but(runtime=plan.runtime, precision=plan.precision)
            search.attempt(rival.label.then(*best.label.additions[len(leader.label.additions) :]), subject)
            return


def add_shortcuts(search: Search, prepared: Prepared, group: Sequence[shortcuts.Shortcut]) -> None:
    for shortcut in group:
        if best := search.best:
            for name, plan in shortcut(search, prepared, best.subject.plan):
                attempt = search.attempt(best.label.then(name), replace(best.subject, plan=plan))
                if attempt is None or search.passed(attempt):
                    break


def _repair_fastest(search: Search) -> None:
    """Repairs the fastest candidate that failed, if it would beat those that passed."""
    best = search.best
    failed = [a for a in search.attempts if a.trial and a.trial.verdict.verdict == "fail"]
    worst: Attempt | None = max(failed, key=search.speed, default=None)
    if worst is None or worst.trial is None or (best and search.speed(worst) < 1.15 * search.speed(best)):
        return
    if best and not search.has_time(f"repairing {worst.name}", 4):
        return
    deadline = (time.monotonic() + search.deadline) / 2
    for phrase, subject in repairs_in_time(search, worst, deadline):
        attempt = search.attempt(worst.label.then(phrase), subject)
        if attempt is None or search.passed(attempt):
            return


def repairs_in_time(search: Search, failed: Attempt, deadline: float) -> Iterator[tuple[str, OnnxModel]]:
    assert failed.trial is not None
    repairs = repaired_plans(search.evaluator, search.reference, failed.subject, failed.trial, deadline)
    while True:
        repair = None
        with search.in_time(f"repairing {failed.name}"):
            repair = next(repairs, None)
        if repair is None:
            return
        yield repair
