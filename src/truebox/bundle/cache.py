"""Where a runtime may keep what it compiled from a bundle, so that the next start is quicker.

Nothing depends on it: it is outside the bundle, and may be deleted or unwritable.
"""

from __future__ import annotations

import hashlib
import os
import shutil
from pathlib import Path

from truebox.bundle.manifest import Bundle, Machine
from truebox.targets.machine import cache_root

_MOST_KEPT = 8


def cache_for(bundle: Bundle, here: Machine) -> Path | None:
    """A folder for these files on this machine alone. The least recently used folders are removed."""
    key = hashlib.sha256(repr((sorted(bundle.manifest.files.items()), here)).encode()).hexdigest()[:24]
    try:
        folder = cache_root() / "compiled" / key
        folder.mkdir(parents=True, exist_ok=True)
        os.utime(folder)
        for stale in sorted(folder.parent.iterdir(), key=lambda each: each.stat().st_mtime)[:-_MOST_KEPT]:
            shutil.rmtree(stale, ignore_errors=True)
    except (OSError, RuntimeError):  # no home folder, or a read-only one
        return None
    return folder if os.access(folder, os.W_OK) else None
