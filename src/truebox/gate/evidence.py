"""How much a set of images can show. An object that stays put in images that look alike counts once."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from truebox.detections import Detections, Result, box_area, joined
from truebox.gate.matching import overlaps
from truebox.gate.misses import STRONG
from truebox.gate.verdict import Predictions, Rules
from truebox.gate.wording import counted, listed
from truebox.tensors import Array

ENOUGH_DETECTIONS = 50
ENOUGH_IMAGES = 5
_MOST_UNUSABLE, _MOST_FAILED = 0.1, 0.5  # of the images

# The IoU from which two boxes are one object: in one scene, and in one view, where only noise or a shake moves it.
_STAYED_PUT, _SHAKEN = 0.9, 0.3


@dataclass(frozen=True)
class Evidence:
    """For each image, its number of confident detections, and the `weights` with which they count.

    An image that repeats no other has a weight of 1, and each of n copies has 1/n.
    """

    counts: Array
    weights: Array
    conf: float

    @classmethod
    def of(cls, reference: Predictions, conf: float) -> Evidence:
        confident = [_confident(result, conf) for result in reference.results]
        scenes, views = defaultdict(list), defaultdict(list)
        for row, result in enumerate(reference.results):
            if (look := reference.looks.get((result.source, result.frame))) and len(confident[row]):
                scenes[look.scene].append(row)
                views[look.view].append(row)
        weights = np.ones(len(confident))
        for rows in scenes.values():
            weights[rows] = _weights([confident[row] for row in rows], _STAYED_PUT)
        for rows in views.values():
            weights[rows] = np.minimum(weights[rows], _weights([_steady(confident[row]) for row in rows], _SHAKEN))
        return cls(np.array([len(found) for found in confident]), weights, conf)

    @property
    def detections(self) -> int:
        return round(float(self.counts @ self.weights))

    @property
    def images(self) -> int:
        """How many distinct images show something."""
        return round(float(self.weights[self.counts > 0].sum()))

    def shortage(self) -> str | None:
        """What is lacking for a verdict, or None if there is enough."""
        if self.detections >= ENOUGH_DETECTIONS and self.images >= ENOUGH_IMAGES:
            return None
        total = int(self.counts.sum())
        have = f"{counted(len(self.counts), 'image')} gave {counted(total, 'confident detection')}"
        have += f" (score {self.conf:g} or more)"
        needs = f"a verdict needs {ENOUGH_DETECTIONS}, in {ENOUGH_IMAGES} or more different images"
        if self.detections < total:
            distinct = f"{self.detections} in {counted(self.images, 'image')}"
            return f"{have}, but with repeats counted once they are {distinct}, and {needs}. Add images that differ."
        if not total:
            return f"{have}, and {needs}. Add about {ENOUGH_DETECTIONS} more images that show what the model detects."
        growth = max(ENOUGH_DETECTIONS / total, ENOUGH_IMAGES / self.images)
        more = math.ceil(round((growth - 1) * len(self.counts), 6))
        return f"{have}, and {needs}. Add about {counted(more, 'more image')} like these."


def shortage(reference: Predictions, rules: Rules) -> str | None:
    """Why no candidate could pass against this reference, or None if one could."""
    return left_out(reference) or Evidence.of(reference, rules.conf).shortage()


def left_out(reference: Predictions) -> str | None:
    """Says so if the reference has no result for too many of the images.

    A model that fails on some images is the very one that needs repairing, so it is allowed to fail on more.
    """
    failed = [result for result in reference.results if result.error and result.error_kind != "not-saved"]
    unusable = [result for result in failed if result.error_kind in (None, "unreadable")]
    total = len(reference.results)
    if len(unusable) <= max(1, _MOST_UNUSABLE * total) and len(failed) <= _MOST_FAILED * total:
        return None
    where = listed(result.label for result in failed)
    return (
        f"The reference has no result for {len(failed)} of the {total} images ({where}). Mend that, or leave them "
        f"out. The first: {failed[0].error}"
    )


def _confident(result: Result, conf: float) -> Detections:
    """The confident detections, in thousandths of the image, so that a resized copy has the same."""
    found = result.detections
    found = found[(found.scores >= conf) & np.isfinite(found.boxes).all(axis=1) & (box_area(found.boxes) > 0)]
    return replace(found, boxes=found.boxes * 1000 / np.array([result.width or 1, result.height or 1] * 2))


def _steady(found: Detections) -> Detections:
    """The strong detections, or else the best. Weak ones come and go with a camera's noise."""
    return found[found.scores >= min(STRONG, found.scores.max())]


def _weights(images: list[Detections], same_iou: float) -> list[float]:
    """Shares each object's weight of 1 among the images that show it, and gives each image's mean share."""
    objects = Detections.empty()
    shown = []
    for found in images:
        ids = np.full(len(found), -1)
        seen = overlaps(found, np.arange(len(found)), objects, same_iou)
        closest_last = np.argsort(seen.iou)
        ids[seen.rows[closest_last]] = seen.others[closest_last]
        new = ids < 0
        ids[new] = len(objects) + np.arange(new.sum())
        objects = joined([objects, found[new]])
        shown.append(ids)
    sightings = np.bincount(np.concatenate(shown))
    return [float(np.mean(1 / sightings[ids])) for ids in shown]
