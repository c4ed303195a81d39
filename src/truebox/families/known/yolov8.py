"""YOLOv8, YOLO11 and YOLO26 with its ordinary head, and their segmenters: a column for each cell, no objectness."""

from __future__ import annotations

from truebox.families.clues import Clues, Output, are_pixels
from truebox.families.known.common import YOLO, mask_width, mixed_masks, prototypes_of, recipes, require_scores
from truebox.families.metadata import stored_names
from truebox.recipe import Dense, Nms, Recipe


def propose(clues: Clues) -> list[Recipe]:
    prototypes = prototypes_of(clues)
    others = [output for output in clues.outputs if output is not prototypes]
    if len(others) != 1 or others[0].rank != 3 or clues.base.side_inputs:
        return []
    (rows,) = others
    first = clues.strides_for(rows.shape[2]) is not None
    if not (first or (clues.strides_for(rows.shape[1]) and (prototypes or _transposed(clues, rows)))):
        return []
    values = rows.values.transpose(0, 2, 1) if first else rows.values
    classes = values.shape[2] - 4 - mask_width(prototypes)
    if classes < 1 or (values[..., :4].any() and not are_pixels(values[..., :4])):
        return []
    require_scores(values[..., 4 : 4 + classes])
    decoding = Dense(classes=classes, boxes=rows.at(0, first), class_scores=rows.at(4, first))
    return recipes(clues, "yolov8", YOLO, decoding, Nms(), mixed_masks(prototypes, rows.at(4 + classes, first)))


def _transposed(clues: Clues, rows: Output) -> bool:
    """Turned to a row for each cell, it has the shape of a decoded YOLOX with one class fewer."""
    if not are_pixels(rows.values[..., :4]):
        return False
    if clues.asked:
        return True
    if names := stored_names(clues.signature.metadata):
        return len(names) == rows.shape[2] - 4
    constant_objectness = bool((rows.values[..., 4:5] == 1).all())
    return clues.has("Softmax") and not clues.has("Exp") and not constant_objectness
