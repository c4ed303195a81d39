"""Telling when two spellings name one class."""

from __future__ import annotations

import re
import unicodedata
from functools import lru_cache

from truebox import coco

# Darknet's list of the COCO classes, which many deployments still use, keeps Pascal VOC's words for these.
_SYNONYMS = {
    "motorbike": "motorcycle",
    "aeroplane": "airplane",
    "sofa": "couch",
    "tvmonitor": "tv",
    "hairdryer": "hairdrier",
}
_FEWEST_NAMES = 3


def plain(name: str) -> str:
    """A name without its case and separators: `Traffic_Light` is `traffic light`."""
    key = re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())
    return _SYNONYMS.get(key, key)


@lru_cache(maxsize=8)
def is_coco(names: tuple[str, ...]) -> bool:
    """Whether these are COCO's 80 classes, in order. A table from saved results lacks those that were not found."""
    named = {class_id: plain(name) for class_id, name in enumerate(names) if name}
    has_gaps = _FEWEST_NAMES <= len(named) < len(names)
    usual = dict(enumerate(map(plain, coco.NAMES)))
    return (has_gaps or len(named) == len(usual)) and named.items() <= usual.items()


def find(names: tuple[str, ...], name: str) -> int | None:
    """The id of a class. The exact spelling wins, so a table may hold both `a` and `A`."""
    exact, loose = _index(names)
    return exact.get(name, loose.get(plain(name))) if name else None


@lru_cache(maxsize=8)
def _index(names: tuple[str, ...]) -> tuple[dict[str, int], dict[str, int]]:
    backwards = list(enumerate(names))[::-1]
    return {name: index for index, name in backwards}, {plain(name): index for index, name in backwards}
