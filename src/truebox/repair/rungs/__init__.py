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
    "half_precision:safe_rewrites",
    "half_precision:fewest_in_fp32",
    "detours:bypasses",
    "lookalikes:restore",
    "runtime:other_settings",
)


def climb(bench: Bench) -> Iterator[Change]:
    for rung in RUNGS:
        if bench.out_of_time:
            return
        yield from pkgutil.resolve_name(f"{__name__}.{rung}")(bench)
