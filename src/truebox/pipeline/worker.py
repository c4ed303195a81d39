"""A child process to run native code in, so that its crash or hang is an event and not the end.

It is a plain subprocess that talks pickle over its own pipes. Unlike `multiprocessing`, it never imports the
caller's main module.
"""

from __future__ import annotations

import contextlib
import logging
import os
import pickle
import queue
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import IO, Any, Self, TypeVar

from truebox.errors import Crashed

T = TypeVar("T")

TIMEOUT_VARIABLE = "TRUEBOX_TIMEOUT"
_DEFAULT_TIMEOUT = 120.0
_UNREAD_LIMIT = 64  # messages; beyond it the worker waits for a slow consumer


class Died(Crashed):
    """The worker is gone. `cause` is a signal's name, an exit status, or how long it was silent."""

    def __init__(self, cause: str, hint: str = "") -> None:
        super().__init__(f"The worker process {cause}.", hint)
        self.args = (cause, hint)
        self.cause = cause

    @property
    def hung(self) -> bool:
        return self.cause.startswith("hung")


def patience() -> float:
    """Seconds that one image may take before the worker is taken to have hung."""
    try:
        return float(os.environ.get(TIMEOUT_VARIABLE) or _DEFAULT_TIMEOUT)
    except ValueError:
        raise Crashed(f"{TIMEOUT_VARIABLE} is not a number.", "Set it to a number of seconds.") from None


class Worker:
    """Starts at once, so that it loads while its owner does, and again on the first use after a death.

    `holding` is the subject that is open there, and is lost with the process.
    """

    def __init__(self) -> None:
        self.holding: object = None
        self._process: subprocess.Popen[bytes] | None = None
        self._start()

    def call(self, function: Callable[..., T], *arguments: Any, timeout: float | None = None) -> T:
        """Runs a module-level function there. Its exception is raised here."""
        self.send(("call", function, arguments))
        try:
            return self.receive(timeout or 10 * patience())[1]
        except KeyboardInterrupt:
            self.close()
            raise

    def begin(self, generator: Callable[..., Iterator[Any]], *arguments: Any) -> None:
        """Starts `generator(fed, *arguments)`. Send it ("feed", value) and then ("end",); receive its yields."""
        self.send(("stream", generator, arguments))

    def send(self, message: tuple[Any, ...]) -> None:
        process = self._process or self._start()
        assert process.stdin is not None
        with contextlib.suppress(OSError):  # a death shows in `receive`, after the messages that came before it
            process.stdin.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
            process.stdin.flush()

    def ready(self) -> bool:
        return not self._inbox.empty()

    def receive(self, timeout: float) -> tuple[str, Any]:
        """The next ("yield", value) or ("return", value)."""
        while True:
            try:
                kind, value = self._inbox.get(timeout=timeout)
            except queue.Empty:
                self.close()
                raise Died(f"hung for {timeout:.0f} s", f"If it is only slow, raise {TIMEOUT_VARIABLE}.") from None
            if kind == "log":
                logging.getLogger("truebox").log(value[0], "%s", value[1])
            elif kind == "raise":
                raise value
            elif kind == "gone":
                self.close()
                raise Died(_cause(value))
            else:
                return kind, value

    def close(self) -> None:
        self._process = self.holding = None
        self._stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self) -> subprocess.Popen[bytes]:
        scratch = tempfile.mkdtemp(prefix="truebox-")  # ours to remove, however the worker ends
        lifeline = os.pipe() if sys.platform == "linux" else ()
        environment = {
            **os.environ,
            **dict.fromkeys(("TMPDIR", "TEMP", "TMP"), scratch),
            "PYTHONPATH": os.pathsep.join(path or os.curdir for path in sys.path),
            "OPENBLAS_NUM_THREADS": "1",
        }
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "truebox.pipeline.worker_main", *map(str, lifeline[:1])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
            pass_fds=lifeline[:1],
        )
        self._inbox: queue.Queue[tuple[str, Any]] = queue.Queue(_UNREAD_LIMIT)
        reader = threading.Thread(target=_read, args=(process, self._inbox), name="truebox-worker", daemon=True)
        reader.start()
        self._stop = weakref.finalize(self, _stop, process, reader, self._inbox, lifeline, scratch)
        self._process = process
        return process


def messages(pipe: IO[bytes]) -> Iterator[Any]:
    with contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            yield pickle.load(pipe)


def _read(process: subprocess.Popen[bytes], inbox: queue.Queue[tuple[str, Any]]) -> None:
    assert process.stdout is not None
    try:
        with process.stdout:
            for message in messages(process.stdout):
                inbox.put(message)
    except Exception as error:  # a message that cannot be rebuilt here
        process.kill()
        inbox.put(("raise", error))
    inbox.put(("gone", process.wait()))


def _stop(
    process: subprocess.Popen[bytes],
    reader: threading.Thread,
    inbox: queue.Queue[tuple[str, Any]],
    lifeline: tuple[int, ...],
    scratch: str,
) -> None:
    process.kill()
    process.wait()
    while reader.is_alive() and reader is not threading.current_thread():
        with contextlib.suppress(queue.Empty):
            inbox.get(timeout=0.001)
    with contextlib.suppress(OSError):
        assert process.stdin is not None
        process.stdin.close()
    for end in lifeline:
        os.close(end)
    shutil.rmtree(scratch, ignore_errors=True)


def _cause(status: int) -> str:
    if -status not in set(signal.Signals):
        return f"exited with status {status}"
    name = signal.Signals(-status).name
    return f"was killed by {name}" + (" (out of memory?)" if name == "SIGKILL" else "")
