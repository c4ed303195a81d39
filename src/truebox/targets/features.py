"""Finds the feature maps that a detector computes before it selects any boxes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)

_CONVOLUTIONS = {"Conv", "ConvInteger", "QLinearConv", "Convolution", "GroupConvolution"}
_SELECTIONS = {"NonMaxSuppression", "NonZero", "TopK", "Compress", "MulticlassNms", "MatrixNms", "If", "Loop"}


def last_convolutions(
    nodes: Sequence[Node], kind: Callable[[Node], str], sources: Callable[[Node], Iterable[Node]]
) -> list[Node]:
    """Of the convolutions that follow no selection, those that feed no other. `nodes` are in topological order.

    `kind` gives a node's operator, as ONNX or OpenVINO names it, and `sources` the nodes that make its inputs.
    """
    selected: set[Node] = set()
    for node in nodes:
        if kind(node) in _SELECTIONS or not selected.isdisjoint(sources(node)):
            selected.add(node)
    last: list[Node] = []
    feeding: set[Node] = set()
    for node in reversed(nodes):
        is_convolution = kind(node) in _CONVOLUTIONS and node not in selected
        if is_convolution and node not in feeding:
            last.append(node)
        # YOLOv8 decodes its boxes with a softmax and then a convolution, which must not hide the head behind it.
        if is_convolution or (node in feeding and kind(node) != "Softmax"):
            feeding.update(sources(node))
    return last
