"""Results go to standard output; progress, notes and errors go to standard error."""

from __future__ import annotations

import json
import logging
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from truebox import progress
from truebox.errors import TrueboxError

if TYPE_CHECKING:
    from rich.console import Console

    from truebox.gate.verdict import Verdict

STYLES = {"pass": "bold green", "fail": "bold red", "inconclusive": "bold yellow"}
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_QUIET_SECONDS = 10


def console(*, stderr: bool = False) -> Console:
    from rich.console import Console

    # File and class names are text, never markup.
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def plain(text: str) -> str:
    """Without the control characters through which a stranger's class name could drive the terminal."""
    return _CONTROL.sub("?", text)


def say(text: str = "", style: str | None = None, *, stderr: bool = False) -> None:
    console(stderr=stderr).print(plain(text), style=style, soft_wrap=True)


def show_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def show_error(error: TrueboxError, as_json: bool) -> None:
    if as_json:
        show_json({"error": {"message": error.message, "hint": error.hint}})
    say(f"Error: {error.message}", "red", stderr=True)
    if error.hint:
        say(error.hint, stderr=True)


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A column whose heading starts with ">" is aligned to the right."""
    from rich.box import SIMPLE_HEAD
    from rich.table import Table

    table = Table(box=SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in header:
        table.add_column(heading.lstrip(">"), justify="right" if heading.startswith(">") else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    console().print(table)


def number(value: float | None, spec: str = ".3f") -> str:
    return "-" if value is None else format(value, spec)


def show_verdict(verdict: Verdict) -> None:
    masks = "" if verdict.mask_fit is None else f", mask fit {verdict.mask_fit:.3f}"
    figures = f"agreement {number(verdict.agreement)}, fit {number(verdict.fit)}, drift {number(verdict.drift, '+.3f')}"
    say(f"{verdict.verdict.upper()}: {figures}{masks}", STYLES[verdict.verdict])
    for reason in verdict.reasons:
        say(f"  - {reason}")
    say(f"Evidence:  {verdict.detections} confident detections in {verdict.images} images")
    say(f"Reference: {verdict.reference}")
    say(f"Candidate: {verdict.candidate}")
    if verdict.recipe:
        say(f"Recipe:    {verdict.recipe}")
    show_notes(verdict.notes)


def show_notes(notes: Iterable[str]) -> None:
    for note in notes:
        say(f"Note: {note}", "dim")


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage(), "yellow" if record.levelno >= logging.WARNING else None, stderr=True)


@contextmanager
def attached() -> Iterator[None]:
    """Shows the library's log and progress while a command runs."""
    log, handler = logging.getLogger("truebox"), _Notes()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    progress.show_with(_bar if sys.stderr.isatty() else _lines)
    try:
        yield
    finally:
        progress.show_with(None)
        log.removeHandler(handler)


@contextmanager
def _bar(description: str, total: int | None) -> Iterator[Callable[[], None]]:
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    with Progress(
        *columns, console=console(stderr=True), transient=True, refresh_per_second=4, redirect_stdout=False
    ) as bar:
        task = bar.add_task(plain(description), total=total)
        yield lambda: bar.advance(task)


@contextmanager
def _lines(description: str, total: int | None) -> Iterator[Callable[[], None]]:
    """For a log file: a line now and then, and only for work that takes a while."""
    done, last = 0, time.monotonic()

    def advance() -> None:
        nonlocal done, last
        done += 1
        if time.monotonic() - last > _QUIET_SECONDS:
            last = time.monotonic()
            say(f"{description}: {done}" + (f" of {total}" if total else ""), stderr=True)

    yield advance
