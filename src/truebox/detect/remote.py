"""Sources at an address, found by the rules for local ones."""

from __future__ import annotations

import shutil
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path, PurePath, PurePosixPath
from typing import IO, Any, TypeVar

from truebox.errors import BadInput, TrueboxError
from truebox.formats.filesystems import gist, locate
from truebox.media.folders import SUFFIXES, WILDCARD, after
from truebox.media.sources import Item
from truebox.pipeline.worker import patience

T = TypeVar("T")
_PAUSES = (0.5, 2.0, 8.0)  # seconds between tries
_LASTING = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError)


@dataclass(frozen=True, eq=False, slots=True)
class Remote(Item):
    """A file at the address `source`. Its `content` is empty."""


def find(address: str) -> Iterator[tuple[str, PurePath]]:
    """Each file's address, and its path below the folder or the glob's fixed part."""
    scheme, _, rest = address.rstrip("/").partition("://")
    fixed, pattern = rest.split("/"), list[str]()
    try:
        filesystem, path = locate(address)
        if filesystem.isfile(path):
            yield address, PurePosixPath(fixed[-1])
            return
        while len(fixed) > 1 and WILDCARD.search("/".join(fixed)) and not filesystem.exists(path):
            pattern.insert(0, fixed.pop())
            filesystem, path = locate(f"{scheme}://{'/'.join(fixed)}/")
        found, exists = False, filesystem.isdir(path)
        for parts in _walk(filesystem, path, (), {tuple(pattern) or ("**",)}) if exists else ():
            found = True
            yield f"{scheme}://{'/'.join((*fixed, *parts) if rest else parts)}", PurePosixPath(*parts)
    except TrueboxError:
        raise
    except Exception as error:
        raise BadInput(f"{address} cannot be listed ({gist(error)}).", "Check it, and your credentials.") from None
    if pattern and not found:
        raise BadInput(f"No image or video matches {address}.", "Check the pattern; ** reaches into subfolders.")
    if not exists:
        raise BadInput(f"{address} does not exist, or is not yours to read.", "Check it, and your credentials.")
    if not found:
        raise BadInput(f"The folder {address} has no images or videos.", "Check the path and the files' extensions.")


def read(item: Remote) -> bytes:
    """A read that hangs is left behind, in a thread of its own."""
    answer: Future[bytes] = Future()

    def fetch() -> None:
        try:
            answer.set_result(_opened(item.source, lambda file: file.read()))
        except TrueboxError as error:
            answer.set_exception(error)

    threading.Thread(target=fetch, name="truebox-read", daemon=True).start()
    try:
        return answer.result(patience())
    except TimeoutError:
        raise BadInput(f"The file cannot be read (no answer in {patience():.0f} s).") from None


def download(item: Remote, target: Path) -> None:
    def copy(file: IO[bytes]) -> None:
        with target.open("wb") as local:
            shutil.copyfileobj(file, local, 2**23)

    _opened(item.source, copy)


def _opened(address: str, use: Callable[[IO[bytes]], T]) -> T:
    def attempt() -> T:
        filesystem, path = locate(address)
        with filesystem.open(path, "rb") as file:
            return use(file)

    try:
        return _patiently(attempt)
    except TrueboxError:
        raise
    except Exception as error:
        raise BadInput(f"The file cannot be read ({gist(error)}).") from None


def _patiently(attempt: Callable[[], T]) -> T:
    """Over millions of requests, some fail for no lasting reason."""
    for pause in _PAUSES:
        try:
            return attempt()
        except (TrueboxError, *_LASTING):
            raise
        except Exception:
            time.sleep(pause)
    return attempt()


def _walk(
    filesystem: Any, folder: str, parts: tuple[str, ...], patterns: set[tuple[str, ...]]
) -> Iterator[tuple[str, ...]]:
    entries = _patiently(lambda: filesystem.ls(folder, detail=True))
    listing = sorted((entry["name"].rstrip("/"), entry["type"] == "directory") for entry in entries)
    del entries
    filesystem.invalidate_cache()  # or it keeps every listing
    for path, is_folder in listing:
        name = path.rpartition("/")[2]
        if name.startswith(".") or path == folder.rstrip("/"):
            continue
        left = {rest for pattern in patterns for rest in after(pattern, name)}
        if is_folder and left:
            yield from _walk(filesystem, path, (*parts, name), {("**",)} if () in left else left)
        elif not is_folder and () in left and name.lower().endswith(SUFFIXES):
            yield (*parts, name)
