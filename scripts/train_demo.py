"""Train the detector behind `truebox demo` on generated scenes, and export it.

Training needs PyTorch, which truebox does not. In an environment of its own:

    pip install torch==2.13.0 .
    python scripts/train_demo.py

It takes about four minutes on one CPU core and replaces src/truebox/demo/detector.onnx.
The run is seeded, though another CPU or PyTorch build may round differently.
"""

from __future__ import annotations

import argparse
import io
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import torch
from demo_network import GRID, QUERIES, SIZE, Deployed, Detector, Prediction, cell_centres, corners
from PIL import Image
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from truebox.demo import scenes

DEMO = Path(__file__).resolve().parents[1] / "src" / "truebox" / "demo"
FIRST_SEED = 1_000_000  # Smaller seeds stay unseen, for the demo and the tests.
BATCH = 16


class Truth(NamedTuple):
    """Boxes [N, objects, 4] and class ids [N, objects], padded at the end with class -1."""

    boxes: Tensor
    class_ids: Tensor


def make_examples(count: int) -> tuple[Tensor, Truth]:
    """Return uint8 images [N, SIZE, SIZE, 3] and their truth; half have been through JPEG."""
    images, boxes, class_ids = [], [], []
    for seed in range(FIRST_SEED, FIRST_SEED + count):
        scene = scenes.scene(seed)
        image = Image.fromarray(scene.pixels)
        if seed % 2:
            jpeg = io.BytesIO()
            image.save(jpeg, "JPEG", quality=90)
            image = Image.open(jpeg)
        images.append(np.asarray(image.resize((SIZE, SIZE), Image.Resampling.BILINEAR)))
        low, high = torch.from_numpy(scene.boxes).view(-1, 2, 2).div(torch.tensor(image.size)).unbind(1)
        boxes.append(torch.cat([(low + high) / 2, high - low], dim=1))
        class_ids.append(torch.from_numpy(scene.class_ids))
    truth = Truth(
        pad_sequence(boxes, batch_first=True),
        pad_sequence(class_ids, batch_first=True, padding_value=-1),
    )
    return torch.from_numpy(np.stack(images)), truth


def draw_batch(images: Tensor, truth: Truth) -> tuple[Tensor, Truth]:
    """Pick a random batch, mirrored half of the time."""
    picks = torch.randint(len(images), (BATCH,))
    pixels, boxes = images[picks], truth.boxes[picks]
    if torch.rand(()) < 0.5:
        pixels = pixels.flip(2)
        boxes[..., 0] = 1 - boxes[..., 0]
    return pixels.permute(0, 3, 1, 2) / 255, Truth(boxes, truth.class_ids[picks])


def box_loss(found: Tensor, true: Tensor) -> Tensor:
    """L1 and IoU loss of each pair of boxes."""
    a, b = corners(found), corners(true)
    sides = torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])
    shared = sides[..., 0].relu() * sides[..., 1].relu()
    union = found[..., 2] * found[..., 3] + true[..., 2] * true[..., 3] - shared
    return 5 * (found - true).abs().sum(-1) + 2 * (1 - shared / union)


@torch.no_grad()
def match(stage: Prediction, truth: Truth) -> Tensor:
    """Give each object one row, at the least total cost. Return image, row and object indices."""
    scores = stage.logits.sigmoid().take_along_dim(truth.class_ids.clamp(min=0)[:, None], dim=2)
    costs = (box_loss(stage.boxes[:, :, None], truth.boxes[:, None]) - 3 * scores).numpy()
    pairs = []
    for image, count in enumerate((truth.class_ids >= 0).sum(1).tolist()):
        rows, objects = linear_sum_assignment(costs[image, :, :count])
        pairs.append(np.stack([np.full(count, image), rows, objects]))
    return torch.from_numpy(np.concatenate(pairs, axis=1))


def set_loss(stage: Prediction, truth: Truth) -> Tensor:
    """DETR's loss. Plain cross-entropy, rather than focal, pushes scores towards 0 and 1."""
    images, rows, objects = match(stage, truth)
    wanted = torch.zeros_like(stage.logits)
    wanted[images, rows, truth.class_ids[images, objects]] = 1
    classes = functional.binary_cross_entropy_with_logits(stage.logits, wanted, reduction="sum")
    boxes = box_loss(stage.boxes[images, rows], truth.boxes[images, objects])
    return 0.5 * classes / len(rows) + boxes.mean()


def dense_loss(proposals: Prediction, truth: Truth) -> Tensor:
    """Teach every cell near an object's centre its box, which shortens training."""
    distance = (cell_centres(GRID)[None, :, None] - truth.boxes[:, None, :, :2]).abs()
    images, cells, objects = (distance < 0.35 * truth.boxes[:, None, :, 2:]).all(-1).nonzero().T
    return box_loss(proposals.boxes[images, cells], truth.boxes[images, objects]).mean()


def train(steps: int, scenes: int) -> Detector:
    """Train a detector from scratch."""
    images, truth = make_examples(scenes)
    detector = Detector(len(scenes.CLASS_NAMES)).to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(detector.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, steps, pct_start=0.1)
    for step in range(1, steps + 1):
        batch, batch_truth = draw_batch(images, truth)
        stages = detector(batch)
        losses = [set_loss(stage, batch_truth) for stage in stages]
        optimiser.zero_grad()
        (sum(losses) + dense_loss(stages[0], batch_truth)).backward()
        torch.nn.utils.clip_grad_norm_(detector.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        if step % 100 == 0:
            print(f"step {step}/{steps}: loss {losses[-1].item():.3f}", flush=True)
    return detector


def export(detector: Detector, path: Path) -> None:
    """Write the detector as ONNX, through the tracing exporter that RT-DETR's makers use."""
    inputs, outputs = ["images", "orig_target_sizes"], ["labels", "boxes", "scores"]
    traced = io.BytesIO()
    torch.onnx.export(
        Deployed(detector).eval(),
        (torch.zeros(2, 3, SIZE, SIZE), torch.full((2, 2), SIZE)),
        traced,
        input_names=inputs,
        output_names=outputs,
        dynamic_axes={name: {0: "N"} for name in inputs + outputs},
        opset_version=17,
        dynamo=False,
    )
    model = onnx.load_from_string(traced.getvalue())
    # Tracing leaves these fixed sizes symbolic.
    for output in model.graph.output:
        for dim, size in zip(output.type.tensor_type.shape.dim[1:], (QUERIES, 4), strict=False):
            dim.dim_value = size
    onnx.helper.set_model_props(model, {"names": repr(dict(enumerate(scenes.CLASS_NAMES)))})
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, path)


def main() -> None:
    """Train and export."""
    parser = argparse.ArgumentParser(description="Train and export the demo detector.")
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--scenes", type=int, default=6000)
    parser.add_argument("--output", type=Path, default=DEMO / "detector.onnx")
    options = parser.parse_args()

    torch.manual_seed(0)
    torch.set_num_threads(1)  # The order of sums, and so the result, depends on the thread count.
    detector = train(options.steps, options.scenes)
    export(detector, options.output)
    parameters = sum(weights.numel() for weights in detector.parameters())
    print(f"Wrote {options.output}: {parameters:,} parameters")


if __name__ == "__main__":
    main()
