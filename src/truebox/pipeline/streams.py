"""An engine's streams, shared among the pipeline's threads."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from truebox.tensors import Infer


class Streams:
    """Lends an engine's streams to threads.

    A thread gets the stream that it had last, if that is free: its memory is still in that core's cache.
    """

    def __init__(self, streams: list[Infer]) -> None:
        self._free, self._count = streams, len(streams)
        self._changed = threading.Condition()
        self._last = threading.local()

    def take(self) -> Infer:
        with self._changed:
            while not self._free:
                self._changed.wait()
            last = getattr(self._last, "stream", None)
            self._last.stream = stream = self._free.pop(self._free.index(last) if last in self._free else -1)
            return stream

    def give_back(self, stream: Infer) -> None:
        with self._changed:
            self._free.append(stream)
            self._changed.notify()

    @contextmanager
    def all(self) -> Iterator[list[Infer]]:
        taken = [self.take() for _ in range(self._count)]
        try:
            yield taken
        finally:
            for stream in taken:
                self.give_back(stream)
