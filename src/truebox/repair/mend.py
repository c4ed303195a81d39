"""Repairs for `build`: other plans to try when a fast one has failed."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import replace

from truebox.gate.verdict import Observed
from truebox.pipeline.models import Planned
from truebox.repair.bench import Bench, Setup, flattened
from truebox.repair.change import changed_plan
from truebox.repair.rungs import propose_fixes
from truebox.trial.lab import Lab, Trial

_FEW, _MORE = 8, 32


def mend(
    lab: Lab, reference: Observed, failed: Planned, trial: Trial, deadline: float
) -> Iterator[tuple[str, Planned]]:
    """Plans on the same runtime and precision that are worth a trial, the least changed first, each with a phrase.

    Only the tuning images are searched, and each plan has them as its `calibration`, so that the lab judges it on the
    others. `deadline` is a `time.monotonic()`; an experiment that has begun by then is finished.
    """
    tuning = tuple(index for index in lab.sample.tuning if not reference.results[index].error)
    if not tuning or time.monotonic() >= deadline:
        return
    unsound = "soundness" in trial.verdict.broken
    batches = tuple(gear for gear in failed.plan.batch_gears if gear > 1 and unsound)
    setup = Setup(lab, reference, tuning[:_FEW], tuning[:_MORE], batches, probes=unsound, deadline=deadline)
    bench = Bench(setup, flattened(lab, failed))
    for change in propose_fixes(bench):
        if bench.out_of_time:
            return
        if {"runtime", "precision"} & set(change.plan):
            continue  # `build` has those plans already
        if bench.cured_by(change):
            repaired = replace(changed_plan(failed, [change]), calibration=tuple(lab.sample.pick(lab.sample.tuning)))
            yield change.repair[0].lower() + change.repair[1:].rstrip("."), repaired
