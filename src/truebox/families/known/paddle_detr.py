"""PaddleDetection's RT-DETR, RT-DETRv2 and Mask-RT-DETR."""

from __future__ import annotations

from truebox.families.clues import Clues
from truebox.families.known.paddle import NORMALISED, PLAIN, is_outline, listed_rows, paddle_recipes
from truebox.recipe import MaskDecoding, Recipe


def propose(clues: Clues) -> list[Recipe]:
    decoding = listed_rows(clues)
    if decoding is None or not clues.takes("resized-hw") or clues.has("NonMaxSuppression"):
        return []
    masks = None
    for maps in (output for output in clues.outputs if output.rank > 2):
        if maps.integer:
            masks = MaskDecoding(kind="probabilities", tensor=maps.name, space="original")
            if not is_outline(clues):
                clues.notes.append(
                    "The graph's full-size masks could not be cut off, so large photos need much memory."
                )
        else:
            masks = MaskDecoding(kind="logits", tensor=maps.name)
    return paddle_recipes(clues, "paddle-detr", PLAIN | NORMALISED, decoding, masks)
