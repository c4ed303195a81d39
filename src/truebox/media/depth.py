"""Scales samples of more than 8 bits to 8, by how many of their bits the camera used.

The depth that the user gives is kept in the environment, so that it reaches every reader and every worker process.
"""

from __future__ import annotations

import os

import numpy as np

from truebox.errors import BadInput
from truebox.tensors import Array

VARIABLE = "TRUEBOX_BIT_DEPTH"
LEAST, MOST = 8, 16
SURELY_16_BITS = 1 << 14
"""Sensors give 10, 12, 14 or 16 bits, so an image with a sample this large uses all 16."""


def given() -> int | None:
    """The depth that `--bit-depth` or its variable gives."""
    text = os.environ.get(VARIABLE, "").strip()
    if text and not (text.isdecimal() and LEAST <= int(text) <= MOST):
        raise BadInput(f"{VARIABLE} is {text!r}, which is not a number of bits from {LEAST} to {MOST}.")
    return int(text) if text else None


def give(bits: int | None) -> None:
    """Sets the depth for this process and for those that it starts."""
    if bits is None:
        os.environ.pop(VARIABLE, None)
    else:
        os.environ[VARIABLE] = str(bits)


def bits_used(samples: Array, declared: int | None = None, significant: int | None = None) -> int:
    """How many of the low bits of 16-bit colour samples span black to white. Raises `BadInput` if nothing says.

    `declared` is the depth in the file's header, and `significant` is a PNG's sBIT.
    """
    peak = int(samples.max())
    if declared is not None and peak < 1 << declared:
        return declared
    if peak >= SURELY_16_BITS or peak == 0:
        return MOST
    if (bits := given()) is not None:
        if peak >= 1 << bits:
            raise BadInput(f"The image has values up to {peak:,}, which do not fit in --bit-depth {bits}.")
        return bits
    if significant is not None and significant < MOST:
        if peak >= 1 << significant:  # scaled up to 16 bits, as the PNG standard asks
            return MOST
        # Some cameras do not scale. Then the low bits are more than padding, or white is the declared depth's.
        padded = len(np.unique(samples)) == len(np.unique(samples >> (MOST - significant)))
        if not padded or peak >= 0.875 * (1 << significant):
            return significant
    if not (samples % 257).any():  # 8 bits, scaled up
        return MOST
    fitting = next(bits for bits in (8, 10, 12, 14) if peak < 1 << bits)
    raise BadInput(
        f"The image's bit depth is ambiguous: it is stored in 16 bits, but its values reach only {peak:,}. Give the "
        f"camera's depth, such as --bit-depth {fitting}, or 16 if it is just dark (in Python, set {VARIABLE})."
    )


def to_eight_bits(samples: Array, bits: int) -> Array:
    """The top 8 of the low `bits` bits."""
    return (samples >> (bits - 8)).astype(np.uint8)
