"""The worker process's side of `service.Service`."""

from __future__ import annotations

import signal
import sys
import threading
from collections.abc import Iterator
from queue import SimpleQueue
from typing import NamedTuple

from truebox.errors import Crashed
from truebox.pipeline.pipeline import Pipeline
from truebox.pipeline.subject import Settings, Subject
from truebox.plan import Ran
from truebox.serve.answering import Answer, Answerer, Question
from truebox.serve.limits import Refusal


class Loaded(NamedTuple):
    ran: Ran
    threads: int
    batch: int
    on_device: bool


class Answered(NamedTuple):
    """`portion` is how many images the pipeline would now like at a time."""

    serial: int
    answers: list[Answer]
    portion: int


def work(
    portions: Iterator[tuple[int, list[Question]] | None], subject: Subject, settings: Settings, most_pixels: int
) -> Iterator[Loaded | Answered]:
    """Portions are started in order and answered as they finish, so that a large image holds up no other thread.

    None in place of a portion ends the process in good order.
    """
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a service manager sends it here too, and the server has to drain
    pipeline = subject.open()
    assert isinstance(pipeline, Pipeline)
    answer = Answerer(pipeline, settings, most_pixels)
    answer.warm_up()
    yield Loaded(pipeline.ran, pipeline.threads, pipeline.batch_size(settings), pipeline.engine.on_device)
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
                failed = any(isinstance(each, Refusal) and each.status == 500 for each in answers)
                if failed and (fault := answer.lasting_fault()):
                    raise Crashed(f"The model has stopped working: {fault}")
        except Exception as error:
            finished.put(error)

    for _ in range(pipeline.threads):
        threading.Thread(target=serve, name="truebox", daemon=True).start()
    while (outcome := finished.get()) is not None:
        if isinstance(outcome, Exception):
            raise outcome
        yield outcome
    pipeline.close()
    sys.exit()
