"""The bookkeeping of a build: each plan is compiled, gated and timed once, within the budget."""

from __future__ import annotations

import statistics
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from truebox import progress
from truebox.builder.outcome import Candidate
from truebox.builder.wishes import Wishes
from truebox.errors import Crashed, Declined, Refused, TrueboxError, Unavailable
from truebox.gate.rules import margin
from truebox.gate.verdict import Observed
from truebox.measure import timing
from truebox.pipeline.isolated import Isolated
from truebox.pipeline.models import Compiled, Planned
from truebox.pipeline.subject import Settings
from truebox.trial.lab import Lab, Trial

_TIMED_IMAGES = 32
_FINALISTS, _ROUNDS = 3, 5
_CLOSE = 0.8
"""A candidate with this share of the best one's speed may, given how noisy timing is, really be the faster."""
_CLEARLY_FASTER = 1.03
"""What a candidate that agrees less must gain to be worth it."""


@dataclass(eq=False)
class Attempt:
    """`problem` says why it has no trial, or why it is out though its trial passed."""

    name: str
    subject: Planned
    compiled: Compiled | None = None
    trial: Trial | None = None
    problem: str | None = None
    images_per_second: float | None = None
    latency_ms: float | None = None

    @property
    def agreement(self) -> float:
        return (self.trial and self.trial.verdict.agreement) or 0.0


