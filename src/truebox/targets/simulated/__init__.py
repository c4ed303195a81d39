"""Half precision, imitated on the CPU."""

from __future__ import annotations

from typing import TYPE_CHECKING

from truebox.targets.base import Target

if TYPE_CHECKING:
    from truebox.targets.interface import Runtime


class SimulatedTarget(Target):
    default_precision = "fp16"

    def runtime(self) -> Runtime:
        from truebox.targets.simulated.runtime import Simulated

        return Simulated()
