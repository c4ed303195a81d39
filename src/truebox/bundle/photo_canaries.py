"""The canaries of bundles from version 0.1.0: photos, and the detections in them."""

from __future__ import annotations

import numpy as np

from truebox.bundle.manifest import Bundle
from truebox.detections import Detections, box_iou
from truebox.media.sources import Item
from truebox.pipeline.pipeline import Pipeline
from truebox.pipeline.subject import Settings

_STORED_CONF, _CONFIDENT = 0.1, 0.3
_PARTNER_IOU, _PARTNER_SCORE = 0.75, 0.1
_LEAST_AGREEMENT, _LEAST_FIT, _MOST_DRIFT = 0.9, 0.95, 0.02


def photo_disagreement(bundle: Bundle, pipeline: Pipeline) -> str | None:
    """A sentence on how this machine's detections differ from the stored ones, if they do."""
    count, overlaps, drifts = 0, [], []
    for canary in bundle.manifest.canaries:
        result = pipeline.one(Item(canary.file, "", bundle.folder / canary.file), Settings(conf=_STORED_CONF))
        if result.error:
            return result.error
        rows = np.array(canary.detections, np.float32).reshape(-1, 6)
        then, now = Detections(rows[:, :4], rows[:, 4], rows[:, 5].astype(np.int64)), result.detections
        for side, other, sign in ((then, now, 1), (now, then, -1)):
            side = side[side.scores >= _CONFIDENT]
            count += len(side)
            drift = other.scores[None] - side.scores[:, None]
            alike = (side.class_ids[:, None] == other.class_ids[None]) & (np.abs(drift) <= _PARTNER_SCORE)
            iou = box_iou(side.boxes, other.boxes) * alike
            for row in np.flatnonzero(iou.max(axis=1, initial=0) >= _PARTNER_IOU):
                overlaps.append(iou[row].max())
                drifts.append(sign * drift[row, iou[row].argmax()])
    if len(overlaps) < _LEAST_AGREEMENT * count:
        return f"only {len(overlaps)} of {count} confident detections have a partner."
    if overlaps and (np.median(overlaps) < _LEAST_FIT or abs(np.median(drifts)) > _MOST_DRIFT):
        return f"boxes overlap by {np.median(overlaps):.3f}, and scores moved by {np.median(drifts):+.3f}."
    return None
