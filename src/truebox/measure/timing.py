"""Times an open pipeline from image files to detections. These run in the worker, through `Isolated.call`."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator, Sequence

from truebox.media.sources import Item
from truebox.pipeline.pipeline import Pipeline
from truebox.pipeline.subject import Settings


def warm_up(pipeline: Pipeline, items: Sequence[Item], settings: Settings) -> None:
    """Compiles every gear, then runs the images once."""
    pipeline.warm_up(items[0], settings)
    for _ in pipeline.stream(items, settings):
        pass


def throughput(pipeline: Pipeline, items: Sequence[Item], settings: Settings, seconds: float) -> float:
    """Images a second, over whole passes through `items`, so that every plan is timed on the same mix."""
    started = time.perf_counter()
    done = sum(1 for _ in pipeline.stream(_passes(items, seconds), settings))
    return done / (time.perf_counter() - started)


def latencies(pipeline: Pipeline, items: Sequence[Item], settings: Settings, seconds: float) -> list[float]:
    """Milliseconds for each image, with nothing else running."""
    times = []
    for item in _passes(items, seconds):
        started = time.perf_counter()
        pipeline.one(item, settings)
        times.append((time.perf_counter() - started) * 1000)
    return times


def stages(
    pipeline: Pipeline, items: Sequence[Item], settings: Settings, seconds: float
) -> tuple[list[float], dict[str, float]]:
    """The latencies, and the mean milliseconds that an image spent in each stage.

    Copies to and from a device are a stage of their own, where the engine measures them.
    """
    pipeline.seconds.clear()
    before = pipeline.engine.copy_seconds
    times = latencies(pipeline, items, settings, seconds)
    totals = dict(pipeline.seconds)
    if (copied := pipeline.engine.copy_seconds) is not None:
        totals["copies"] = copied - (before or 0)
        totals["inference"] -= totals["copies"]
    return times, {stage: total * 1000 / len(times) for stage, total in totals.items()}


def _passes(items: Sequence[Item], seconds: float) -> Iterator[Item]:
    deadline = time.perf_counter() + seconds
    for _ in itertools.count():
        yield from items
        if time.perf_counter() >= deadline:
            return
