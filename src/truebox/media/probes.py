"""Images of the kinds that break detectors in the field, and that a user's sample seldom holds."""

from __future__ import annotations

import numpy as np

from truebox.media.resize import resize
from truebox.tensors import Array

_WIDTH, _HEIGHT = 640, 480
_LONG, _SHORT = 1920, 48
_CROWD = 12  # objects along each side: more in all than the 100 that many graphs have room for


def probes(pixels: Array | None, box: Array | None) -> dict[str, Array]:
    """RGB images by name, the same on every call.

    `box` is a confident detection in `pixels`. Without both, or if it has no pixels in the image, the probes that
    show an object are left out.
    """
    noise = np.random.RandomState(0).randint(0, 256, (_HEIGHT, _WIDTH, 3), np.uint8)  # fixed across NumPy versions
    images = {"blank": _blank(), "noise": noise}
    thing = None if pixels is None or box is None else _cut_out(pixels, box)
    if thing is not None:
        images |= {"one object": _alone(thing), "a crowd": _crowd(thing), "cut by the frame": _at_the_edges(thing)}
    scene = noise if pixels is None else pixels
    return images | {
        "very wide": _strip(scene, _LONG, _SHORT),
        "very tall": _strip(scene, _SHORT, _LONG),
        "one pixel": _blank()[:1, :1].copy(),
    }


def _blank() -> Array:
    return np.full((_HEIGHT, _WIDTH, 3), 128, np.uint8)


def _cut_out(pixels: Array, box: Array) -> Array | None:
    """The object, with a tenth more on each side so that its outline shows."""
    corners = np.asarray(box, np.float64).reshape(2, 2)
    sides = np.diff(np.clip(corners, 0, pixels.shape[1::-1]), axis=0)[0]
    if not (sides > 0).all():
        return None
    (left, top), (right, bottom) = np.clip(corners + [-sides / 10, sides / 10], 0, pixels.shape[1::-1])  # noqa: RUF005
    return pixels[int(top) : int(np.ceil(bottom)), int(left) : int(np.ceil(right))]


def _alone(thing: Array) -> Array:
    return _scatter(_fit(thing, _WIDTH * 0.6, _HEIGHT * 0.6), [(0.5, 0.5)])


def _crowd(thing: Array) -> Array:
    centres = [((column + 0.5) / _CROWD, (row + 0.5) / _CROWD) for row in range(_CROWD) for column in range(_CROWD)]
    return _scatter(_fit(thing, _WIDTH / _CROWD, _HEIGHT / _CROWD), centres)


def _at_the_edges(thing: Array) -> Array:
    return _scatter(_fit(thing, _WIDTH * 0.45, _HEIGHT * 0.45), [(0, 0.5), (1, 0.5), (0.5, 0), (0.5, 1), (1, 1)])


def _scatter(thing: Array, centres: list[tuple[float, float]]) -> Array:
    """Copies on a blank image, centred at the given shares of its width and height."""
    canvas = _blank()
    for x, y in centres:
        left, top = round(x * _WIDTH) - thing.shape[1] // 2, round(y * _HEIGHT) - thing.shape[0] // 2
        part = thing[max(0, -top) : _HEIGHT - top, max(0, -left) : _WIDTH - left]
        canvas[max(0, top) :, max(0, left) :][: part.shape[0], : part.shape[1]] = part
    return canvas


def _strip(scene: Array, width: int, height: int) -> Array:
    tile = _fit(scene, width, height)
    repeats = (-(-height // tile.shape[0]), -(-width // tile.shape[1]), 1)
    return np.ascontiguousarray(np.tile(tile, repeats)[:height, :width])


def _fit(pixels: Array, width: float, height: float) -> Array:
    ratio = min(width / pixels.shape[1], height / pixels.shape[0])
    size = max(1, round(pixels.shape[1] * ratio)), max(1, round(pixels.shape[0] * ratio))
    return resize(pixels, *size, "area" if ratio < 1 else "linear")