class Search:
    def __init__(self, lab: Lab, reference: Observed, wishes: Wishes, deadline: float) -> None:
        self.lab, self.reference, self.wishes, self.deadline = lab, reference, wishes, deadline
        self.attempts: list[Attempt] = []
        self.skipped: list[str] = []
        self._longest = 0.0
        usable = [item for item, result in zip(lab.sample.items, reference.results, strict=True) if not result.error]
        self._timed = usable[:: max(1, len(usable) // _TIMED_IMAGES)][:_TIMED_IMAGES]
        self._seconds = min(0.5, wishes.budget / 200)

    def has_time(self, name: str, attempts: float = 1) -> bool:
        """Whether this much more fits, with time left to race and to write. If not, `name` is recorded as skipped."""
        fits = time.monotonic() + self._longest * (attempts + 1) < self.deadline
        if not fits:
            self.skipped.append(name)
        return fits

    def attempt(self, name: str, subject: Planned, cost: float = 1) -> Attempt | None:
        """None if there is no time for `cost` ordinary attempts. Until something passes, there always is."""
        if self.best and not self.has_time(name, cost):
            return None
        started, attempt = time.monotonic(), Attempt(name, subject)
        self.attempts.append(attempt)
        try:
            with progress.task(f"Compiling {name}"):
                folder = self.lab.scratch / f"candidate-{len(self.attempts)}"
                attempt.compiled = self.lab.worker.call(subject.compile, folder)
            attempt.trial = self.lab.trial(self.reference, attempt.compiled, subject.plan.batch_gears, f"Trying {name}")
            ran = attempt.trial.verdict.candidate.precision
            if ran != subject.plan.precision:
                attempt.problem = f"It was to run in {subject.plan.precision}, and ran in {ran}."
            if "soundness" not in attempt.trial.verdict.broken:
                attempt.images_per_second, attempt.latency_ms = self._time(self.lab.open(attempt.compiled))
        except (Refused, Declined, Crashed, Unavailable) as error:
            attempt.problem = error.message
        self._longest = max(self._longest, (time.monotonic() - started) / cost)
        return attempt

    def speed(self, attempt: Attempt) -> float:
        """By the user's goal; more is better."""
        if self.wishes.goal == "latency":
            return 1000 / attempt.latency_ms if attempt.latency_ms else 0.0
        return attempt.images_per_second or 0.0

    def shortfall(self, attempt: Attempt) -> float:
        """How much more agreement it needs, to be safe as the pick of those tried. A plan that was given needs none."""
        if attempt.trial is None or self.wishes.plan:
            return 0.0
        tried = sum(other.trial is not None and other.agreement < 1 for other in self.attempts)
        return max(0.0, self.lab.rules.min_agreement + margin(attempt.trial.verdict, tried) - attempt.agreement)

    def passed(self, attempt: Attempt) -> bool:
        return bool(attempt.trial and attempt.trial.verdict and not attempt.problem and not self.shortfall(attempt))

    @property
    def best(self) -> Attempt | None:
        return max(filter(self.passed, self.attempts), key=self.speed, default=None)

    def race(self) -> Attempt | None:
        """Times the closest again, in turns, each in its own process. Of those about as fast, the truest wins."""
        best = self.best
        if best is None:
            return None
        close = [a for a in self.attempts if self.passed(a) and self.speed(a) >= _CLOSE * self.speed(best)]
        finalists = sorted(close, key=self.speed, reverse=True)[:_FINALISTS]
        if len(finalists) > 1 and time.monotonic() + self._longest < self.deadline:
            try:
                self._race(finalists)
            except TrueboxError:
                self.skipped.append("the race of the finalists, in which a worker failed")
        fastest = max(map(self.speed, finalists))
        level = [attempt for attempt in finalists if self.speed(attempt) * _CLEARLY_FASTER >= fastest]
        return max(level, key=lambda attempt: (round(attempt.agreement, 2), self.speed(attempt)))

    def _race(self, finalists: Sequence[Attempt]) -> None:
        times: dict[Attempt, list[tuple[float, float]]] = {attempt: [] for attempt in finalists}
        with ExitStack() as stack:
            opened = [stack.enter_context(Isolated(attempt.compiled)) for attempt in finalists if attempt.compiled]
            for _ in progress.track(range(_ROUNDS), "Racing the finalists", _ROUNDS):
                started = time.monotonic()
                for attempt, running in zip(finalists, opened, strict=True):
                    times[attempt].append(self._time(running, warm=bool(times[attempt])))
                if 2 * time.monotonic() - started + 2 > self.deadline:
                    break
        for attempt, rounds in times.items():
            attempt.images_per_second, attempt.latency_ms = map(statistics.median, zip(*rounds, strict=True))

    def _time(self, running: Isolated, warm: bool = True) -> tuple[float, float]:
        settings, for_latency = Settings(), self.wishes.goal == "latency"
        if not warm:
            running.call(timing.warm_up, self._timed * 2, settings)
        speed = running.call(timing.throughput, self._timed, settings, 0 if for_latency else self._seconds)
        singly = self._timed if for_latency else self._timed[::3]
        return speed, statistics.median(running.call(timing.latencies, singly, settings, self._seconds * for_latency))

    def row(self, attempt: Attempt, chosen: Attempt | None) -> Candidate:
        plan, verdict = attempt.subject.plan, attempt.trial and attempt.trial.verdict
        row = Candidate(attempt.name, plan.runtime, None, plan.precision, "fail")
        if verdict is None:
            return replace(row, reason=attempt.problem or "", brief="does not compile or run")
        row = replace(row, **{key: getattr(verdict.candidate, key) for key in ("runtime", "device", "precision")})
        row = replace(
            row, agreement=verdict.agreement, images_per_second=attempt.images_per_second, latency_ms=attempt.latency_ms
        )
        if not verdict.passed:
            brief = ", ".join(verdict.broken) or "too few detections"
            return replace(row, verdict=verdict.verdict, reason=" ".join(verdict.reasons), brief=brief)
        if attempt.problem:
            return replace(row, reason=attempt.problem, brief="did not run as asked")
        if shortfall := self.shortfall(attempt):
            reason = (
                f"It passes here, but may not on other images: with {verdict.detections} detections, the pick of "
                f"several needs an agreement of {attempt.agreement + shortfall:.3f}. More images would narrow that."
            )
            return replace(row, verdict="inconclusive", reason=reason, brief="too close to call")
        if attempt is chosen or chosen is None:
            return replace(row, verdict="pass")
        ratio = self.speed(chosen) / self.speed(attempt)
        if ratio < _CLEARLY_FASTER:
            return replace(row, verdict="pass", reason="It was no faster than the one chosen.", brief="no faster")
        return replace(
            row, verdict="pass", reason=f"The one chosen is {ratio:.2f} times as fast.", brief=f"{ratio:.2f}x slower"
        )
