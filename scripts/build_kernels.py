"""The build hook that compiles `src/truebox/kernels.c`.

The compiler is the one in the `ziglang` wheel, which pip fetches for the build and then discards. The library uses
neither Python's headers nor the system's, so the machine needs no tools of its own.
"""

from __future__ import annotations

import os
import platform
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_SOURCE = Path(__file__).parent.parent / "src" / "truebox" / "kernels.c"
_SYSTEMS = {"linux": "linux-gnu.2.17", "darwin": "macos.11.0", "win32": "windows-gnu"}
# The oldest processors that the runtimes support, whichever machine builds the wheel.
_X86, _ARM = ("x86_64", "x86_64_v2"), ("aarch64", "baseline")
_PROCESSORS = {"x86_64": _X86, "amd64": _X86, "aarch64": _ARM, "arm64": _ARM}


def compile_kernels(folder: Path, system: str, machine: str) -> Path:
    """Compiles into `folder`, for values of `sys.platform` and `platform.machine()`. Returns the library."""
    if system not in _SYSTEMS or machine.lower() not in _PROCESSORS:
        raise RuntimeError(f"truebox runs on Linux, macOS and Windows, on x86-64 or Arm64. This is {system} {machine}.")
    architecture, processor = _PROCESSORS[machine.lower()]
    # An extension module's suffix lets importlib find the file.
    library = (
        folder / f"_truebox_kernels_{zlib.crc32(_SOURCE.read_bytes()):08x}{'.pyd' if system == 'win32' else '.so'}"
    )
    target = ["-target", f"{architecture}-{_SYSTEMS[system]}", f"-mcpu={processor}"]
    options = ["-shared", "-fPIC", "-s", "-O3", "-ffp-contract=off", "-fno-stack-protector"]
    caches = dict.fromkeys(["ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"], str(folder / "cache"))
    command = [sys.executable, "-m", "ziglang", "cc", *target, *options, str(_SOURCE), "-o", str(library)]
    subprocess.run(command, check=True, env=os.environ | caches)
    return library


class KernelsHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._folder = tempfile.TemporaryDirectory()
        library = compile_kernels(Path(self._folder.name), sys.platform, platform.machine())
        build_data["force_include"][str(library)] = library.name
        build_data.update(pure_python=False, infer_tag=True)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._folder.cleanup()
