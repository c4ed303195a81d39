"""OpenVINO on the CPU."""

from __future__ import annotations

from typing import TYPE_CHECKING

from truebox.targets.base import Target

if TYPE_CHECKING:
    from truebox.targets.interface import Runtime


class OpenVinoTarget(Target):
    suffixes = (".xml",)

    def runtime(self) -> Runtime:
        from truebox.targets.openvino.runtime import OpenVino

        return OpenVino()
