"""The place where trials run: the user's images, a worker process and a scratch folder."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from truebox import progress
from truebox.errors import BadInput
from truebox.gate.rules import judge
from truebox.gate.verdict import Observed, Rules, Verdict
from truebox.media.sample import take_sample
from truebox.media.sources import Item, Source, expand
from truebox.pipeline.isolated import Isolated
from truebox.pipeline.models import Compiled, Planned
from truebox.pipeline.saved import NOT_SAVED, Saved
from truebox.pipeline.subject import LOW_CONF, Settings, Subject
from truebox.pipeline.worker import Worker
from truebox.runtimes import int8_form
from truebox.trial import soundness
from truebox.trial.choice import MOST_IMAGES
from truebox.trial.reading import Overrides, Resolved
from truebox.trial.subjects import resolve, surprises, warn_of_unused


@dataclass(frozen=True)
class Trial:
    """A verdict with its evidence. Both sides hold the same images: the sample's `indices`."""

    verdict: Verdict
    reference: Observed
    candidate: Observed
    indices: tuple[int, ...]


class Lab:
    """`limit` caps how many of the images are used. Identical files count once, unless `copies` are wanted."""

    def __init__(
        self, images: Source | Iterable[Source], rules: Rules, limit: int | None = None, copies: bool = False
    ) -> None:
        self.rules, self.started = rules, time.monotonic()
        self._resolved: list[tuple[Resolved, Overrides]] = []
        self._offered = list(expand(images))  # type: ignore[arg-type]
        if not self._offered:
            raise BadInput("No images were given.", "Give a folder of images like those that the model will see.")
        with ExitStack() as stack:
            self.scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="truebox-")))
            self.worker = stack.enter_context(Worker())
            arguments = (self._offered, self.scratch / "frames", limit, copies)
            videos = any(item.is_video for item in self._offered)
            with progress.task("Reading the images"):
                self.sample = self.worker.call(take_sample, *arguments) if videos else take_sample(*arguments)
            self._resources = stack.pop_all()
        self.everything = tuple(range(len(self.sample.items)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, raised: object, *_: object) -> None:
        self._resources.close()
        if self._resolved and not raised:
            warn_of_unused(self._resolved[0][1], [side for side, _ in self._resolved])

    def thin(self, limit: int) -> None:
        """Uses fewer of the images from here on. Earlier observations no longer line up with the sample."""
        self.sample = self.sample.thinned(limit)
        self.everything = tuple(range(len(self.sample.items)))

    def resolve(self, written: str | os.PathLike[str], overrides: Overrides, like: Resolved | None = None) -> Resolved:
        """A float graph that is asked to run in int8 is quantised, on the tuning images."""
        step = max(1, len(self.sample.items) // MOST_IMAGES)
        resolved = resolve(written, overrides, self.sample.items[::step], self.worker, like)
        self._resolved.append((resolved, overrides))
        subject = resolved.subject
        if isinstance(subject, Planned) and resolved.precision == "int8" and not resolved.is_quantised:
            plan = subject.plan.then("int8", **int8_form(subject.plan.runtime))
            return replace(resolved, subject=Planned(subject.path, plan, tuple(self.sample.pick(self.sample.tuning))))
        return resolved

    def open(self, subject: Subject) -> Isolated:
        """Opens it in the lab's worker, in place of the last one."""
        with progress.task("Loading the model"):
            return Isolated(subject, self.worker)

    def observe(
        self, side: Resolved | Subject, indices: Sequence[int] | None = None, doing: str = "Running"
    ) -> Observed:
        """Runs a subject on these images of the sample, or on all."""
        items = self.sample.pick(self.everything if indices is None else indices)
        subject = side.subject if isinstance(side, Resolved) else side
        if isinstance(subject, Saved):
            observed = self._replay(subject, items)
            return replace(observed, notes=side.notes + observed.notes) if isinstance(side, Resolved) else observed
        running = self.open(subject)
        stream = running.stream(items, Settings(conf=LOW_CONF, strict=True))
        observed = Observed(
            list(progress.track(stream, doing, len(items))), running.ran, unsound=soundness.deaths(running)
        )
        if isinstance(side, Resolved):
            detail = "; ".join(filter(None, (observed.ran.detail, side.provenance)))
            observed = replace(observed, ran=replace(observed.ran, detail=detail))
            return replace(observed, notes=side.notes + surprises(side, observed.ran), recipe=side.recipe_sentence)
        return observed

    def trial(
        self,
        reference: Observed,
        candidate: Resolved | Subject,
        batches: Sequence[int] = (),
        doing: str = "Running the candidate",
    ) -> Trial:
        """The whole gate: the images, then each batch size, then the probes. `reference` covers the whole sample.

        A candidate that was calibrated is judged only on the images that it has not seen.
        """
        subject = candidate.subject if isinstance(candidate, Resolved) else candidate
        indices = self.sample.judging if isinstance(subject, Planned | Compiled) and subject.tuned else self.everything
        observed, trusted = self.observe(candidate, indices, doing), reference.pick(indices)
        if isinstance(subject, Saved):
            if batches:
                raise BadInput("Saved results cannot be run at other batch sizes.", "Leave out --batch.")
            listed = [row for row, result in enumerate(observed.results) if result.error != NOT_SAVED]
            indices = tuple(indices[row] for row in listed)
            observed, trusted = observed.pick(listed), trusted.pick(listed)
            return Trial(judge(trusted, observed, self.rules), trusted, observed, indices)
        verdict = judge(trusted, observed, self.rules)
        running, items = self.open(subject), self.sample.pick(indices)
        for batch in sorted(set(batches) - {1}):
            verdict = verdict.failing("soundness", *soundness.in_batches(running, items, observed, batch, self.rules))
        if "soundness" not in verdict.broken:
            with progress.task("Trying awkward images"):
                verdict = verdict.failing("soundness", *soundness.on_probes(running, items, trusted))
        return Trial(verdict, trusted, observed, indices)

    def _replay(self, saved: Saved, items: Sequence[Item]) -> Observed:
        """Pairs with every image offered, copies too, since some formats count their way through the folder."""
        offered = [item for item in self._offered if not item.is_video]
        offered += [item for item in self.sample.items if item.frame is not None]
        with saved.open() as replay:
            results = {(r.source, r.frame): r for r in replay.stream(offered, Settings(conf=0))}
            read = replay.read
            assert read is not None
            notes = [read.pairing, *read.notes]
            if read.cut is not None and saved.conf is None:
                notes.append(f"Their lowest score, {read.cut:.3g}, is taken as their cut. Set it with --results-conf.")
            picked = [results.get((item.source, item.frame)) or replay.blank(item) for item in items]
            return Observed(picked, replay.ran, read.cut, read.has_scores, notes=tuple(notes))
