"""Edits to a model's detections: biases, losses and inventions, and harmless ways to save them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from truebox.detections import Detections, Result, joined
from truebox.pipeline.subject import LOW_CONF, RUN_CONF

Edit = Callable[[Detections, Result, np.random.Generator], Detections]


class Edited(NamedTuple):
    """`must` is "pass", "not pass", or empty where only its mAP decides. Results are saved from a score of `cut`."""

    name: str
    must: str
    edit: Edit
    cut: float = LOW_CONF

    def apply(self, results: Sequence[Result], seed: int = 0) -> list[Result]:
        rng = np.random.default_rng(seed)
        edited = [self.edit(result.detections, result, rng) for result in results]
        return [
            replace(result, detections=found[found.scores >= self.cut])
            for result, found in zip(results, edited, strict=True)
        ]


def edits(reference: Sequence[Result]) -> Iterator[Edited]:
    yield Edited("rows shuffled", "pass", lambda found, _, rng: found[rng.permutation(len(found))])
    yield Edited("boxes rounded to whole pixels", "pass", _boxes(np.rint))
    yield Edited("boxes truncated to whole pixels", "pass", _boxes(np.floor))
    yield Edited("corner and size truncated, as in cv::Rect", "", _boxes(_as_rect))
    yield Edited("scores to two decimals", "pass", lambda found, *_: replace(found, scores=found.scores.round(2)))
    for cut in (0.25, 0.4):
        yield Edited(f"cut at {cut}", "pass", lambda found, *_: found, cut)
    yield Edited("cut at 0.6, undeclared", "not pass", lambda found, *_: found[found.scores >= 0.6])
    yield Edited("each image's best box only", "not pass", lambda found, *_: found[:1])
    yield Edited("20 invented boxes an image, at 0.29", "not pass", _invented(20, 0.29))
    yield Edited("an invented box in 1 image of 10, at 0.8", "", _invented(0.1, 0.8))
    yield Edited("every box duplicated at 0.29", "not pass", _duplicated(1, 0.29))
    yield Edited("3% of the boxes duplicated", "", _duplicated(0.03))
    for share in (0.01, 0.02, 0.04, 0.095):
        yield Edited(f"{share:.1%} of the objects lost", "not pass" if share > 0.05 else "", _lost(share))
    for count in (2, 8, 28):
        yield Edited(f"the {count} rarest classes lost", "not pass" if count == 28 else "", _rarest(reference, count))
    yield Edited("3% of the objects in another class", "", _relabelled(0.03))
    yield Edited("3% of the scores halved", "", _rescored(0.03, 0.5))
    yield Edited("4% of the boxes moved by a third, and scores jittered", "", _moved_under_noise(0.04))
    yield Edited("every box copied below the frame", "not pass", _copied_outside)
    for factor in (0.9, 0.98):
        yield Edited(f"scores times {factor}", "", _rescored(1, factor))
    for factor in (0.97, 0.99, 1.01, 1.02, 1.05):
        yield Edited(f"boxes scaled by {factor}", "", _scaled(1, factor))
    for share, factor in ((0.3, 1.1), (0.1, 1.1), (0.04, 1.3)):
        yield Edited(f"{share:.0%} of the boxes scaled by {factor}", "", _scaled(share, factor))
    for pixels in (0.5, 1, 2):
        yield Edited(f"boxes shifted by {pixels} px", "", _boxes(lambda boxes, pixels=pixels: boxes + pixels))
    for pixels in (0.5, 1, 2):
        yield Edited(f"corners jittered by {pixels} px", "", _jittered(pixels))
    yield padding_left(reference, 0.05)


def _boxes(change: Callable[[np.ndarray], np.ndarray]) -> Edit:
    return lambda found, *_: replace(found, boxes=change(found.boxes))


def _as_rect(boxes: np.ndarray) -> np.ndarray:
    corners, sizes = np.floor(boxes[:, :2]), np.floor(boxes[:, 2:] - boxes[:, :2])
    return np.hstack([corners, corners + sizes])


def _joined(found: Detections, more: Detections) -> Detections:
    return replace(joined([found, more]), names=found.names)


def _invented(per_image: float, score: float) -> Edit:
    def edit(found: Detections, result: Result, rng: np.random.Generator) -> Detections:
        count = rng.poisson(per_image)
        corners = np.sort(rng.random((count, 2, 2)), axis=1) * (result.width, result.height)
        classes = rng.integers(0, len(found.names), count)
        return _joined(found, Detections(corners.reshape(-1, 4), np.full(count, score), classes))

    return edit


def _duplicated(share: float, score: float | None = None) -> Edit:
    def edit(found: Detections, _: Result, rng: np.random.Generator) -> Detections:
        copies = found[(found.scores >= RUN_CONF) & (rng.random(len(found)) < share)]
        return _joined(found, copies if score is None else replace(copies, scores=np.full(len(copies), score)))

    return edit


def _lost(share: float) -> Edit:
    return lambda found, _, rng: found[rng.random(len(found)) >= share]


def _rarest(reference: Sequence[Result], count: int) -> Edit:
    every = [result.detections for result in reference]
    counts = Counter(class_id for found in every for class_id in found.class_ids[found.scores >= RUN_CONF].tolist())
    lost = [class_id for class_id, _ in counts.most_common()[-count:]]
    return lambda found, *_: found[~np.isin(found.class_ids, lost)]


def _relabelled(share: float) -> Edit:
    def edit(found: Detections, _: Result, rng: np.random.Generator) -> Detections:
        return replace(found, class_ids=(found.class_ids + (rng.random(len(found)) < share)) % len(found.names))

    return edit


def _rescored(share: float, factor: float) -> Edit:
    def edit(found: Detections, _: Result, rng: np.random.Generator) -> Detections:
        return replace(found, scores=found.scores * np.where(rng.random(len(found)) < share, factor, 1))

    return edit


def _scaled(share: float, factor: float) -> Edit:
    def edit(found: Detections, _: Result, rng: np.random.Generator) -> Detections:
        centres = np.tile((found.boxes[:, :2] + found.boxes[:, 2:]) / 2, 2)
        factors = np.where(rng.random((len(found), 1)) < share, factor, 1)
        return replace(found, boxes=centres + (found.boxes - centres) * factors)

    return edit


def _moved_under_noise(share: float) -> Edit:
    def edit(found: Detections, _: Result, rng: np.random.Generator) -> Detections:
        moves = (rng.random(len(found)) < share) * (found.boxes[:, 2] - found.boxes[:, 0]) / 3
        scores = found.scores + rng.normal(0, 0.01, len(found))
        return replace(found, boxes=found.boxes + moves[:, None] * [1, 0, 1, 0], scores=scores)

    return edit


def _copied_outside(found: Detections, result: Result, _: np.random.Generator) -> Detections:
    copies = found[found.scores >= RUN_CONF]
    return _joined(found, replace(copies, boxes=copies.boxes + np.array([0, result.height] * 2)))


def _jittered(pixels: float) -> Edit:
    return lambda found, _, rng: replace(found, boxes=found.boxes + rng.normal(0, pixels, found.boxes.shape))


def padding_left(reference: Sequence[Result], share: float) -> Edited:
    """The first few portrait images keep the letterbox's padding on their left."""
    portrait = [result.source for result in reference if (result.height or 0) > (result.width or 0)]
    wrong = set(portrait[: round(share * len(reference))])

    def edit(found: Detections, result: Result, _: np.random.Generator) -> Detections:
        padding = ((result.height or 0) - (result.width or 0)) / 2 if result.source in wrong else 0
        return replace(found, boxes=found.boxes + np.array([padding, 0, padding, 0]))

    return Edited(f"padding not undone on {share:.0%} of the images", "not pass", edit)
