"""shelf://, an fsspec filesystem over local folders that goes wrong on some names."""

import io
import itertools
import os
import threading
import time
from pathlib import Path

from fsspec import AbstractFileSystem

_reads = itertools.count()


class Shelf(AbstractFileSystem):
    protocol = "shelf"
    root_marker = "/"

    def info(self, path, **_):
        path = Path(self._strip_protocol(path))
        if path.name == "mute":
            threading.Event().wait()
        return {"name": str(path), "size": path.stat().st_size, "type": "directory" if path.is_dir() else "file"}

    def ls(self, path, detail=True, **_):
        if Path(path).name == "unlisted":
            threading.Event().wait()
        entries = [self.info(str(each)) for each in sorted(Path(self._strip_protocol(path)).iterdir(), reverse=True)]
        return entries if detail else [entry["name"] for entry in entries]

    def makedirs(self, path, exist_ok=False):
        Path(path).mkdir(parents=True, exist_ok=exist_ok)

    def mv(self, old, new, **_):
        Path(old).replace(new)

    def rm_file(self, path):
        Path(path).unlink()

    def _open(self, path, mode="rb", **_):
        path = Path(path)
        if "fatal" in path.name and "NODE_NAME" in os.environ:
            os._exit(1)
        if "forbidden" in path.name:
            raise PermissionError(13, "Permission denied")
        if "silent" in path.name:
            threading.Event().wait()
        if "stalling" in path.name:
            return io.BufferedReader(_Stalling())
        if "flaky" in path.name and not (tried := path.with_suffix(".tried")).exists():
            tried.touch()
            raise ConnectionResetError
        if path.parent.name == "midway" and next(_reads) >= 10:
            _meet(path.parent / "stalled")
        return path.open(mode)


class _Stalling(io.RawIOBase):
    """Gives some bytes, and then never answers."""

    started = False

    def readable(self):
        return True

    def readinto(self, buffer):
        if self.started:
            threading.Event().wait()
        self.started = True
        return len(buffer)


def _meet(stalled):
    """The doomed node stops with work in hand. The others wait for that, so as not to finish without it."""
    if os.environ.get("NODE_NAME") == "doomed":
        stalled.touch()
        time.sleep(600)
    while not stalled.exists():
        time.sleep(0.05)
