"""The score under which a side kept nothing, so that the other side's weaker detections are not expected there."""

from __future__ import annotations

import numpy as np

from truebox.gate.matching import PARTNER_IOU, overlaps
from truebox.gate.verdict import Predictions

HIGHEST_INFERRED_CUT = 0.4
"""Pipelines commonly save from a score of up to this. Results that start higher may as well have lost the rest."""
_HIGHEST_SHARED_CUT = 0.5  # Both sides may end at one score, as when a graph holds its own threshold.
_ABOUT = 0.01  # The lowest score that was kept is a little above the cut.


def apparent_cut(side: Predictions, other: Predictions) -> float:
    """The cut that the user gave, or else where the side's scores end.

    For results with no scores, that is read from the other side's scores for the boxes that they kept.
    """
    if side.cut is not None:
        return side.cut
    if side.has_scores:
        scores = np.concatenate([np.zeros(0), *(result.detections.scores for result in side.results)])
        scores = scores[np.isfinite(scores)]
        return float(scores.min()) if len(scores) else 0.0
    kept = _scores_of_kept(side, other) if other.has_scores else []
    return float(np.quantile(kept, 0.02)) if kept else 0.0


def accepted_cut(side: Predictions, other: Predictions, conf: float) -> float:
    """The apparent cut, as far as it is believed.

    Unless the user gave it, it may not excuse what the other side would print, or for saved results more than its weak
    detections.
    """
    cut = apparent_cut(side, other)
    declared = side.cut is not None and not side.cut_inferred
    if declared or cut <= max(conf, min(apparent_cut(other, side), _HIGHEST_SHARED_CUT)) + _ABOUT:
        return cut
    return min(cut, HIGHEST_INFERRED_CUT) if is_inferred(side) else 0.0


def is_inferred(side: Predictions) -> bool:
    """Whether these are saved results whose cut the user did not give."""
    return side.cut_inferred or (side.cut is None and not side.has_scores)


def _scores_of_kept(side: Predictions, other: Predictions) -> list[float]:
    kept = []
    for mine, theirs in zip(side.results, other.results, strict=True):
        ours, scored = (r.detections[np.isfinite(r.detections.boxes).all(axis=1)] for r in (mine, theirs))
        scored = scored[np.isfinite(scored.scores)]
        same = overlaps(ours, np.arange(len(ours)), scored, PARTNER_IOU)
        best = np.zeros(len(ours))
        np.maximum.at(best, same.rows, scored.scores[same.others])
        kept += best[best > 0].tolist()
    return kept
