"""Finds each confident detection's partner on the other side, in time and memory that grow with the boxes' number."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.spatial import KDTree

from truebox.detections import Detections, box_area
from truebox.tensors import Array

PARTNER_IOU = 0.75
PARTNER_MASK_IOU = 0.75
SCORE_TOLERANCE = 0.1

_NEIGHBOURS = 32
_COST_STEPS = 10**6  # The solver is given whole numbers, on which its arithmetic is exact.
_UNPAIRED_COST = 100 * _COST_STEPS


@dataclass(frozen=True)
class Side:
    """One image's detections, clipped to the frame, and which of them must find a partner."""

    found: Detections
    confident: Array
    visible: Array
    """Which boxes have something left in the frame."""

    @classmethod
    def of(cls, found: Detections, width: int, height: int, conf: float) -> Side:
        """Clips the boxes, since clipping on one side only is harmless. One that is outside the frame stays there."""
        boxes = np.clip(found.boxes, 0, np.array([width, height] * 2, np.float32))
        visible = box_area(boxes) > 0
        return cls(replace(found, boxes=np.where(visible[:, None], boxes, found.boxes)), found.scores >= conf, visible)


class Overlaps(NamedTuple):
    """Pairs of overlapping boxes, as a row number in each of two sets of detections."""

    rows: Array
    others: Array
    iou: Array


@dataclass(frozen=True)
class Pairs:
    """Partners, as row numbers on each side. `mask_iou` is None unless both sides have masks."""

    reference: Array
    candidate: Array
    iou: Array
    mask_iou: Array | None


def overlaps(found: Detections, rows: Array, other: Detections, least: float, *, by_class: bool = True) -> Overlaps:
    """The boxes of `other` that overlap these rows of `found` by an IoU of `least` or more.

    Only each row's nearest neighbours are looked at, so a crowded image costs no more for each box than a sparse one.
    """
    if not len(rows) or not len(other):
        return Overlaps(np.zeros(0, np.intp), np.zeros(0, np.intp), np.zeros(0))
    count = min(_NEIGHBOURS, len(other))
    _, nearest = KDTree(_points(other, by_class)).query(_points(found, by_class)[rows], count)
    ours, theirs = np.repeat(rows, count), np.ravel(nearest)
    iou = _iou(found.boxes[ours], other.boxes[theirs])
    kept = iou >= least
    if by_class:
        kept &= found.class_ids[ours] == other.class_ids[theirs]
    return Overlaps(ours[kept], theirs[kept], iou[kept])


def pair(reference: Side, candidate: Side, *, by_score: bool = True) -> Pairs:
    """Pairs one to one, so that as many confident detections as possible have a partner, and then by likeness."""
    ours, theirs = reference.found, candidate.found
    forth = overlaps(ours, np.flatnonzero(reference.confident), theirs, PARTNER_IOU)
    back = overlaps(theirs, np.flatnonzero(candidate.confident), ours, PARTNER_IOU)
    both_ways = np.concatenate([forth.rows * len(theirs) + forth.others, back.others * len(theirs) + back.rows])
    rows, columns = np.divmod(np.unique(both_ways), max(1, len(theirs)))

    change = np.abs(ours.scores[rows] - theirs.scores[columns]) if by_score else np.zeros(len(rows))
    allowed = change <= SCORE_TOLERANCE + 1e-6
    mask_iou = None
    if ours.masks is not None and theirs.masks is not None:
        mask_iou = np.zeros(len(rows))
        for edge in np.flatnonzero(allowed):
            mask_iou[edge] = ours.masks.crops[rows[edge]].iou(theirs.masks.crops[columns[edge]])
        allowed &= mask_iou >= PARTNER_MASK_IOU

    iou = _iou(ours.boxes[rows], theirs.boxes[columns])
    wanted = reference.confident[rows].astype(np.int64) + candidate.confident[columns]
    worth = wanted * _UNPAIRED_COST - np.rint((1 - iou + change) * _COST_STEPS)
    edges = np.flatnonzero(allowed)
    edges = edges[_best_edges(rows[edges], columns[edges], worth[edges])]
    return Pairs(rows[edges], columns[edges], iou[edges], None if mask_iou is None else mask_iou[edges])


def _best_edges(rows: Array, columns: Array, worth: Array) -> Array:
    """Which edges form the one-to-one matching of the greatest total worth."""
    rows, columns = np.unique(rows, return_inverse=True)[1], np.unique(columns, return_inverse=True)[1]
    height, width = rows.max(initial=-1) + 1, columns.max(initial=-1) + 1
    if height == width == len(rows):  # no two edges compete
        return np.ones(len(rows), bool)
    # The solver matches every row, so each gets a spare column that is worth nothing.
    spare = np.arange(height)
    costs = 3 * _UNPAIRED_COST - np.concatenate([worth, np.zeros(height)])
    places = np.concatenate([rows, spare]).astype(np.int32), np.concatenate([columns, width + spare]).astype(np.int32)
    _, chosen = min_weight_full_bipartite_matching(csr_array((costs, places)))
    return chosen[rows] == columns


def _points(found: Detections, by_class: bool) -> Array:
    """Each detection as a point, near those that could be its partner.

    Copies of one box are told apart by a serial number, or they would all have the same few neighbours.
    """
    points = np.column_stack([found.boxes, np.clip(found.scores, 0, 1), found.class_ids * (1e7 if by_class else 0.0)])
    order = np.lexsort(points.T)
    is_first = np.concatenate([[True], (np.diff(points[order], axis=0) != 0).any(axis=1)])
    position = np.arange(len(points))
    serial = np.empty(len(points))
    serial[order] = position - np.maximum.accumulate(position * is_first)
    return np.column_stack([points, serial])


def _iou(a: Array, b: Array) -> Array:
    """The IoU of each box in `a` with the box in the same row of `b`. It is 1 for a box saved in whole pixels."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    sides = np.maximum(np.minimum(a[:, 2:], b[:, 2:]) - np.maximum(a[:, :2], b[:, :2]), 0)
    shared = sides[:, 0] * sides[:, 1]
    union = box_area(a) + box_area(b) - shared
    same = _is_rounded(a, b) | _is_rounded(b, a) | (a == b).all(axis=1)
    return np.where(same, 1.0, shared / np.maximum(union, 1e-30))


def _is_rounded(whole: Array, boxes: Array) -> Array:
    """Whether each row of `whole` is that of `boxes`, rounded or truncated."""
    return ((whole == np.rint(boxes)) | (whole == np.floor(boxes))).all(axis=1)
