"""Where a runtime may keep what it compiled from a bundle, so that the next start is quicker.

Nothing depends on it: it is outside the bundle, and may be deleted or unwritable.
"""

from __future__ import annotations

import hashlib
from pathlib import Path

from truebox import cache
from truebox.bundle.manifest import Bundle, Machine

_MOST_KEPT = 8


def cache_for(bundle: Bundle, here: Machine) -> Path | None:
    """A folder for these files on this machine alone. The least recently used folders are removed."""
    key = hashlib.sha256(repr((sorted(bundle.manifest.files.items()), here)).encode()).hexdigest()[:24]
    return cache.entry("compiled", key, most=_MOST_KEPT)
