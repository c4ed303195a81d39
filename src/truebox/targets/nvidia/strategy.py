"""The order in which plans are tried on an NVIDIA GPU. An engine takes minutes to build, so few are tried."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from truebox.builder import shortcuts
from truebox.builder.mixed import HARM_LEFT, kept_for, quantised, ranked_by_harm
from truebox.builder.preparing import Prepared, Rewrites, prepare
from truebox.builder.search import Attempt, Label, Search
from truebox.builder.strategy import add_shortcuts, repairs_in_time
from truebox.errors import BadInput, Crashed
from truebox.pipeline.models import OnnxModel
from truebox.plan import Precision, Step
from truebox.targets.interface import Support

GPU = Rewrites(at_the_ends=("cut-head", "uint8-input"), last=(Step(name="fuse-norms"), Step(name="clamp-constants")))
"""Pixels are not paired, since TensorRT cannot reshape uint8. The last two make fp16 safer, and cost nothing."""

_FLOATS: tuple[Precision, ...] = ("fp16", "fp32")
_BATCH = 8


def explore(search: Search, model: OnnxModel, supports: list[Support]) -> None:
    """TensorRT goes first: once anything has passed, a build that reaches the deadline is cut off."""
    options, worker = search.options, search.evaluator.worker
    names = sorted((support.runtime for support in supports), key=lambda name: name != "tensorrt")
    prepared = worker.call(prepare, model, options, True, GPU)
    floats = [precision for precision in _FLOATS if options.allows(precision) and not prepared.is_quantised]
    for name in names:
        _first_to_pass(search, prepared, name, floats)
    if search.best is None and floats:  # a rewrite may have harmed it
        plain = worker.call(prepare, model, options, False)
        for name in names:
            _first_to_pass(search, plain, name, floats[-1:], untuned=True)
        prepared = plain if search.best else prepared
    if options.runtime and search.attempts and not any(attempt.trial for attempt in search.attempts):
        with suppress(BadInput, Crashed):  # if it is the GPU that is lacking, the build stops and says so
            if compiled := search.attempts[0].compiled:
                search.evaluator.open(compiled)
    if not floats and options.allows("int8") and "tensorrt" in names:
        if prepared.is_quantised:
            search.attempt(Label("tensorrt", "int8"), _on(prepared, "tensorrt", "int8"))
        else:
            _try_int8(search, Label("tensorrt", "fp16"), _on(prepared, "tensorrt", "fp16"))
    _try_batches(search, prepared)
    add_shortcuts(search, prepared, shortcuts.BEFORE_INT8)
    best = search.best if options.precision is None else None
    if best and best.subject.plan.runtime == "tensorrt" and best.subject.plan.precision != "int8":
        _try_int8(search, best.label, best.subject)


def _on(prepared: Prepared, runtime: str, precision: Precision) -> OnnxModel:
    """An engine for single images is built for just that."""
    single = runtime == "tensorrt" and prepared.subject.plan.batch_gears == (1,)
    return prepared.subject.but(runtime=runtime, precision=precision, options={"static_batch": True} if single else {})


def _first_to_pass(
    search: Search, prepared: Prepared, runtime: str, floats: Sequence[Precision], untuned: bool = False
) -> None:
    """A plan that fails gets every repair that cures it, and the race decides among them.

    fp32 is tried too unless fp16 passed as it is, since a repair may cost more than fp16 gains.
    """
    for precision in floats:
        attempt = search.attempt(Label(runtime, precision, untuned=untuned), _on(prepared, runtime, precision))
        if attempt is None or search.passed(attempt):
            return
        mended = any(search.passed(other) and other.subject.plan.runtime == runtime for other in search.attempts)
        if not (mended or untuned):
            _repair(search, attempt)


def _repair(search: Search, failed: Attempt) -> None:
    if failed.trial is None or failed.trial.verdict.verdict != "fail":
        return
    for phrase, subject in repairs_in_time(search, failed, search.deadline if search.best else math.inf):
        if search.attempt(failed.label.then(phrase), subject) is None:
            return


def _try_int8(search: Search, label: Label, floating: OnnxModel) -> None:
    """Each form is gated on the CPU first, which takes seconds. Only one that passes there is built."""
    name = str(label.in_int8())
    if search.best and not search.has_time(name, 2):
        return
    base = replace(floating, calibration=search.calibration)
    passing: tuple[Label, OnnxModel] | None = None
    with search.in_time(name):
        screened = Attempt(label.in_int8().then("tried on the CPU first"), quantised(base))
        try:
            for keep in _keeps(search, base):
                subject = quantised(base, keep)
                on_cpu = subject.but(runtime="onnxruntime", device=0, options={})
                screened.trial = search.evaluator.trial(search.reference, on_cpu, doing=f"Trying {screened.name}")
                if screened.trial.verdict.verdict != "fail":
                    break
        except (BadInput, Crashed) as error:
            screened.trial, screened.problem = None, error.message
        if screened.trial and screened.trial.verdict:
            passing = label.in_int8(len(keep)), subject
        else:
            search.attempts.append(screened)
    if passing:
        search.attempt(*passing)


def _keeps(search: Search, base: OnnxModel) -> Iterator[tuple[str, ...]]:
    """The layers to leave in float: none, and then more and more of those that harm most."""
    yield ()
    groups = ranked_by_harm(search, base)
    yield from filter(None, dict.fromkeys(kept_for(groups, share) for share in HARM_LEFT))


def _try_batches(search: Search, prepared: Prepared) -> None:
    """A GPU is seldom filled by one image, so a graph with a fixed batch size is freed for this."""
    best, options = search.best, search.options
    if best is None or options.goal != "throughput" or options.batches:
        return
    plan = best.subject.plan
    if not plan.recipe.preprocessing.has_fixed_canvas or (options.keep_io and not prepared.takes_batches):
        return
    batched = {key: value for key, value in plan.options.items() if key != "static_batch"}
    plan = (plan if prepared.takes_batches else plan.then("free-batch")).but(batch_gears=(1, _BATCH), options=batched)
    search.attempt(best.label.then(f"batch {_BATCH}"), replace(best.subject, plan=plan))
