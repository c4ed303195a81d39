"""Exports for DeepStream's parsers: each row's box, best score and class, before NMS."""

from __future__ import annotations

from truebox.families.clues import Clues, are_corners, are_pixels, are_probabilities, are_whole
from truebox.families.known.common import classes_inside, recipes, wrapped_model_feedings
from truebox.recipe import Listed, Nms, Recipe


def propose(clues: Clues) -> list[Recipe]:
    decoding = None if clues.base.side_inputs else _one_output(clues) or _three_outputs(clues)
    if decoding is None:
        return []
    decoding = decoding.but(classes=classes_inside(clues))
    nms = None if clues.has("GridSample", "NonMaxSuppression") else Nms()
    return recipes(clues, "deepstream", wrapped_model_feedings(clues), decoding, nms)


def _one_output(clues: Clues) -> Listed | None:
    """A one-class YOLO has this shape too, and its class score may round to a whole 1, so the boxes decide."""
    match clues.outputs:
        case [rows] if rows.rank == 3 and rows.shape[2] == 6:
            boxes = rows.values[..., :4]
            corners = are_corners(boxes) and (are_pixels(boxes) or clues.has("ArgMax"))
            if clues.asked or (corners and are_whole(rows.values[..., 5])):
                return Listed(boxes=rows.at(), scores=rows.at(4), class_ids=rows.at(5))
    return None


def _three_outputs(clues: Clues) -> Listed | None:
    """The older form: `boxes` [batch, rows, 4], `scores` and `classes` [batch, rows, 1]."""
    if len(clues.outputs) != 3:
        return None
    boxes, scores, classes = sorted(
        clues.outputs, key=lambda o: (o.shape[2:] != (4,), o.integer, are_whole(o.values), "score" not in o.name)
    )
    if boxes.shape[2:] != (4,) or not are_probabilities(scores.values) or not are_whole(classes.values):
        return None
    if any(output.shape not in (boxes.shape[:2], (*boxes.shape[:2], 1)) for output in (scores, classes)):
        return None
    return Listed(
        boxes=boxes.at(),
        scores=scores.at(),
        class_ids=classes.at(),
        box_format="xyxy" if are_corners(boxes.values) else "cxcywh",
    )
