"""Outputs that appear whole or not at all."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from truebox.errors import BadInput
from truebox.scratch import Scratch


def swap(new: Path, destination: Path) -> None:
    """Moves a staged file or folder into place. A folder cannot replace anything in one step, so that is set aside."""
    old = new.parent.with_name("old")
    try:
        if new.is_dir() and destination.exists():
            destination.rename(old)
        new.replace(destination)
    finally:
        if old.exists() and not destination.exists():
            old.rename(destination)


@contextmanager
def staged(destination: Path, install: Callable[[Path, Path], None] = swap) -> Iterator[Path]:
    """Yields a path at which to make a file or a folder, which replaces `destination` if the block ends well.

    It asks no questions, so it is for caches and scratch files. The user's outputs go through `outputs.guard`.
    """
    destination = destination.resolve()
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        with Scratch(destination.parent, ".truebox-") as scratch:
            new = scratch / "new" / destination.name
            new.parent.mkdir()
            yield new
            install(new, destination)
    except OSError as error:
        raise unwritable(destination, error) from None


def unwritable(destination: Path | str, error: OSError) -> BadInput:
    return BadInput(f"Cannot write {destination}: {error.strerror or error}.", "Choose another place, or make room.")
