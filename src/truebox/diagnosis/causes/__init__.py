"""The registry of causes that lie around the network. Those inside it are the fixes in `repair/fixes`.

A cause is a module with any of these functions, each of which takes `Clues` and yields `Change`s:

- `faults`: what might have gone wrong, to be done to the reference;
- `repairs`: the same undone, on a candidate that can be run;
- `readings`: the same undone on the candidate's finished detections.

Where two changes have one effect, the earlier is taken.
"""

from __future__ import annotations

from importlib import import_module
from typing import Literal

from truebox.diagnosis.clues import Clues
from truebox.repair.change import Change

CAUSES = (
    "recipes",
    "channel_order",
    "normalisation",
    "memory_layout",
    "size_input",
    "resizing",
    "decoding",
    "class_ids",
    "nms",
    "masks",
)


def propose(what: Literal["faults", "repairs", "readings"], clues: Clues) -> list[Change]:
    modules = (import_module(f"{__name__}.{name}") for name in CAUSES)
    return [change for module in modules if hasattr(module, what) for change in getattr(module, what)(clues)]
