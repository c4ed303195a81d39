"""Generated scenes with known boxes: what the demo detector is trained on and shown.

Two classes share a shape and two share a colour, so a detector needs both cues, and a
pipeline that swaps red and blue visibly breaks it.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from truebox.media.resize import resize
from truebox.tensors import Array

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
        _draw_shape(pixels, box[:2] + outline * (box[2:] - box[:2]), shade)
    return Scene(pixels, boxes, class_ids)


def write_scenes(folder: Path, count: int, first_seed: int = 0) -> list[Path]:
    """Write the scenes of `count` consecutive seeds as JPEGs, and return their paths in order."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for seed in range(first_seed, first_seed + count):
        path = folder / f"scene-{seed:04d}.jpg"
        path.write_bytes(simplejpeg.encode_jpeg(scene(seed).pixels, quality=95, colorsubsampling="420", fastdct=False))
        paths.append(path)
    return paths


def _background(rng: np.random.RandomState, width: int, height: int) -> NDArray[np.uint8]:
    """A wash of muted colour with a few faint hills."""
    tone = rng.uniform(130, 230) + rng.uniform(-15, 15, 3)
    wash = np.clip(tone + rng.uniform(-16, 16, (3, 3, 3)), 0, 255).astype(np.uint8)
    pixels = resize(wash, width, height, "cubic")
    for _ in range(rng.randint(1, 4)):
        centre = rng.randint(width)
        reach, rise = rng.randint(width // 2, width), rng.randint(height // 5, height * 2 // 3)
        colour = np.clip(tone + rng.uniform(-40, 15) + rng.uniform(-8, 8, 3), 0, 255)
        # Half an ellipse, standing on the bottom edge.
        radius = np.hypot((np.arange(width) - centre) / reach, np.arange(rise + 1, 0, -1)[:, None] / rise)
        _blend(pixels[height - rise - 1 :], colour, 1 + (1 - radius) * rise)
    return pixels


def _draw_shape(pixels: Array, corners: Array, colour: Array) -> None:
    """Draw an antialiased convex polygon with a darker outline. Its corners go clockwise, 2 pixels inside the image."""
    left, top = np.floor(corners.min(axis=0)).astype(int) - 2
    right, bottom = np.ceil(corners.max(axis=0)).astype(int) + 2
    x, y = np.arange(left, right) + 0.5, np.arange(top, bottom)[:, None] + 0.5
    depth = np.full((bottom - top, right - left), np.inf)  # how far each pixel's centre lies inside
    for (x0, y0), edge in zip(corners, np.roll(corners, -1, axis=0) - corners, strict=True):
        along_x, along_y = edge / np.hypot(*edge)
        np.minimum(depth, (y - y0) * along_x - (x - x0) * along_y, out=depth)
    region = pixels[top:bottom, left:right]
    _blend(region, colour, depth + 1.25)
    _blend(region, colour * 0.6, np.minimum(1.25 - np.abs(depth), 0.9))


def _blend(pixels: Array, colour: Array, opacity: Array) -> None:
    opacity = np.clip(opacity, 0, 1)[..., None]
    pixels[:] = np.rint(pixels + (colour - pixels) * opacity)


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
