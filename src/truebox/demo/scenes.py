"""Generated scenes with known boxes: what the demo detector is trained on and shown.

Two classes share a shape and two share a colour, so a detector needs both cues, and a
pipeline that swaps red and blue visibly breaks it.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

_TURN = np.linspace(0, 2 * np.pi, 48, endpoint=False)
# Each outline touches all four sides of the unit square, so its box is tight.
_BALL = (np.stack([np.cos(_TURN), np.sin(_TURN)], axis=1) + 1) / 2
_CRATE = np.array([[0.0, 0.0], [1.0, 0.0], [1.0, 1.0], [0.0, 1.0]])
_CONE = np.array([[0.5, 0.0], [1.0, 1.0], [0.0, 1.0]])
_RED, _BLUE, _YELLOW = (215, 55, 50), (50, 85, 215), (235, 190, 45)

_CLASSES = {
    "red ball": (_RED, _BALL),
    "blue ball": (_BLUE, _BALL),
    "yellow crate": (_YELLOW, _CRATE),
    "red cone": (_RED, _CONE),
}
CLASS_NAMES: tuple[str, ...] = tuple(_CLASSES)

_SUBPIXEL_BITS = 4


@dataclass(frozen=True)
class Scene:
    """One image and its true objects."""

    pixels: NDArray[np.uint8]
    """RGB, [height, width, 3]."""
    boxes: NDArray[np.float32]
    """[objects, 4] as x1, y1, x2, y2 in pixels."""
    class_ids: NDArray[np.int64]
    """[objects], indexing `CLASS_NAMES`."""


def scene(seed: int) -> Scene:
    """Draw the scene of this seed: 2 to 6 objects on a wide or tall background."""
    # RandomState's stream is frozen across NumPy releases; Generator's is not.
    rng = np.random.RandomState(seed)
    short = rng.randint(160, 241)
    long = rng.randint(short + 32, 321)
    width, height = (long, short) if rng.rand() < 0.6 else (short, long)

    pixels = _background(rng, width, height)
    boxes = _place(rng, width, height, count=rng.randint(2, 7))
    class_ids = np.array([rng.randint(len(CLASS_NAMES)) for _ in boxes], dtype=np.int64)
    for box, class_id in zip(boxes, class_ids, strict=True):
        colour, outline = _CLASSES[CLASS_NAMES[class_id]]
        shade = np.clip((colour + rng.uniform(-20, 20, 3)) * rng.uniform(0.85, 1.1), 0, 255)
        # OpenCV puts whole coordinates at pixel centres; boxes put them at pixel edges.
        corners = box[:2] + outline * (box[2:] - box[:2]) - 0.5
        points = [np.rint(corners * 2**_SUBPIXEL_BITS).astype(np.int32)]
        cv2.fillPoly(pixels, points, shade.tolist(), cv2.LINE_AA, _SUBPIXEL_BITS)
        cv2.polylines(pixels, points, True, (shade * 0.6).tolist(), 1, cv2.LINE_AA, _SUBPIXEL_BITS)
    return Scene(pixels, boxes, class_ids)


def write_scenes(folder: Path, count: int, first_seed: int = 0) -> list[Path]:
    """Write the scenes of `count` consecutive seeds as JPEGs, and return their paths in order."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for seed in range(first_seed, first_seed + count):
        # cv2.imwrite fails silently, and on Windows cannot take non-ASCII paths.
        _, jpeg = cv2.imencode(".jpg", cv2.cvtColor(scene(seed).pixels, cv2.COLOR_RGB2BGR))
        path = folder / f"scene-{seed:04d}.jpg"
        path.write_bytes(jpeg.tobytes())
        paths.append(path)
    return paths


def _background(rng: np.random.RandomState, width: int, height: int) -> NDArray[np.uint8]:
    """A wash of muted colour with a few faint hills."""
    tone = rng.uniform(130, 230) + rng.uniform(-15, 15, 3)
    wash = np.clip(tone + rng.uniform(-16, 16, (3, 3, 3)), 0, 255).astype(np.uint8)
    pixels = cv2.resize(wash, (width, height), interpolation=cv2.INTER_CUBIC)
    for _ in range(rng.randint(1, 4)):
        centre = (rng.randint(width), height)
        axes = (rng.randint(width // 2, width), rng.randint(height // 5, height * 2 // 3))
        colour = (tone + rng.uniform(-40, 15) + rng.uniform(-8, 8, 3)).tolist()
        cv2.ellipse(pixels, centre, axes, 0, 0, 360, colour, cv2.FILLED, cv2.LINE_AA)
    return np.asarray(pixels, dtype=np.uint8)


def _place(rng: np.random.RandomState, width: int, height: int, count: int) -> NDArray[np.float32]:
    """Boxes that lie inside the image and apart: `count`, or fewer where room runs out."""
    boxes = np.empty((0, 4), dtype=np.float32)
    for _ in range(200):
        side = rng.uniform(0.18, 0.38) * min(width, height)
        x, y = rng.uniform(2, width - side - 2), rng.uniform(2, height - side - 2)
        box = np.array([x, y, x + side, y + side], dtype=np.float32)
        overlaps = ((box[:2] < boxes[:, 2:]) & (box[2:] > boxes[:, :2])).all(axis=1)
        if not overlaps.any():
            boxes = np.vstack([boxes, box])
        if len(boxes) == count:
            break
    return boxes
