"""`diagnose`: why a candidate fails the gate, and its repair."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from truebox.diagnosis.case import NO_MODEL, Case, misnamed
from truebox.diagnosis.pairing import require_one_model, wrong_slots
from truebox.diagnosis.result import Diagnosis
from truebox.subjects.bundled import BundledModel
from truebox.subjects.models import LoadedSubject
from truebox.targets import own_targets
from truebox.trial.evaluator import Evaluator
from truebox.trial.soundness import batch_sizes
from truebox.trial.verify import try_pair


def diagnose_pair(
    evaluator: Evaluator,
    reference: LoadedSubject,
    candidate: LoadedSubject,
    batches: Sequence[int] = (),
    output: Path | None = None,
    build_command: str | None = None,
) -> Diagnosis:
    """Runs the gate and, if it fails, searches for the cause. With an `output`, it also repairs."""
    if build_command is not None:
        for target in own_targets():
            target.check_build_command(build_command, reference, candidate)
    trial = try_pair(evaluator, reference, candidate, batches)
    verdict = trial.verdict
    agrees = (verdict.agreement or 0) >= evaluator.rules.min_agreement and verdict.broken in ((), ("names",))
    if agrees and (causes := misnamed(trial)):
        return Diagnosis(trial, causes, fix_note="Give the right names with --labels." if output else None)
    if agrees or "undeclared cut" in verdict.doubts:
        return Diagnosis(trial, fix_note="There is no fault to repair." if output else None)
    if not verdict.detections and not verdict.broken:
        return Diagnosis(trial, fix_note="These images show no fault to repair." if output else None)

    require_one_model(reference, candidate)
    if isinstance(candidate.subject, BundledModel):  # its graph is searched as a plain one, at the bundle's batch sizes
        batches = sorted({*batches, *batch_sizes(candidate.subject)})
    case = Case(evaluator, reference, candidate, trial, batches, output, build_command)
    if not case.sides[1].runs and (slots := wrong_slots(trial, evaluator.rules)):
        return Diagnosis(trial, (slots,), fix_note=NO_MODEL if output else None)
    for target in own_targets():
        if (diagnosis := target.diagnose(case)) is not None:
            return diagnosis
    return case.search(output)
