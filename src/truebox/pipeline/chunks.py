"""How many images a thread takes at a time.

Taking several through one stage before the next keeps that stage's code and weights in the cache, and wakes the
consumer less often. Chunks shrink towards the end, so that the threads finish together.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

from truebox.pipeline.stills import Still


def chunks(stills: Iterator[Still], batch: int, threads: int, most: Callable[[], int]) -> Iterator[list[Still]]:
    """Cuts a stream of images into the shares that threads take.

    Whole batches, of about `most()` images at the largest. Only files are read ahead: pixels are large.

    An error from the source is raised after the images before it.
    """
    waiting: deque[Still] = deque()
    failure: Exception | None = None
    ended = False
    while True:
        limit = most()
        wanted = threads * limit if limit > batch else batch
        while not ended and len(waiting) < (
            wanted if waiting and isinstance(waiting[-1].item.content, Path) else batch
        ):
            try:
                waiting.append(next(stills))
            except StopIteration:
                ended = True
            except Exception as error:
                failure, ended = error, True
        if not waiting:
            break
        count = max(1, min(limit, len(waiting) // threads) // batch) * batch
        yield [waiting.popleft() for _ in range(min(count, len(waiting)))]
    if failure:
        raise failure
