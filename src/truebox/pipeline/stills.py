"""Videos as their frames."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from truebox.errors import BadInput
from truebox.media.sources import Item


class Still(NamedTuple):
    """One image to work on, or the reason that there is none."""

    item: Item
    error: str | None = None


def stills(items: Iterable[Item]) -> Iterator[Still]:
    for item in items:
        if not (item.is_video and isinstance(item.content, Path)):
            yield Still(item, item.error)
            continue
        from truebox.media.video import frames

        try:
            for frame in frames(item.content, start=item.frame or 0):
                content = b"" if frame.pixels is None else frame.pixels
                yield Still(Item(item.source, item.stem, content, False, frame.index, frame.timestamp), frame.error)
        except BadInput as error:
            yield Still(replace(item, frame=None), error.message)
