"""A map over threads that keeps order and reads only a little ahead."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from queue import SimpleQueue
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def ordered_map(function: Callable[[T], R], jobs: Iterator[T], threads: int, ahead: int) -> Iterator[R]:
    """Like `map`, with at most `ahead` jobs started and not yet consumed.

    The threads draw from `jobs` themselves, so a source that is slow to give its next job, such as a camera,
    never holds back a finished result. An error from either side is raised in its place in the order.
    """
    room = threading.Semaphore(ahead)
    drawing = threading.Lock()
    stopped = threading.Event()
    promised: SimpleQueue[Future[R] | None] = SimpleQueue()
    busy = [threading.Lock() for _ in range(threads)]

    def work(working: threading.Lock) -> None:
        while True:
            room.acquire()
            future: Future[R] = Future()
            try:
                with drawing:
                    if stopped.is_set():
                        return
                    try:
                        job = next(jobs)
                    except StopIteration:
                        promised.put(None)
                        return
                    finally:
                        promised.put(future)
                with working:
                    if stopped.is_set():
                        return
                    future.set_result(function(job))
            except BaseException as error:
                future.set_exception(error)
                return

    for working in busy:
        threading.Thread(target=work, args=(working,), name="truebox", daemon=True).start()
    try:
        while (future := promised.get()) is not None:
            yield future.result()
            room.release()
    finally:
        stopped.set()
        room.release(threads)
        for working in busy:  # native code must not be running when its engine, or the interpreter, goes away
            with working:
                pass
