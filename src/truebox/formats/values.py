"""Checked access to parsed values. A ValueError says what is wrong, and `located` adds where."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from truebox.errors import BadInput
from truebox.formats.text import shown

Box = tuple[float, float, float, float]


@contextmanager
def located(where: str, hint: str = "Correct it, or save the file again.") -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise BadInput(f"{where}: {error}.", hint) from None


def member(parent: Any, key: str) -> Any:
    if not isinstance(parent, dict):
        raise ValueError(f"expected an object with `{key}`, not {shown(parent)}")
    if key not in parent:
        raise ValueError(f"`{key}` is missing")
    return parent[key]


def items(value: Any, what: str) -> list[Any]:
    if not isinstance(value, list):
        raise ValueError(f"{what} should be a list, not {shown(value)}")
    return value


def string(value: Any, what: str) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise ValueError(f"{what} should be text, not {shown(value)}")
    return str(value).strip()


def number(value: Any, what: str) -> float:
    """A number, quoted or not. JSON has no NaN, so null stands for it."""
    if value is None:
        return math.nan
    if isinstance(value, str):
        value = value.replace("\N{MINUS SIGN}", "-").replace("nan(ind)", "nan")  # The second is how MSVC prints it.
    try:
        if not isinstance(value, bool):
            return float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{what} should be a number, not {shown(value)}")


def integer(value: Any, what: str) -> int:
    """A whole number that fits 64 bits, however it is spelt: 3, 3.0 or "3"."""
    found = value if type(value) is int else number(value, what)
    if not abs(found) < 2**63 or found != int(found):
        raise ValueError(f"{what} should be a whole number, not {shown(value)}")
    return int(found)


def four_numbers(value: Any, what: str) -> Box:
    if not isinstance(value, list) or len(value) != 4:
        raise ValueError(f"{what} should be four numbers, not {shown(value)}")
    a, b, c, d = (number(item, what) for item in value)
    return a, b, c, d


def from_top_left(x: float, y: float, width: float, height: float) -> Box:
    return x, y, x + width, y + height


def from_centre(x: float, y: float, width: float, height: float) -> Box:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2
