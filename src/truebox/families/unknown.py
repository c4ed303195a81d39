"""What to say about a graph that no family claims."""

from __future__ import annotations

import json

from truebox.errors import BadInput
from truebox.families.probe import inputs_of
from truebox.graph.signature import Signature


class UnknownGraph(BadInput):
    """The message holds the graph's signature, and the hint is the text of a recipe file to start from."""


def not_a_detector(kind: str) -> BadInput:
    return BadInput(
        f"This is {kind}, not an object detector.",
        "truebox takes models that find upright boxes or instance masks. If this one does, describe it with --recipe.",
    )


def unknown_graph(signature: Signature) -> UnknownGraph:
    return UnknownGraph(f"No family that truebox knows has this signature:\n{signature}\n", starter_recipe(signature))


def starter_recipe(signature: Signature) -> str:
    """A valid recipe file with the graph's names in it. All else is a guess, for the user to correct."""
    found = inputs_of(signature)
    widest = max(signature.inputs, key=lambda spec: len(spec.shape), default=None)
    guess = "nhwc" if widest and widest.shape[3:] == (3,) else "nchw"
    image, layout, known = (found[0], found[1].layout, found[1].side_inputs) if found else (widest, guess, {})
    sides = () if image is None else image.shape[1:3] if layout == "nhwc" else image.shape[-2:]
    size = [side or 640 for side in sides] if len(sides) == 2 else [640, 640]
    side_inputs = {spec.name: known.get(spec.name, "original-hw") for spec in signature.inputs if spec != image}
    boxes = next((spec for spec in signature.outputs if spec.shape[-1:] == (4,)), signature.outputs[0])
    scores = next((spec for spec in signature.outputs if spec is not boxes), boxes)
    start = 4 if scores is boxes else 0
    classes = max((scores.shape[-1] or 0) - start, 1) if scores.shape else 1
    return f"""\
# Save this as recipe.yaml, correct the guesses, and pass it with --recipe recipe.yaml.
family: custom
preprocessing:
  tensor: {json.dumps(image.name if image else "images")}
  size: {size}  # height, width
  geometry: letterbox  # or stretch, letterbox-top-left, shortest-edge, original
  filter: linear  # or cubic, area, nearest, pillow-bilinear, pillow-bicubic
  pad_value: [114, 114, 114]
  channels: rgb  # or bgr
  divisor: 255  # the graph gets (pixel / divisor - mean) / std
  mean: [0, 0, 0]
  std: [1, 1, 1]
  layout: {layout}  # nchw, nhwc or chw
  # Each other input is one of original-wh, original-hw, network-wh, network-hw, resized-hw, scale-hw, scale-wh,
  # pixel-mask.
  side_inputs: {json.dumps(side_inputs)}
decoding:
  # Rows with a score for every class. For rows with one score and a class id, use `kind: listed`,
  # with `scores` and `class_ids` in place of `class_scores` and `activation`.
  kind: dense
  classes: {classes}
  # `start` is the first column. Add `channels_first: true` if the columns are the axis after the batch.
  boxes: {{tensor: {json.dumps(boxes.name)}, start: 0}}
  class_scores: {{tensor: {json.dumps(scores.name)}, start: {start}}}
  # objectness: {{tensor: {json.dumps(scores.name)}, start: 4}}
  activation: none  # or sigmoid, softmax
  box_format: cxcywh  # or xyxy, xywh
  box_space: network  # or unit (0 to 1), original
nms: {{iou: 0.45, per_class: true, max_detections: 300}}  # null if the model needs none
class_names: []
"""
