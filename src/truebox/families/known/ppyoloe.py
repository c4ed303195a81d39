"""PaddleDetection's PP-YOLOE and PP-YOLOE+: whole, without NMS, or without post-processing."""

from __future__ import annotations

from truebox.families.clues import Clues
from truebox.families.known.paddle import NORMALISED, PLAIN, listed_rows, paddle_recipes, rows_before_nms
from truebox.recipe import Recipe


def propose(clues: Clues) -> list[Recipe]:
    decoding = (listed_rows(clues) or rows_before_nms(clues)) if len(clues.outputs) <= 2 else None
    # PP-YOLOE+ only divides by 255, and PP-YOLOE normalises.
    return paddle_recipes(clues, "ppyoloe", PLAIN | NORMALISED, decoding) if decoding else []
