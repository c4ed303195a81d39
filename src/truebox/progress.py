"""Long jobs say how far they are. The command shows it; a library caller sees nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import TypeAlias, TypeVar

T = TypeVar("T")
Display: TypeAlias = Callable[[str, int | None], AbstractContextManager[Callable[[], None]]]
"""Given a description and a total, a context that yields the function to call after each step."""

_display: Display | None = None


def show_with(display: Display | None) -> None:
    global _display
    _display = display


def task(description: str, total: int | None = None) -> AbstractContextManager[Callable[[], None]]:
    return _display(description, total) if _display else nullcontext(lambda: None)


def track(steps: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    with task(description, total) as advance:
        for step in steps:
            yield step
            advance()
