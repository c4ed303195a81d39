"""The order of plans on the chip: ATC's fastest precision mode, then more exact ones until the gate passes."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from dataclasses import replace

from truebox.builder import shortcuts
from truebox.builder.preparing import Prepared
from truebox.builder.search import Attempt, Label, Search
from truebox.builder.strategy import add_shortcuts
from truebox.errors import BadInput, Unavailable
from truebox.pipeline.models import OnnxModel
from truebox.targets.ascend import atc, chips
from truebox.targets.ascend.job import MODES
from truebox.targets.ascend.preflight import CpuPreflight, Run, for_chip
from truebox.targets.interface import Support

_REHEARSING = 300  # seconds, at the least: about what one more run of ATC would take
_NO_GAIN = 0.005  # of agreement


def explore(search: Search, model: OnnxModel, supports: list[Support]) -> None:
    options, chip = search.options, supports[0].device
    preflight = CpuPreflight(search.evaluator, search.reference, options, search.notes)
    try:
        search.evaluator.worker.call(atc.find)
        if options.soc and not chips.same_chip(options.soc, chip):
            raise Unavailable(
                f"This chip is {chip}, so a model for {options.soc} cannot be verified here.",
                "Leave out --soc, or add --prepare-only for another machine.",
            )
        proof = preflight.prove(model)
    except (Unavailable, BadInput) as error:
        if options.runtime:
            raise
        search.notes.append(f"ascend was not tried. {error}")
        return
    if not proof.trial.verdict.passed:
        search.attempts.append(
            Attempt(Label("ascend", "graph").then(f"on {proof.name}"), proof.subject, trial=proof.trial)
        )
        search.notes.append("ATC was not run, since the graph for it does not pass on the CPU.")
        return
    for attempt in _ladder(search, preflight, proof, chip):
        if search.passed(attempt):
            if attempt is search.best:  # these change only the host's work, so ATC does not run again
                prepared = Prepared(attempt.subject, is_quantised=False, takes_batches=False)
                add_shortcuts(search, prepared, (shortcuts.decoding_scales, shortcuts.faster_filter))
            return
        if not _precision_may_help(attempt, proof):
            return


def _ladder(search: Search, preflight: CpuPreflight, proof: Run, chip: str) -> Iterator[Attempt]:
    subject, device = proof.subject, search.options.device
    for mode in (mode for mode, precision in MODES.items() if search.options.allows(precision)):
        attempt = search.attempt(label := Label("ascend", mode), for_chip(subject, chip, mode, device))
        if attempt and subject is proof.subject and (older := _for_older_cann(subject, attempt)):
            subject = older
            attempt = search.attempt(label := label.then("older operators"), for_chip(subject, chip, mode, device))
        if attempt is None:
            return
        yield attempt
        if mode == "force_fp16" and attempt.trial:
            repaired = None
            with search.in_time("choosing nodes to keep in fp32"):
                _, repaired = preflight.in_half(subject, time.monotonic() + max(_REHEARSING, search.budget / 4))
            if repaired:
                kept = search.attempt(label.then(repaired.repair), for_chip(repaired.subject, chip, mode, device))
                if kept:
                    yield kept


def _for_older_cann(subject: OnnxModel, refused: Attempt) -> OnnxModel | None:
    """ATC names an operator that it lacks with its opset, and may have it at an earlier one."""
    found = re.search(r"ai\.onnx::(\d+)::(\w+)", refused.problem or "")
    if found is None:
        return None
    if found[2] == "GridSample":
        return replace(subject, plan=subject.plan.then("gridsample-as-gathers"))
    return replace(subject, plan=subject.plan.then("opset", version=11)) if int(found[1]) > 11 else None


def _precision_may_help(attempt: Attempt, proof: Run) -> bool:
    """Not where ATC refused the graph itself, or the chip already agrees as well as the CPU did."""
    if attempt.trial is None:
        return bool(re.search(r"EZ300[23]|precision_mode|keep_dtype", attempt.problem or ""))
    return (
        attempt.trial.verdict.verdict == "fail" or attempt.agreement < (proof.trial.verdict.agreement or 0) - _NO_GAIN
    )
