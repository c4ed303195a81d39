"""Engines and kernel timings, kept between runs. An engine takes minutes to build, and two builds may differ."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from truebox.errors import BadInput
from truebox.staging import staged
from truebox.targets.machine import cache_root

_MOST_BYTES = 4 * 2**30


def key(*facts: object, files: Iterable[Path] = ()) -> str:
    digest = hashlib.sha256(repr(facts).encode())
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:32]


def recall(name: str) -> bytes:
    """Empty if it is not there, or is damaged."""
    try:
        path = cache_root() / "tensorrt" / name
        stored = path.read_bytes()
        with suppress(OSError):
            os.utime(path)
    except (OSError, RuntimeError):  # no home folder, or no such file
        return b""
    return stored[32:] if hashlib.sha256(stored[32:]).digest() == stored[:32] else b""


def remember(name: str, data: bytes) -> None:
    """Nothing depends on it. The least recently used files make room."""
    with suppress(OSError, RuntimeError, BadInput):
        folder = cache_root() / "tensorrt"
        with staged(folder / name) as path:
            path.write_bytes(hashlib.sha256(data).digest() + data)
        total = 0
        for path in sorted(filter(Path.is_file, folder.iterdir()), key=lambda each: -each.stat().st_mtime):
            if (total := total + path.stat().st_size) > _MOST_BYTES and path.name != name:
                path.unlink()
