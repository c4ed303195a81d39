"""`eval`: accuracy against labels. It checks the recipe, which the gate cannot, and compares retrained models."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from truebox.detections import Result
from truebox.errors import BadInput, Status
from truebox.formats.annotations import read_annotations
from truebox.formats.pairing import ImageInfo
from truebox.gate.verdict import Rules
from truebox.measure.average_precision import Kind, average_precision
from truebox.media.images import picture_size
from truebox.pipeline.saved import Saved
from truebox.plan import Ran
from truebox.trial.lab import Lab
from truebox.trial.reading import Overrides, Resolved


@dataclass(frozen=True)
class Scores:
    """`metrics` has (mAP, mAP50), from 0 to 100, for "box" and, where there are masks on both sides, "mask"."""

    subject: str
    ran: Ran
    recipe: str | None
    metrics: dict[Kind, tuple[float, float]]
    images: int
    failed: int
    notes: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        fields = {key: value for key, value in asdict(self).items() if key not in ("metrics", "ran")}
        metrics = {kind: {"map": whole, "map50": half} for kind, (whole, half) in self.metrics.items()}
        return {**metrics, **fields, **asdict(self.ran)}  # type: ignore[dict-item]


@dataclass(frozen=True)
class Evaluation:
    scores: Scores
    baseline: Scores | None
    max_drop: float

    @property
    def drop(self) -> float | None:
        """The most mAP lost, in boxes or masks. Masks that only the baseline has are lost."""
        if self.baseline is None:
            return None
        return max(old[0] - self.scores.metrics.get(kind, (0, 0))[0] for kind, old in self.baseline.metrics.items())

    @property
    def status(self) -> Status:
        if self.drop is not None and self.drop > self.max_drop:
            return Status.FAIL
        return Status.SOME_SOURCES_FAILED if self.scores.failed else Status.OK

    def to_json(self) -> dict[str, Any]:
        if self.baseline is None:
            return self.scores.to_json()
        verdict = "fail" if self.status == Status.FAIL else "pass"
        gate = {"baseline": self.baseline.to_json(), "drop": self.drop, "max_drop": self.max_drop, "verdict": verdict}
        return self.scores.to_json() | gate


def evaluate(
    subject: str, images: str, annotations: Path, overrides: Overrides, baseline: str | None, max_drop: float
) -> Evaluation:
    with Lab(images, Rules(), copies=True) as lab:
        ours = lab.resolve(subject, overrides)
        theirs = lab.resolve(baseline, overrides) if baseline else None
        scores = _score(lab, ours, annotations)
        return Evaluation(scores, _score(lab, theirs, annotations) if theirs else None, max_drop)


def _score(lab: Lab, side: Resolved, path: Path) -> Scores:
    readable, infos, unreadable = [], [], []
    for index, item in enumerate(lab.sample.items):
        try:
            infos.append(ImageInfo(item.source, item.frame, *picture_size(item.content)))
            readable.append(index)
        except BadInput as error:
            unreadable.append(f"{item.source}: {error.message}")
    if not infos:
        raise BadInput(f"None of the images can be read. {unreadable[0]}", "Check the images.")
    truth = read_annotations(path, infos, side.subject.names)
    if isinstance(side.subject, Saved) and not side.subject.names:  # results are read by the annotations' classes
        categories = sorted(truth.coco["categories"], key=lambda category: category["id"])
        side = replace(side, subject=replace(side.subject, names=tuple(str(c["name"]) for c in categories)))
        truth = read_annotations(path, infos, side.subject.names)
    labelled = [row for row, image_id in enumerate(truth.image_ids) if image_id is not None]
    observed = lab.observe(side, [readable[row] for row in labelled], f"Running {side.label}")
    by_row = dict(zip(labelled, observed.results, strict=True))
    results: list[Result | None] = [by_row.get(row) for row in range(len(infos))]
    has_masks = any(result.detections.masks is not None for result in observed.results)
    kinds: list[Kind] = ["box", "mask"] if has_masks and truth.has_masks else ["box"]
    failures = unreadable + [f"{result.label}: {result.error}" for result in observed.results if result.error]
    notes = [*observed.notes, *truth.notes, *observed.unsound]
    if has_masks and not truth.has_masks:
        notes.append("The annotations do not have a mask for every object, so only boxes were scored.")
    if failures:
        notes.append(f"{len(failures)} images have no result. {failures[0]}")
    metrics = {kind: average_precision(truth, results, kind) for kind in kinds}
    return Scores(side.label, observed.ran, observed.recipe, metrics, len(labelled), len(failures), tuple(notes))
