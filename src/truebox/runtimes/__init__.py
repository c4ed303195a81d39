"""The registry of runtimes. A vendor's package is imported only by its own module, on first use."""

from __future__ import annotations

import pkgutil

from truebox import plugins
from truebox.errors import BadInput, Unavailable
from truebox.runtimes.base import Runtime, Support

RUNTIMES = {
    "onnxruntime": "truebox.runtimes.onnxruntime:OnnxRuntime",
    "openvino": "truebox.runtimes.openvino:OpenVino",
    "onnxruntime-cuda": "truebox.runtimes.cuda:OnnxRuntimeCuda",
    "tensorrt": "truebox.runtimes.tensorrt:TensorRt",
    "ascend": "truebox.runtimes.ascend:Ascend",
    "simulated": "truebox.runtimes.simulated:Simulated",
}

NATIVE_SUFFIXES = {".xml": "openvino", ".engine": "tensorrt", ".plan": "tensorrt", ".trt": "tensorrt", ".om": "ascend"}
"""Files, other than ONNX, that a runtime loads as they are."""


def every_runtime() -> list[str]:
    """Ours, then those that other packages add."""
    return list(dict.fromkeys((*RUNTIMES, *plugins.offered("runtimes"))))


def int8_form(name: str) -> dict[str, bool]:
    """The options of the `int8` rewrite that this runtime needs."""
    return {"symmetric": True} if name == "tensorrt" else {}


def check_name(name: str) -> None:
    if name in RUNTIMES or name in every_runtime():
        return
    choices = f"Use one of: {', '.join(every_runtime())}."
    raise BadInput(f"There is no runtime called {name!r}.", choices)


def runtime(name: str) -> Runtime:
    check_name(name)
    if name not in RUNTIMES:
        from truebox.runtimes.plugged import Plugged

        return Plugged(name)
    try:
        return pkgutil.resolve_name(RUNTIMES[name])()
    except ImportError as error:
        raise Unavailable(
            f"The {name} runtime cannot be loaded: {error}.", "Reinstall truebox, or run `truebox doctor`."
        ) from error


def support_of(name: str) -> Support:
    return runtime(name).support()
