"""EXIF orientation: the number from 1 to 8 that says how stored pixels are turned or mirrored."""

from __future__ import annotations

import struct

import numpy as np

from truebox.tensors import Array

TAG = 0x0112


def exif_orientation(tiff: bytes) -> int:
    """Reads the one tag from an EXIF block. As in viewers, a broken block means upright."""
    order = "<" if tiff[:2] == b"II" else ">"
    try:
        (table,) = struct.unpack_from(order + "I", tiff, 4)
        (count,) = struct.unpack_from(order + "H", tiff, table)
        for entry in range(table + 2, table + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(order + "HH", tiff, entry)
            if tag == TAG:
                (value,) = struct.unpack_from(order + ("I" if kind == 4 else "H"), tiff, entry + 8)
                return value if 1 <= value <= 8 else 1
    except struct.error:
        pass
    return 1


def upright_size(width: int, height: int, orientation: int) -> tuple[int, int]:
    return (height, width) if orientation >= 5 else (width, height)


def upright(pixels: Array, orientation: int) -> Array:
    """The pixels as a viewer shows them, contiguous."""
    if orientation == 1:
        return np.ascontiguousarray(pixels)
    import cv2  # many times faster than NumPy at turning three-byte pixels

    if orientation >= 5:
        pixels = cv2.transpose(pixels)
    flip = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}.get(orientation)
    return pixels if flip is None else cv2.flip(pixels, flip)
