"""What goes into the gate, and what comes out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from truebox.detections import Result
from truebox.errors import BadInput, Status
from truebox.plan import Ran


@dataclass(frozen=True)
class Rules:
    """The two thresholds that users may move."""

    conf: float = 0.3
    min_agreement: float = 0.95

    def __post_init__(self) -> None:
        if not 0.01 <= self.conf <= 1:
            raise BadInput(f"conf is {self.conf}, which is not between 0.01 and 1.", "Give a score, such as 0.3.")
        if not 0 < self.min_agreement <= 1:
            raise BadInput(f"The least agreement is {self.min_agreement}.", "Give a fraction, such as 0.95.")


@dataclass(frozen=True)
class Observed:
    """One side: a result for each image, down to the lowest scores.

    `cut` is the score at which saved results were cut. `unsound` lists faults seen while running that belong to no
    one result, and `recipe` says which recipe was used and where it came from.
    """

    results: Sequence[Result]
    ran: Ran
    cut: float | None = None
    has_scores: bool = True
    unsound: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    recipe: str | None = None

    def pick(self, indices: Sequence[int]) -> Observed:
        return replace(self, results=[self.results[index] for index in indices])


@dataclass(frozen=True)
class Tally:
    """Of `count` confident detections, on both sides together, `agreed` found a partner."""

    name: str
    count: int
    agreed: int

    @property
    def agreement(self) -> float:
        return self.agreed / self.count


@dataclass(frozen=True)
class Verdict:
    """The gate's answer. It is true only for a pass.

    `detections` counts the confident ones on the side that has more. `broken` names the rules that did not hold, and
    `reasons` says why in sentences. `classes` and `worst_images` are sorted from the most disagreement.
    """

    verdict: Literal["pass", "fail", "inconclusive"]
    agreement: float | None
    fit: float | None
    drift: float | None
    images: int
    detections: int
    reasons: tuple[str, ...]
    reference: Ran
    candidate: Ran
    mask_fit: float | None = None
    broken: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    recipe: str | None = None
    classes: tuple[Tally, ...] = field(default=(), repr=False)
    worst_images: tuple[Tally, ...] = field(default=(), repr=False)

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    @property
    def status(self) -> Status:
        return {"pass": Status.OK, "fail": Status.FAIL, "inconclusive": Status.INCONCLUSIVE}[self.verdict]

    def __bool__(self) -> bool:
        return self.passed

    def failing(self, rule: str, *reasons: str) -> Verdict:
        """A copy that also breaks this rule, if there is a reason."""
        if not reasons:
            return self
        earlier = self.reasons if self.verdict == "fail" else ()
        broken = tuple(dict.fromkeys((*self.broken, rule)))
        return replace(self, verdict="fail", broken=broken, reasons=(*earlier, *reasons))

    def to_json(self) -> dict[str, Any]:
        return {key: list(value) if isinstance(value, tuple) else value for key, value in asdict(self).items()}
