"""The registry of families.

A family is a module with one function, `propose(clues) -> list[Recipe]`: the recipes that fit, likeliest first, or
none if the graph is not its own. The first family to propose any has the graph, so the particular come before the
general.
"""

from __future__ import annotations

import functools
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from truebox import plugins
from truebox.errors import BadInput
from truebox.families.known import plugged
from truebox.recipe import Recipe

if TYPE_CHECKING:
    from truebox.families.clues import Clues


@dataclass(frozen=True)
class Family:
    """`aliases` are other names that `--family` takes for it."""

    module: str
    aliases: tuple[str, ...] = ()

    @property
    def propose(self) -> Callable[[Clues], list[Recipe]]:
        return pkgutil.resolve_name(f"{__name__}.{self.module}:propose")


FAMILIES: dict[str, Family] = {
    "rtdetr": Family("rtdetr", ("rtdetrv2", "rtdetrv4", "dfine", "deim", "deimv2")),
    "torchvision": Family("torchvision", ("mask-rcnn", "faster-rcnn", "ssd")),
    "paddle-detr": Family("paddle_detr", ("mask-rtdetr",)),
    "picodet": Family("picodet"),
    "ppyoloe": Family("ppyoloe"),
    "rfdetr": Family("rfdetr"),
    "hf-detr": Family("hf_detr", ("detr",)),
    "ultralytics-rtdetr": Family("ultralytics_rtdetr"),
    "yolo-end-to-end": Family("yolo_end_to_end", ("yolov10",)),
    "deepstream": Family("deepstream"),
    "efficient-nms": Family("efficient_nms"),
    "yolov5": Family("yolov5", ("yolov7", "yolor")),
    "yolov8": Family("yolov8", ("yolo11",)),
    "yolox": Family("yolox"),
}


def proposers() -> dict[str, Callable[[Clues], list[Recipe]]]:
    """Other packages' families come first, since they are the more particular. None can take one of our names."""
    theirs = {
        name: functools.partial(plugged.propose, name) for name in plugins.offered("families") if name not in FAMILIES
    }
    return {**theirs, **{name: family.propose for name, family in FAMILIES.items()}}


def family_named(name: str) -> str:
    """The registry's name for what the user typed, in any case and with any punctuation."""
    for key, family in FAMILIES.items():
        if _plain(name) in map(_plain, (key, *family.aliases)):
            return key
    for key in proposers():
        if _plain(name) == _plain(key):
            return key
    raise BadInput(f"There is no family called {name!r}.", f"Use one of: {', '.join(proposers())}.")


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
