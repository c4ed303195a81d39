"""Outputs that appear whole or not at all."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from truebox.errors import BadInput


@contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """Yields a path at which to make a file or a folder, which replaces `destination` if the block ends well."""
    destination = destination.resolve()
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=".truebox-", dir=destination.parent))
    except OSError as error:
        raise unwritable(destination, error) from None
    new, old = scratch / "new" / destination.name, scratch / "old"
    try:
        new.parent.mkdir()
        yield new
        if new.is_dir() and destination.is_dir():
            destination.rename(old)
        new.replace(destination)
    except OSError as error:
        raise unwritable(destination, error) from None
    finally:
        if old.exists() and not destination.exists():
            old.rename(destination)
        shutil.rmtree(scratch, ignore_errors=True)


def require_writable(destination: Path, *, file: bool = False) -> None:
    """Fails now, and not after minutes of work. Leaves nothing behind."""
    if file and destination.is_dir():
        raise BadInput(f"Cannot write {destination}: it is a folder.", "Name a file.")
    try:
        folder = next(parent for parent in destination.resolve().parents if parent.exists())
        Path(tempfile.mkdtemp(prefix=".truebox-", dir=folder)).rmdir()
    except OSError as error:
        raise unwritable(destination, error) from None


def unwritable(destination: Path, error: OSError) -> BadInput:
    return BadInput(f"Cannot write {destination}: {error.strerror or error}.", "Choose another place, or make room.")
