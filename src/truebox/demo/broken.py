"""A copy of a model with a fault that is common in the field."""

from __future__ import annotations

from pathlib import Path

from truebox.graph import edit
from truebox.graph.files import load_graph, save_graph


def swap_red_and_blue(model: Path, copy: Path) -> None:
    graph = load_graph(model)
    image = graph.graph.inputs[0]
    edit.replace(image, edit.insert(graph.graph, "Gather", [image, [2, 1, 0]], axis=1))
    edit.tidy(graph)
    save_graph(graph, copy)
