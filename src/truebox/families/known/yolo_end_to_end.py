"""YOLOs that choose their detections in the graph: YOLOv10, YOLO26, `nms=True` exports and YOLOv7's `--end2end`."""

from __future__ import annotations

from truebox.families.clues import Clues, are_corners, are_probabilities, are_whole
from truebox.families.known.common import YOLO, classes_inside, mask_width, mixed_masks, prototypes_of, recipes
from truebox.families.unknown import not_a_detector
from truebox.recipe import Listed, Recipe

_MOST_KEPT = 1000


def propose(clues: Clues) -> list[Recipe]:
    prototypes = prototypes_of(clues)
    others = [output for output in clues.outputs if output is not prototypes]
    if len(others) != 1 or clues.base.side_inputs or clues.has("GridSample"):
        return []
    (rows,) = others
    values = rows.values
    if rows.rank == 2 and rows.shape[1] == 7 and prototypes is None:
        if not (clues.has("NonMaxSuppression") or (are_whole(values[:, [0, 5]]) and are_corners(values[:, 1:5]))):
            return []
        decoding = Listed(boxes=rows.at(1), class_ids=rows.at(5), scores=rows.at(6), image_index=rows.at(0))
        return recipes(clues, "yolo-end-to-end", YOLO, decoding.but(classes=classes_inside(clues)))
    if rows.rank != 3 or rows.shape[2] < 6 + mask_width(prototypes):
        return []
    every_cell = any(clues.strides_for(length, anchors) for length in rows.shape[1:] for anchors in (1, 3))
    if (every_cell or rows.shape[1] > _MOST_KEPT) and not (clues.asked or clues.has("TopK", "NonMaxSuppression")):
        return []
    if not (are_probabilities(values[..., 4]) and are_whole(values[..., 5])):
        return []
    if rows.shape[2] > 6 + mask_width(prototypes):
        if clues.has("TopK", "NonMaxSuppression") and not every_cell:
            raise not_a_detector("probably a pose or rotated-box model (its rows hold more than a box and a class)")
        return []
    # Nothing keeps YOLO26's distances positive, so on an image of nothing its boxes may be inside out.
    declared = clues.asked or clues.signature.metadata.get("end2end") == "True"
    if not (declared or are_corners(values[..., :4])):
        return []
    decoding = Listed(classes=classes_inside(clues), boxes=rows.at(), scores=rows.at(4), class_ids=rows.at(5))
    return recipes(clues, "yolo-end-to-end", YOLO, decoding, masks=mixed_masks(prototypes, rows.at(6)))
