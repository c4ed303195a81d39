"""What became of the confident detections that have no partner."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from truebox.detections import Detections
from truebox.gate.matching import PARTNER_IOU, SCORE_TOLERANCE, Side, overlaps
from truebox.tensors import Array

STRONG = 0.5
_TRACE_IOU = 0.3  # Under the usual NMS thresholds, since the box that suppressed this one is a trace of it.
_TRACE_SCORE = 0.6  # as a share of the score that is looked for
_NUDGED_IOU = 0.6  # A weak box often moves this far when another survives NMS.
_SAME_SCORE = 0.002


class Miss(IntEnum):
    """Why a detection has no partner. Where several fit, the later one is the closer explanation."""

    ABSENT = 0
    BOX = 1
    SCORE = 2
    CLASS = 3
    DUPLICATE = 4
    MASK = 5


class Harm(IntEnum):
    """How readily rounding, which changes scores a little and which box survives NMS, could explain a miss."""

    WOBBLED = 0
    """Readily."""
    ALTERED = 1
    """Now and then: the object faded, moved, was doubled, or was weak or outside the frame."""
    LOST = 2
    """Hardly ever."""


@dataclass(frozen=True)
class Misses:
    """One side's detections without a partner, in one image."""

    rows: Array
    kinds: Array
    harms: Array
    moved: Array
    """The IoUs of the boxes that kept their class and their very score, and yet moved."""


def explain(side: Side, partnered: Array, other: Detections, taken: Array, *, by_score: bool) -> Misses:
    """Looks for what is left of a side's misses on the other. `partnered` and `taken` mark each side's partners."""
    found, rows = side.found, np.flatnonzero(side.confident & ~partnered)
    near = overlaps(found, rows, other, _TRACE_IOU)
    drop = found.scores[near.rows] - other.scores[near.others] if by_score else np.zeros(len(near.rows))
    same_score, same_box, free = np.abs(drop) <= SCORE_TOLERANCE, near.iou >= PARTNER_IOU, ~taken[near.others]

    any_class = overlaps(found, rows, other, PARTNER_IOU, by_class=False)
    relabelled = found.class_ids[any_class.rows] != other.class_ids[any_class.others]
    if by_score:
        relabelled &= np.abs(found.scores[any_class.rows] - other.scores[any_class.others]) <= SCORE_TOLERANCE

    kinds = np.full(len(found), Miss.ABSENT)
    kinds[near.rows[same_score]] = Miss.BOX
    kinds[near.rows[same_box & free]] = Miss.SCORE
    kinds[any_class.rows[relabelled]] = Miss.CLASS
    kinds[near.rows[same_box & ~free]] = Miss.DUPLICATE
    kinds[near.rows[same_box & same_score & free]] = Miss.MASK

    strong = found.scores >= STRONG
    still_seen = drop <= (1 - _TRACE_SCORE) * found.scores[near.rows]
    harms = np.full(len(found), Harm.LOST)
    harms[np.isin(kinds, (Miss.SCORE, Miss.DUPLICATE)) | ((kinds == Miss.CLASS) & ~strong)] = Harm.ALTERED
    harms[~side.visible] = Harm.ALTERED
    harms[near.rows[still_seen & ~same_box]] = Harm.WOBBLED
    nudged = np.zeros(len(found), bool)
    nudged[near.rows[same_score & free & (near.iou >= _NUDGED_IOU)]] = True
    harms[near.rows[same_score & ~same_box & free & (strong | ~nudged)[near.rows]]] = Harm.ALTERED
    # A model with no NMS has several boxes for one object, whose scores trade off against each other.
    harms[near.rows[same_box & free & (still_seen | (kinds[near.rows] == Miss.DUPLICATE))]] = Harm.WOBBLED

    moved = np.zeros(len(found))
    if by_score:
        unchanged = free & ~same_box & (np.abs(drop) <= _SAME_SCORE)
        np.maximum.at(moved, near.rows[unchanged], near.iou[unchanged])
    return Misses(rows, kinds[rows], harms[rows], moved[moved > 0])
