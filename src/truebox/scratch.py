"""Private temporary folders. Those that a killed process leaves behind are removed at the next start.

truebox-XXXXXXXX/
    lock     held for as long as the process that made the folder lives
    owner    names the host and the folder, so that nothing else is mistaken for one of ours
    files/   what the caller is given
"""

from __future__ import annotations

import functools
import os
import platform
import shutil
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from filelock import BaseFileLock

_PREFIX = "truebox-"


class Scratch:
    """An empty folder at `path` that only this user can enter, in `parent` or in the system's temporary folder.

    It is removed by `close`, at the end of a `with` block, or when this object is collected.
    """

    def __init__(self, parent: Path | None = None, prefix: str = _PREFIX) -> None:
        parent = (parent or Path(tempfile.gettempdir())).absolute()
        _sweep_once(parent, prefix)
        root = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
        lock = _lock(root)
        self._finalizer = weakref.finalize(self, _release, root, lock, os.getpid())
        lock.acquire()
        (root / "owner").write_bytes(_signature(root))  # only once locked, or a sweep could take it for abandoned
        self.path = root / "files"
        self.path.mkdir()

    def close(self) -> None:
        self._finalizer()

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self.close()


def sweep(parent: Path | None = None, prefix: str = _PREFIX) -> None:
    """Removes this user's scratch folders whose process has died. It never fails."""
    with suppress(OSError):
        for root in (parent or Path(tempfile.gettempdir())).glob(f"{prefix}*"):
            with suppress(OSError):  # which includes the lock's `Timeout`: the owner lives
                if _is_ours(root):
                    with _lock(root):
                        shutil.rmtree(root / "files", ignore_errors=True)
                    _remove(root)


_sweep_once = functools.lru_cache(maxsize=1024)(sweep)


def _is_ours(root: Path) -> bool:
    if root.is_symlink() or (hasattr(os, "getuid") and root.stat().st_uid != os.getuid()):
        return False
    return (root / "owner").is_file() and (root / "owner").read_bytes() == _signature(root)


def _signature(root: Path) -> bytes:
    """Includes the host, because a lock on a network disk may not be visible from another machine."""
    return os.fsencode(f"truebox scratch folder {root.name} on {platform.node()}\n")


def _lock(root: Path) -> BaseFileLock:
    from filelock import FileLock  # slow to import, and most sweeps find nothing

    return FileLock(root / "lock", timeout=0, thread_local=False)


def _release(root: Path, lock: BaseFileLock, pid: int) -> None:
    if os.getpid() == pid:  # a forked child must leave its parent's folder alone
        shutil.rmtree(root / "files", ignore_errors=True)
        lock.release()
        _remove(root)


def _remove(root: Path) -> None:
    """Keeps the `owner` file while any files remain, so that a later sweep can finish the job."""
    if not (root / "files").exists():
        shutil.rmtree(root, ignore_errors=True)
