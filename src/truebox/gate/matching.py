"""Finds each confident detection's partner on the other side."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from truebox.detections import Detections, box_iou
from truebox.tensors import Array

PARTNER_IOU = 0.75
PARTNER_MASK_IOU = 0.75
SCORE_TOLERANCE = 0.1


@dataclass(frozen=True)
class Side:
    """One image's detections, clipped to the frame, and which of them must find a partner."""

    found: Detections
    confident: Array

    @classmethod
    def of(cls, found: Detections, width: int, height: int, conf: float) -> Side:
        """Clipping on one side only is harmless, and a box with nothing left in the frame shows nothing."""
        boxes = np.clip(found.boxes, 0, np.array([width, height] * 2, np.float32))
        visible = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
        malformed = (found.boxes[:, 2:] < found.boxes[:, :2]).any(axis=1)
        clipped = Detections(boxes, found.scores, found.class_ids, found.masks, found.names)
        return cls(clipped, (found.scores >= conf) & (visible | malformed))


@dataclass(frozen=True)
class Pairs:
    """Partners, as row numbers on each side. `mask_iou` is None unless both sides have masks."""

    reference: Array
    candidate: Array
    iou: Array
    mask_iou: Array | None


def pair(reference: Side, candidate: Side, *, by_score: bool = True) -> Pairs:
    """One to one, so that as many confident detections as possible have a partner, and then by overlap."""
    a, b = reference.found, candidate.found
    wanted = reference.confident[:, None].astype(np.float64) + candidate.confident[None, :]
    possible = (wanted > 0) & (a.class_ids[:, None] == b.class_ids[None, :])
    change = np.abs(a.scores[:, None] - b.scores[None, :]) * by_score
    possible &= change <= SCORE_TOLERANCE + 1e-6
    rows, columns = np.flatnonzero(possible.any(axis=1)), np.flatnonzero(possible.any(axis=0))
    block = np.ix_(rows, columns)
    iou = box_iou(a.boxes[rows], b.boxes[columns])
    allowed = possible[block] & (iou >= PARTNER_IOU)
    mask_iou = None
    if a.masks is not None and b.masks is not None:
        mask_iou = np.zeros_like(iou)
        for i, j in zip(*np.nonzero(allowed), strict=True):
            mask_iou[i, j] = a.masks.crops[rows[i]].iou(b.masks.crops[columns[j]])
        allowed &= mask_iou >= PARTNER_MASK_IOU
    worth = np.where(allowed, wanted[block] * 1000.0 + iou - change[block], 0)
    left, right = linear_sum_assignment(worth, maximize=True)
    left, right = left[allowed[left, right]], right[allowed[left, right]]
    return Pairs(rows[left], columns[right], iou[left, right], None if mask_iou is None else mask_iou[left, right])
