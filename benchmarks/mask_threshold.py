"""How the gate's figures for masks move with mask mAP, for harmless and harmful changes to one segmenter."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from truebox.formats.annotations import read_annotations
from truebox.formats.pairing import ImageInfo
from truebox.gate.rules import judge
from truebox.gate.verdict import Predictions, Rules
from truebox.masks import Crop, Masks
from truebox.measure.average_precision import average_precision
from truebox.subjects.models import Overrides
from truebox.targets import support_of
from truebox.trial.evaluator import Evaluator

Edit = Callable[[Crop, Masks], Crop]


def shifted(pixels: int) -> Edit:
    def edit(crop: Crop, masks: Masks) -> Crop:
        x, y = min(crop.x + pixels, masks.width), min(crop.y + pixels, masks.height)
        return Crop(x, y, crop.pixels[: masks.height - y, : masks.width - x])

    return edit


def filtered(function: Callable[[np.ndarray], np.ndarray]) -> Edit:
    return lambda crop, _: (
        Crop(crop.x, crop.y, function(crop.pixels.astype(np.uint8)) > 0) if crop.pixels.size else crop
    )


def blocky(pixels: np.ndarray, block: int) -> np.ndarray:
    rows, columns = (np.minimum(np.arange(n) // block * block + block // 2, n - 1) for n in pixels.shape)
    return pixels[rows][:, columns]


EDITS = {
    "outline smoothed": filtered(lambda pixels: cv2.medianBlur(pixels, 3)),
    "in blocks of 2 px": filtered(lambda pixels: blocky(pixels, 2)),
    "in blocks of 4 px": filtered(lambda pixels: blocky(pixels, 4)),
    "in blocks of 8 px": filtered(lambda pixels: blocky(pixels, 8)),
    "grown by 1 px": filtered(lambda pixels: cv2.dilate(pixels, np.ones((3, 3)))),
    "shrunk by 1 px": filtered(lambda pixels: cv2.erode(pixels, np.ones((3, 3)))),
    **{f"shifted by {pixels} px": shifted(pixels) for pixels in (1, 2, 4, 8)},
    "the whole box": filtered(np.ones_like),
}


def edited(observed: Predictions, edit: Edit) -> Predictions:
    results = []
    for result in observed.results:
        if masks := result.detections.masks:
            masks = replace(masks, crops=tuple(edit(crop, masks) for crop in masks.crops))
        results.append(replace(result, detections=replace(result.detections, masks=masks)))
    return replace(observed, results=results)


def main(data: Path) -> None:
    with Evaluator(data / "coco/images", Rules()) as evaluator:
        model = evaluator.resolve(data / "models/yolov8n_seg_int8.onnx", Overrides()).subject
        reference = evaluator.observe(model)
        images = [ImageInfo(result.source, None, result.width, result.height) for result in reference.results]
        truth = read_annotations(data / "coco/instances.json", images, model.names)
        floating = model.but(rewrites=model.plan.then("dequantise").then("cut-head").rewrites, runtime="openvino")
        variants = {
            "unchanged": lambda: reference,
            "float weights, fp32": lambda: evaluator.observe(floating),
            "float weights, bf16": lambda: evaluator.observe(floating.but(precision="bf16")),
            **{name: lambda edit=edit: edited(reference, edit) for name, edit in EDITS.items()},
        }
        if "bf16" not in support_of("openvino").precisions:
            del variants["float weights, bf16"]
            print("This CPU has no bf16, so that row is left out.", file=sys.stderr)
        print("| masks | mask mAP | agreement | mask fit | verdict |\n|---|---|---|---|---|")
        for name, make in variants.items():
            candidate = make()
            verdict, (whole, _) = (
                judge(reference, candidate, evaluator.rules),
                average_precision(truth, candidate.results, "mask"),
            )
            figures = f"{whole:.2f} | {verdict.agreement:.3f} | {verdict.mask_fit or 0:.3f}"
            print(f"| {name} | {figures} | {verdict.verdict} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else os.environ["TRUEBOX_TEST_DATA"]))
