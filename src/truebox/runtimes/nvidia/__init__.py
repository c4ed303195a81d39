"""What the two NVIDIA runtimes share."""

from __future__ import annotations


def untried(runtime: str) -> str:
    return f"truebox's {runtime} runtime is untried on hardware: it has been tested against stand-ins, never on a GPU."


def streams_for(cores: int) -> int:
    """Two at least, so that copies overlap compute. The pipeline feeds each from two threads."""
    return min(8, max(2, cores // 2))
