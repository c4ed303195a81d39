"""The settings that one request may change."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from truebox.pipeline.subject import Settings
from truebox.serve.limits import HttpError

_SCHEDULING_HINTS = ("priority", "timeout")  # Triton's clients send these, and they change no result
_NAMES = ("conf", "iou")
_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_LONGEST_NUMBER = 40  # characters


def request_settings(defaults: Settings, has_nms: bool, parameters: Iterable[tuple[str, object]]) -> Settings:
    """The server's settings with a request's parameters applied. One that cannot be honoured is refused."""
    changes: dict[str, Any] = {}
    for name, value in parameters:
        if name in _SCHEDULING_HINTS:
            continue
        if name not in _NAMES:
            raise HttpError(400, f"There is no parameter called {name!r:.80}. A request may set conf and iou.")
        if name in changes:
            raise HttpError(400, f"The parameter {name} is given more than once.")
        if name == "iou" and not has_nms:
            raise HttpError(400, "This model has no NMS on the host for an IoU threshold to change. Leave out iou.")
        text = str(value).strip()
        if len(text) > _LONGEST_NUMBER or not _NUMBER.fullmatch(text) or float(text) > 1:
            raise HttpError(400, f"{name} is {value!r:.80}. Give a number from 0 to 1, such as 0.5.")
        changes[name] = float(text)
    return replace(defaults, **changes)
