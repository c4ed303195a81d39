"""Non-maximum suppression on the host."""

from __future__ import annotations

import cv2
import numpy as np

from truebox.detections import Detections
from truebox.recipe import Nms
from truebox.tensors import Array

MAX_CANDIDATES = 4096
"""Suppression takes quadratic time, and a broken model can score every row highly. Only the best ones compete."""


def suppress(found: Detections, nms: Nms) -> Detections:
    """The detections that no better one overlaps, by falling score."""
    order = np.argsort(-found.scores, kind="stable")
    return found[survivors(found.boxes, found.class_ids, order, nms)]


def survivors(boxes: Array, class_ids: Array, order: Array, nms: Nms) -> Array:
    """The part of `order`, which lists rows from best to worst, that suppression keeps."""
    order = order[: max(MAX_CANDIDATES, nms.max_detections)]
    if len(order) < 2:
        return order
    rects = boxes[order].astype(np.float64)
    span = 2 * np.abs(rects).max() + 1
    # OpenCV takes any two empty boxes to be the same box.
    rects[:, 2:] = np.maximum(rects[:, 2:] - rects[:, :2], 1e-3)
    if nms.per_class:
        rects[:, 0] += class_ids[order] * span
    # Ranks stand in for scores: ties keep their order, and a score of zero is not dropped.
    kept = cv2.dnn.NMSBoxes(rects.tolist(), range(len(order), 0, -1), 0.0, nms.iou)
    return order[np.asarray(kept, np.intp).ravel()[: nms.max_detections]]
