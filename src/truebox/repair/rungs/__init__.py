"""The registry of repairs that need a graph compiled anew, from the least costly to the most."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from truebox.repair.bench import Bench
from truebox.repair.change import Change
from truebox.repair.rungs import batches, detours, half_precision, lookalikes, nms_tail, quantisation, refusal, runtime
from truebox.targets import target

Fix = Callable[[Bench], Iterator[Change]]
"""Proposes repairs. It yields nothing where it does not apply, and it may search."""


def _of_the_target(bench: Bench) -> Iterator[Change]:
    return in_order(target(bench.subject.plan.runtime).fixes(), bench)


FIXES: tuple[Fix, ...] = (
    refusal.operators,
    batches.free_batch,
    nms_tail.host_nms,
    quantisation.fewest_in_float,
    _of_the_target,
    half_precision.safe_rewrites,
    half_precision.fewest_in_fp32,
    detours.bypasses,
    lookalikes.restore,
    runtime.other_settings,
)


def propose_fixes(bench: Bench) -> Iterator[Change]:
    """The usual repairs; or, for a sound graph on a target that has its own, those."""
    own = target(bench.subject.plan.runtime).rebuild_fixes()
    return in_order(own if own and bench.graph_is_sound else FIXES, bench)


def in_order(fixes: Iterable[Fix], bench: Bench) -> Iterator[Change]:
    for fix in fixes:
        if bench.out_of_time:
            return
        yield from fix(bench)
