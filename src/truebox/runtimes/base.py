"""What every runtime provides. Compiling is apart from loading, so that a bundle can hold the native model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from truebox.errors import Unavailable
from truebox.plan import Plan, Precision, Ran
from truebox.tensors import Infer, TensorSpec

if TYPE_CHECKING:
    import onnx_ir as ir


@dataclass(frozen=True)
class Support:
    """What a runtime can do on this machine. `deploys` is false for one that only imitates a device."""

    runtime: str
    version: str
    device: str
    precisions: tuple[Precision, ...]
    deploys: bool = True

    def require(self, plan: Plan) -> None:
        if plan.device != 0:
            raise Unavailable(f"{self.runtime} has no device {plan.device}: it runs on the CPU.", "Leave out --device.")
        if plan.precision not in self.precisions:
            raise Unavailable(
                f"{self.runtime} cannot run {plan.precision} on {self.device}.",
                f"Use {' or '.join(self.precisions)}.",
            )


class Engine(ABC):
    """A loaded model."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]

    @property
    @abstractmethod
    def ran(self) -> Ran: ...

    def cache_in(self, folder: Path) -> None:  # noqa: B027  (only some runtimes compile as they load)
        """Offers a folder in which to keep, and look for, whatever is compiled from now on."""

    @abstractmethod
    def stream(self) -> Infer:
        """A way to run the model that may be used at the same time as the other streams, by one thread at a time.

        Its outputs are valid until its next call.
        """


class Runtime(ABC):
    @abstractmethod
    def support(self) -> Support: ...

    @abstractmethod
    def compile(self, model: ir.Model, plan: Plan, folder: Path) -> Path:
        """Writes the native model into `folder`, and returns the file that `load` takes."""

    @abstractmethod
    def load(self, path: Path, plan: Plan) -> Engine: ...
