"""Writes the `infer_cfg.yml` that PaddleDetection's deployment code reads beside a static model."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import yaml

from truebox.families.known.paddle import FILTERS
from truebox.families.side_files import PADDLE_FILES
from truebox.recipe import Listed, Recipe

_ARCHITECTURES = {"paddle-detr": "DETR", "ppyoloe": "PPYOLOE", "picodet": "PicoDet"}


def write_infer_cfg(folder: Path, recipe: Recipe) -> list[str]:
    """A file that the model's own exporter left there is kept, with the recipe's class names. Returns notes."""
    path = folder / PADDLE_FILES[0]
    described = yaml.full_load(path.read_text(encoding="utf-8")) if path.is_file() else _described(recipe)
    if described is None:
        return [f"It has no {path.name}, which cannot express this {recipe.family} recipe. `inspect` describes it."]
    described["label_list"] = list(recipe.class_names) or described.get("label_list", [])
    path.write_text(yaml.safe_dump(described, sort_keys=False, allow_unicode=True), encoding="utf-8")
    return []


def _described(recipe: Recipe) -> dict[str, Any] | None:
    pre, architecture = recipe.preprocessing, _ARCHITECTURES.get(recipe.family)
    interp = next((code for code, name in FILTERS.items() if name == pre.filter), None)
    plain = (pre.geometry, pre.channels, pre.layout) == ("stretch", "rgb", "nchw") and pre.divisor in (1, 255)
    if architecture is None or interp is None or pre.size is None or not plain:
        return None
    return {
        "mode": "paddle",
        "draw_threshold": 0.5,
        "metric": "COCO",
        "use_dynamic_shape": False,
        "arch": "GFL" if architecture == "PicoDet" and isinstance(recipe.decoding, Listed) else architecture,
        "min_subgraph_size": 3,
        "mask": recipe.masks is not None,
        "Preprocess": [
            {"type": "Resize", "target_size": list(pre.size), "keep_ratio": False, "interp": interp},
            {"type": "NormalizeImage", "is_scale": pre.divisor == 255, "mean": list(pre.mean), "std": list(pre.std)},
            {"type": "Permute"},
        ],
        "label_list": [str(index) for index in range(recipe.decoding.classes or 0)],
    }
