"""The hidden file that lets an output be resumed: its settings, then a line for each result that is safely in it.

A result is written first and noted here afterwards. So whenever a run dies, the output holds at least what the
journal says, and whatever lies beyond that is written again.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from io import FileIO
from pathlib import Path
from typing import Any, NamedTuple

from truebox.errors import BadInput

START_OVER = "Leave out --resume to start over, or choose another output."
SUFFIX = ".truebox-journal"
_VERSION = 1


class Mark(NamedTuple):
    """One result in the output: `size` bytes with this CRC-32. `name` is its stem, with any frame number."""

    source: str
    frame: int | None
    name: str
    error: str | None
    size: int
    checksum: int


_TYPES = (str, int | None, str, str | None, int, int)


class Journal:
    def __init__(self, out: Path, *, folder: bool) -> None:
        self.out = out
        self.path = out / SUFFIX if folder else out.with_name(f".{out.name}{SUFFIX}")
        self._file: FileIO | None = None

    def check(self, settings: dict[str, Any]) -> int:
        """Refuses an output that these settings did not make. Returns where the marks begin."""
        try:
            with self.path.open("rb") as file:
                line = file.readline()
        except FileNotFoundError:
            line = b""
        check_header(line, settings, str(self.out), self.path.name)
        return len(line)

    def marks(self) -> Iterator[tuple[Mark, int]]:
        """Each mark and where it ends, up to the first that is torn."""
        with self.path.open("rb") as file:
            end = len(file.readline())
            for line in file:
                try:
                    mark = Mark(*json.loads(line))
                except (ValueError, TypeError, RecursionError):
                    return
                if not line.endswith(b"\n") or not all(map(isinstance, mark, _TYPES)) or mark.size < 0:
                    return
                end += len(line)
                yield mark, end

    def open(self, keep: int = 0) -> None:
        """Gets ready to add lines after the first `keep` bytes."""
        if self.path.is_symlink():
            raise BadInput(f"{self.path} is a link, and writing it would change another file.", "Remove the link.")
        self._file = FileIO(self.path, "a")
        self._file.truncate(keep)

    def begin(self, settings: dict[str, Any]) -> None:
        assert self._file is not None
        write_all(self._file, header(settings))

    def add(self, line: Mark) -> None:
        assert self._file is not None
        write_all(self._file, _line(line))

    def close(self) -> None:
        if self._file is not None:
            self._file.close()


def header(settings: dict[str, Any]) -> bytes:
    return _line({"journal": _VERSION, "settings": settings})


def check_header(line: bytes, settings: dict[str, Any], out: str, name: str) -> None:
    """Refuses to resume `out` unless these settings made it. `line` is the first of its journal, `name`."""
    try:
        first = json.loads(line)
        saved = dict(first["settings"]) if first["journal"] == _VERSION and line.endswith(b"\n") else None
    except (ValueError, KeyError, TypeError, RecursionError):
        saved = None
    if saved is None:
        raise BadInput(
            f"Cannot resume {out}: there is no record of the model and settings that made it "
            f"({name} is missing or damaged).",
            START_OVER,
        )
    now = json.loads(_line(settings))
    changes = [
        f"{key} was {json.dumps(saved.get(key))} and is now {json.dumps(now.get(key))}"
        for key in saved | now
        if saved.get(key) != now.get(key)
    ]
    if changes:
        raise BadInput(
            f"Cannot resume {out}, which was made with other settings: {'; '.join(changes)}.",
            "Use the same model and settings, leave out --resume to start over, or choose another output.",
        )


def write_all(file: FileIO, data: bytes) -> None:
    """Nothing is buffered, so a killed process loses nothing that it had written."""
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest) :]


def _line(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":"), default=str).encode() + b"\n"
