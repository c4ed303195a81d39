"""The ladder: the registry of repairs that need a graph compiled anew, from the least costly to the most.

A rung is a function `(bench) -> Iterator[Change]`. It yields nothing where it does not apply, and it may search.
"""

from __future__ import annotations

import pkgutil
from collections.abc import Iterator

from truebox.repair.bench import Bench
from truebox.repair.change import Change

RUNGS = (
    "refusal:operators",
    "batches:free_batch",
    "nms_tail:host_nms",
    "quantisation:fewest_in_float",
    "nvidia:without_tf32",
    "half_precision:safe_rewrites",
    "half_precision:fewest_in_fp32",
    "detours:bypasses",
    "lookalikes:restore",
    "runtime:other_settings",
)

LADDERS = {
    "tensorrt": (
        "nvidia:older_opset",
        "nvidia:without_tf32",
        "nvidia:strong_types",
        "nvidia:fused_norms",
        "nvidia:gathers",
        "nvidia:batches",
        "nms_tail:host_nms",
        "nvidia:fp32_islands",
        "nvidia:lower_levels",
        "nvidia:together",
    )
}
"""For a sound graph on a runtime that takes minutes to compile it: rungs that never expose the layers."""


def climb(bench: Bench) -> Iterator[Change]:
    own = bench.subject.plan.runtime in LADDERS and bench.graph_is_sound
    return climb_ladder(bench) if own else _each(RUNGS, bench)


def climb_ladder(bench: Bench) -> Iterator[Change]:
    return _each(LADDERS[bench.subject.plan.runtime], bench)


def _each(rungs: tuple[str, ...], bench: Bench) -> Iterator[Change]:
    for rung in rungs:
        if bench.out_of_time:
            return
        yield from pkgutil.resolve_name(f"{__name__}.{rung}")(bench)
