"""The worker process's side of `service.Service`."""

from __future__ import annotations

import signal
import sys
import threading
from collections.abc import Iterator
from queue import Empty, SimpleQueue
from typing import NamedTuple

from truebox.errors import Crashed
from truebox.pipeline.pipeline import Pipeline
from truebox.pipeline.subject import Settings, Subject
from truebox.plan import RuntimeInfo
from truebox.serve.handler import Answer, Answerer, InferRequest, model_failed
from truebox.serve.health import BEAT_SECONDS


class Loaded(NamedTuple):
    ran: RuntimeInfo
    threads: int
    batch: int
    on_device: bool
    image_seconds: float


class Answered(NamedTuple):
    """`chunk_size` is how many images the pipeline would now like at a time."""

    serial: int
    answers: list[Answer]
    chunk_size: int


def work(
    chunks: Iterator[tuple[int, list[InferRequest]] | None], subject: Subject, settings: Settings, most_pixels: int
) -> Iterator[Loaded | Answered | None]:
    """Chunks are started in order and answered as they finish, so that a large image holds up no other thread.

    None in place of a chunk ends the process in good order. None in place of an answer is a heartbeat.
    """
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a service manager sends it here too, and the server has to drain
    pipeline = subject.open()
    assert isinstance(pipeline, Pipeline)
    answer = Answerer(pipeline, settings, most_pixels)
    seconds = answer.warm_up()
    yield Loaded(pipeline.ran, pipeline.threads, pipeline.batch_size(settings), pipeline.engine.on_device, seconds)
    drawing = threading.Lock()
    finished: SimpleQueue[Answered | Exception | None] = SimpleQueue()

    def serve() -> None:
        try:
            while True:
                with drawing:
                    if (chunk_size := next(chunks)) is None:
                        return finished.put(None)
                serial, questions = chunk_size
                answers = answer(questions)
                finished.put(Answered(serial, answers, pipeline.chunk_size))
                if model_failed(answers) and (fault := answer.lasting_fault()):
                    raise Crashed(f"The model has stopped working: {fault}")
        except Exception as error:
            finished.put(error)

    for _ in range(pipeline.threads):
        threading.Thread(target=serve, name="truebox", daemon=True).start()
    while True:
        try:
            if (outcome := finished.get(timeout=BEAT_SECONDS)) is None:
                break
        except Empty:
            yield None
            continue
        if isinstance(outcome, Exception):
            raise outcome
        yield outcome
    pipeline.close()
    sys.exit()
