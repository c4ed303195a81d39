"""What the user says about the subjects. Every command and function that reads a model takes the same words."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from truebox.errors import BadInput

if TYPE_CHECKING:
    from truebox.recipe import Recipe

Written = str | os.PathLike[str]


class Loading(TypedDict, total=False):
    """The keyword arguments for how a model is read. Each is the flag of the same name."""

    family: str | None
    recipe: Written | None
    labels: Written | None
    weights: Written | None
    python: Written | None
    trust_code: bool


class Reading(Loading, total=False):
    """Those of `Loading`, and those for what stands in front of the model."""

    aipp: Written | None
    input: str | None


class Comparing(Reading, total=False):
    """Those of `Reading`, and those for saved results. `results_size` is (height, width)."""

    results_size: tuple[int, int] | None
    results_conf: float | None


@dataclass(frozen=True)
class Overrides:
    """These take the place of what would be recognised. `input` is the format of the frames that `aipp` is given."""

    family: str | None = None
    recipe: Path | Recipe | None = None
    labels: Path | None = None
    results_size: tuple[int, int] | None = None
    results_conf: float | None = None
    weights: Path | None = None
    python: str | None = None
    trust_code: bool = False
    aipp: Path | None = None
    input: str | None = None

    def without_input_stage(self) -> Overrides:
        return replace(self, aipp=None, input=None)

    def keywords(self) -> Any:
        """Those that were given, as the keyword arguments of a job."""
        return {name: value for name, value in vars(self).items() if value != getattr(Overrides, name)}

    @classmethod
    def of(cls, **said: Unpack[Comparing]) -> Overrides:
        if unknown := sorted(said.keys() - Comparing.__annotations__.keys()):
            raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
        if said.get("family") and said.get("recipe"):
            raise BadInput("A recipe already says what the family would.", "Give --family or --recipe, not both.")
        fields: dict[str, Any] = dict(said)
        for name in ("recipe", "labels", "weights", "aipp"):
            fields[name] = Path(fields[name]) if fields.get(name) else None
        fields["python"] = os.fspath(fields["python"]) if fields.get("python") else None
        return cls(**fields)
