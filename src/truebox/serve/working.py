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
from truebox.plan import Ran
from truebox.serve.answering import Answer, Answerer, Question, model_failed
from truebox.serve.health import BEAT_SECONDS


class Loaded(NamedTuple):
    ran: Ran
    threads: int
    batch: int
    on_device: bool
    image_seconds: float


class Answered(NamedTuple):
    """`portion` is how many images the pipeline would now like at a time."""

    serial: int
    answers: list[Answer]
    portion: int


def work(
    portions: Iterator[tuple[int, list[Question]] | None], subject: Subject, settings: Settings, most_pixels: int
) -> Iterator[Loaded | Answered | None]:
    """Portions are started in order and answered as they finish, so that a large image holds up no other thread.

    None in place of a portion ends the process in good order. None in place of an answer is a heartbeat.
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
                    if (portion := next(portions)) is None:
                        return finished.put(None)
                serial, questions = portion
                answers = answer(questions)
                finished.put(Answered(serial, answers, pipeline.portion))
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
