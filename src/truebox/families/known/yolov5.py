"""YOLOv5, YOLOv5-seg, YOLOv7 and YOLOR: three anchors to a cell, decoded or as raw heads."""

from __future__ import annotations

from truebox.families.clues import Clues, Output, are_probabilities
from truebox.families.known.common import YOLO, mask_width, mixed_masks, prototypes_of, recipes, require_scores
from truebox.recipe import Dense, Grid, Level, Nms, Recipe

_ANCHORS = {
    "YOLOv5 and YOLOv7-tiny": {
        8: ((10, 13), (16, 30), (33, 23)),
        16: ((30, 61), (62, 45), (59, 119)),
        32: ((116, 90), (156, 198), (373, 326)),
    },
    "YOLOv7 and YOLOR-CSP": {
        8: ((12, 16), (19, 36), (40, 28)),
        16: ((36, 75), (76, 55), (72, 146)),
        32: ((142, 110), (192, 243), (459, 401)),
    },
    "the P6 models": {
        8: ((19, 27), (44, 40), (38, 94)),
        16: ((96, 68), (86, 152), (180, 137)),
        32: ((140, 301), (303, 264), (238, 542)),
        64: ((436, 615), (739, 380), (925, 792)),
    },
}


def propose(clues: Clues) -> list[Recipe]:
    if clues.base.side_inputs:
        return []
    prototypes = prototypes_of(clues)
    # Some releases give the raw heads as well as the decoded rows, which are better: they hold the true anchors.
    for rows in clues.ranked(3):
        classes = rows.shape[2] - 5 - mask_width(prototypes)
        if classes > 0 and (clues.strides_for(rows.shape[1], anchors=3) or (clues.asked and len(clues.outputs) == 1)):
            if rows.shape[1] < rows.shape[2] and clues.strides_for(rows.shape[2]):
                continue
            require_scores(rows.values[..., 4 : 5 + classes])
            decoding = Dense(classes=classes, boxes=rows.at(), objectness=rows.at(4), class_scores=rows.at(5))
            return recipes(clues, "yolov5", YOLO, decoding, Nms(), mixed_masks(prototypes, rows.at(5 + classes)))
    return _raw_heads(clues, prototypes)


def _raw_heads(clues: Clues, prototypes: Output | None) -> list[Recipe]:
    outputs = [output for output in clues.outputs if output is not prototypes]
    heads = {
        stride: (output, *layout)
        for output in outputs
        for stride in (8, 16, 32, 64)
        if (layout := _layout(clues, output, stride))
    }
    widths = {width for _, width, _ in heads.values()}
    if len(heads) != len(outputs) or len(widths) != 1 or (classes := widths.pop() - 5 - mask_width(prototypes)) < 1:
        return []
    activated = prototypes is None and all(are_probabilities(output.values) for output in outputs)
    found = []
    for name, anchors in _ANCHORS.items():
        if anchors.keys() != heads.keys():
            continue
        levels = tuple(
            Level(
                stride=stride,
                boxes=output.at(0, first),
                objectness=output.at(4, first),
                class_scores=output.at(5, first),
                mask_coefficients=output.at(5 + classes, first) if prototypes else None,
                anchors=anchors[stride],
            )
            for stride, (output, _, first) in sorted(heads.items())
        )
        grid = Grid(classes=classes, levels=levels, box_coding="anchors", activation="none" if activated else "sigmoid")
        feedings = {f"raw heads, with the anchors of {name}": feeding for feeding in YOLO.values()}
        found += recipes(clues, "yolov5", feedings, grid, Nms(), mixed_masks(prototypes, None))
    clues.notes.append(
        "The anchors are not in the graph, so the makers' are assumed. If training refitted them, boxes will have "
        "the wrong sizes: export the decoded model, or give the anchors with --recipe."
    )
    return found


def _layout(clues: Clues, output: Output, stride: int) -> tuple[int, bool] | None:
    """If this is the head at `stride`: its columns for each anchor, and whether they come before the cells."""
    shape, grid = output.shape[1:], clues.grid(stride)
    if shape[:-1] == (3, *grid):
        return shape[-1], False
    # An anchor-free head of the same shape is joined from separate branches for boxes and classes.
    if any(node.outputs[0].name == output.name and len(node.inputs) > 1 for node in clues.nodes("Concat")):
        return None
    if shape[1:] == grid and shape[0] % 3 == 0:
        return shape[0] // 3, True
    if shape[:-1] == grid and shape[-1] % 3 == 0:
        return shape[-1] // 3, False
    return None
