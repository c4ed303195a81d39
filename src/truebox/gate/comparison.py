"""Both sides matched image by image: the evidence that the rules are applied to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from truebox.detections import Detections, Result, box_area, box_iou, class_name
from truebox.gate.matching import PARTNER_IOU, SCORE_TOLERANCE, Pairs, Side, pair
from truebox.gate.verdict import Observed, Tally
from truebox.tensors import Array

_SIZES = ("small boxes", "medium boxes", "large boxes")
_SIZE_LIMITS = (32**2, 96**2)


@dataclass(frozen=True)
class Matched:
    """One image. `index` is its place in the observations."""

    index: int
    result: Result
    reference: Side
    candidate: Side
    pairs: Pairs

    def sides(self) -> Iterator[tuple[Side, Side, Array]]:
        """Each side, the other one, and whether each of its detections has a partner."""
        for side, other, rows in (
            (self.reference, self.candidate, self.pairs.reference),
            (self.candidate, self.reference, self.pairs.candidate),
        ):
            yield side, other, np.isin(np.arange(len(side.found)), rows)


@dataclass
class Comparison:
    """`cuts` are the scores from which the (reference's, candidate's) detections can be expected on the other side."""

    cuts: tuple[float, float]
    by_score: bool
    images: list[Matched] = field(default_factory=list)
    unsound: list[tuple[Result, str]] = field(default_factory=list)
    skipped: list[tuple[Result, str]] = field(default_factory=list)

    @property
    def counts(self) -> tuple[int, int]:
        """Confident detections of the (reference, candidate)."""
        return (
            sum(int(image.reference.confident.sum()) for image in self.images),
            sum(int(image.candidate.confident.sum()) for image in self.images),
        )

    def score_pairs(self) -> tuple[Array, Array]:
        """The partners' scores, as (reference's, candidate's)."""
        return (
            _joined([image.reference.found.scores[image.pairs.reference] for image in self.images]),
            _joined([image.candidate.found.scores[image.pairs.candidate] for image in self.images]),
        )

    def overlaps(self) -> Array:
        return _joined([image.pairs.iou for image in self.images])

    def mask_overlaps(self) -> Array:
        return _joined([image.pairs.mask_iou for image in self.images if image.pairs.mask_iou is not None])

    def tallies(self, names: tuple[str, ...]) -> dict[str, list[Tally]]:
        """Agreement for each "image", "class", box "size", and way through the pipeline ("via"), worst first."""
        count: Counter[tuple[str, str]] = Counter()
        agreed: Counter[tuple[str, str]] = Counter()
        for image in self.images:
            for side, _, partnered in image.sides():
                sizes = np.searchsorted(_SIZE_LIMITS, box_area(side.found.boxes), side="right")
                for row in np.flatnonzero(side.confident):
                    keys = [
                        ("image", image.result.label),
                        ("class", class_name(names, int(side.found.class_ids[row]))),
                        ("size", _SIZES[sizes[row]]),
                        *(("via", via) for via in image.result.via),
                    ]
                    count.update(keys)
                    agreed.update(keys if partnered[row] else ())
        tallies: dict[str, list[Tally]] = {"image": [], "class": [], "size": [], "via": []}
        for key in sorted(count, key=lambda key: (agreed[key] - count[key], key)):
            tallies[key[0]].append(Tally(key[1], count[key], agreed[key]))
        return tallies

    def wholly_wrong(self) -> list[Matched]:
        """Images with three strong detections on one side, and no trace of any of them on the other."""

        def lost(side: Side, other: Side, cut: float) -> bool:
            strong = side.found[(side.found.scores >= max(0.5, cut)) & (box_area(side.found.boxes) > 0)]
            same_class = strong.class_ids[:, None] == other.found.class_ids[None, :]
            return len(strong) >= 3 and not (same_class & (box_iou(strong.boxes, other.found.boxes) >= 0.5)).any()

        return [
            image
            for image in self.images
            if lost(image.reference, image.candidate, self.cuts[0])
            or lost(image.candidate, image.reference, self.cuts[1])
        ]

    def misses(self) -> Counter[str]:
        """Why each confident detection without a partner has none."""
        why: Counter[str] = Counter()
        for image in self.images:
            for (side, other, partnered), alone in zip(image.sides(), ("missing", "extra"), strict=True):
                rows = np.flatnonzero(side.confident & ~partnered)
                for row, iou in zip(rows, box_iou(side.found.boxes[rows], other.found.boxes), strict=True):
                    why[self._miss(side.found, int(row), other.found, iou) or alone] += 1
        return why

    def _miss(self, found: Detections, row: int, other: Detections, iou: Array) -> str | None:
        same_class = other.class_ids == found.class_ids[row]
        same_score = (np.abs(other.scores - found.scores[row]) <= SCORE_TOLERANCE) | (not self.by_score)
        same_box = iou >= PARTNER_IOU
        if (same_box & same_class & same_score).any():
            return "mask" if found.masks is not None and other.masks is not None else "duplicate"
        if (same_box & same_score).any():
            return "class"
        if (same_box & same_class).any():
            return "score"
        return "box" if (same_class & same_score & (iou >= 0.1)).any() else None


def compare(reference: Observed, candidate: Observed, conf: float) -> Comparison:
    by_score = reference.has_scores and candidate.has_scores
    cuts = (_expected_from(candidate, reference), _expected_from(reference, candidate))
    comparison = Comparison(cuts, by_score)
    for index, (ours, theirs) in enumerate(zip(reference.results, candidate.results, strict=True)):
        fault = theirs.error or _not_finite(theirs.detections)
        excuse = ours.error or _not_finite(ours.detections)
        if fault and (not excuse or theirs.width is not None):  # an image that neither can read is no one's fault
            comparison.unsound.append((theirs, fault))
        elif excuse or ours.width is None or ours.height is None:
            comparison.skipped.append((ours, excuse or "Its size is unknown."))
        else:
            a = Side.of(ours.detections, ours.width, ours.height, max(conf, cuts[0]))
            b = Side.of(theirs.detections, ours.width, ours.height, max(conf, cuts[1]))
            comparison.images.append(Matched(index, theirs, a, b, pair(a, b, by_score=by_score)))
    return comparison


def _expected_from(saved: Observed, other: Observed) -> float:
    """The score from which the other side's detections cannot have fallen under this side's cut.

    Results with no scores were cut too. The other side's scores for the boxes that they kept show where.
    """
    if saved.cut is not None:
        return saved.cut + SCORE_TOLERANCE
    if saved.has_scores or not other.has_scores:
        return 0.0
    kept = []
    for mine, theirs in zip(saved.results, other.results, strict=True):
        a, b = mine.detections, theirs.detections
        same = (a.class_ids[:, None] == b.class_ids[None, :]) & (box_iou(a.boxes, b.boxes) >= PARTNER_IOU)
        kept.append((same * b.scores).max(axis=1, initial=0)[same.any(axis=1)])
    scores = _joined(kept)
    return float(np.quantile(scores, 0.02)) + SCORE_TOLERANCE if len(scores) else 0.0


def _not_finite(found: Detections) -> str | None:
    finite = np.isfinite(found.boxes).all() and np.isfinite(found.scores).all()
    return None if finite else "A box or a score is NaN or infinite."


def _joined(arrays: list[Array]) -> Array:
    return np.concatenate([np.zeros(0, np.float32), *arrays])
