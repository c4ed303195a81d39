"""How many classes a recipe has."""

from __future__ import annotations

from truebox.recipe import Recipe


def class_count(recipe: Recipe) -> int | None:
    """The length that a table of class names must have, or None where the graph does not show it."""
    return max(recipe.class_map) + 1 if recipe.class_map else recipe.decoding.classes
