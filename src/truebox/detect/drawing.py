"""`--draw` decodes each source a second time, so it too has a worker process."""

from __future__ import annotations

import contextlib
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Self

from truebox.detections import Result
from truebox.media.sources import Item
from truebox.pipeline.worker import Died, Worker, patience

if TYPE_CHECKING:
    from truebox.media.draw import Drawer

_drawers: dict[Path, Drawer] = {}  # in the worker


class Drawing:
    """A source whose drawing kills the worker is left undrawn from there on, and counted in `lost`."""

    def __init__(self, folder: Path) -> None:
        self.lost: set[str] = set()
        self._folder, self._worker = folder.absolute(), Worker()
        try:
            self._worker.call(_open, self._folder)
        except BaseException:
            self._worker.close()
            raise

    def write(self, item: Item, result: Result) -> None:
        if item.source in self.lost:
            return
        try:
            self._worker.call(_write, self._folder, item, result, timeout=patience())
        except Died as death:
            self.lost.add(item.source)
            logging.getLogger("truebox").warning("%s was not drawn. %s", result.label, death.message)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with self._worker, contextlib.suppress(*((Died,) if kind else ())):
            self._worker.call(_close)


def _open(folder: Path) -> None:
    from truebox.media.draw import Drawer

    if folder not in _drawers:
        _drawers[folder] = Drawer(folder)


def _write(folder: Path, item: Item, result: Result) -> None:
    _open(folder)
    _drawers[folder].write(item, result)


def _close() -> None:
    for drawer in _drawers.values():
        drawer.close()
