"""A subject is anything that yields detections per image."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol, Self

from truebox.detections import Result
from truebox.errors import BadInput
from truebox.media.sources import Item
from truebox.plan import RuntimeInfo

RUN_CONF = 0.25
LOW_CONF = 0.01
"""The gate and `eval` look at scores down to this."""


@dataclass(frozen=True)
class Settings:
    """How to run, whatever the subject.

    `iou` overrides the recipe's NMS threshold, and `batch` the plan's largest gear. `strict` searches whole outputs
    for NaN, and not only the detections kept. The first `alone` images run one at a time, with nothing read ahead.
    A `live` source may be slow to give its next image, so none waits for more than its own batch.
    """

    conf: float = RUN_CONF
    iou: float | None = None
    batch: int | None = None
    strict: bool = False
    alone: int = 0
    live: bool = False

    def __post_init__(self) -> None:
        for name, value in (("conf", self.conf), ("iou", self.iou)):
            if value is not None and not 0 <= value <= 1:
                raise BadInput(f"{name} is {value}, which is not between 0 and 1.", "Give a fraction, such as 0.5.")
        if self.batch is not None and self.batch < 1:
            raise BadInput(f"A batch cannot hold {self.batch} images.", "Give 1 or more.")


class Running(ABC):
    """An open subject."""

    @property
    @abstractmethod
    def ran(self) -> RuntimeInfo: ...

    @abstractmethod
    def stream(self, items: Iterable[Item], settings: Settings) -> Iterator[Result]:
        """A result for each image, and for each frame of a video from its `frame` on, in order."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Subject(Protocol):
    """A description that can be pickled, so that a worker process can open it."""

    @property
    def names(self) -> tuple[str, ...]: ...

    def open(self) -> Running: ...
