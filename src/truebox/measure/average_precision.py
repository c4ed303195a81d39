"""COCO's mean average precision."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np

from truebox.detections import Result
from truebox.errors import BadInput
from truebox.formats import rle
from truebox.formats.annotations import Annotations

Kind = Literal["box", "mask"]


def average_precision(annotations: Annotations, results: Sequence[Result | None], kind: Kind) -> tuple[float, float]:
    """mAP over IoU 0.5 to 0.95, and mAP at 0.5, on a scale of 0 to 100.

    `results` is aligned with the images that the annotations were read for. The objects of an image with no
    result count as missed.
    """
    from faster_coco_eval import COCO, COCOeval_faster

    if kind == "mask" and not annotations.has_masks:
        raise BadInput("The annotations do not have a mask for every object.", "Score boxes, or annotate masks.")
    found = list(_detections(annotations, results, kind))
    if not found:
        return 0.0, 0.0
    truth = COCO(copy.deepcopy(annotations.coco))  # The evaluator rewrites what it is given.
    evaluation = COCOeval_faster(
        truth, truth.loadRes(found), "bbox" if kind == "box" else "segm", print_function=lambda *_, **__: None
    )
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return 100 * float(evaluation.stats[0]), 100 * float(evaluation.stats[1])


def _detections(annotations: Annotations, results: Sequence[Result | None], kind: Kind) -> Iterator[dict[str, Any]]:
    """Those that can be scored: finite, and of a class that the annotations know."""
    for image_id, result in zip(annotations.image_ids, results, strict=True):
        if image_id is None or result is None:
            continue
        found = result.detections
        found = found[np.isfinite(found.scores) & np.isfinite(found.boxes).all(axis=1)]
        rows = zip(found.boxes.tolist(), found.scores.tolist(), found.class_ids.tolist(), strict=True)
        for index, ((x1, y1, x2, y2), score, class_id) in enumerate(rows):
            if class_id not in annotations.category_ids:
                continue
            entry = {"image_id": image_id, "category_id": annotations.category_ids[class_id], "score": score}
            if kind == "box":
                yield entry | {"bbox": [x1, y1, max(x2 - x1, 0.0), max(y2 - y1, 0.0)]}
            elif found.masks is not None:
                yield entry | {"segmentation": rle.encode(found.masks, index)}
