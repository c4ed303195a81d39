"""`run`: sources in, a results file out."""

from __future__ import annotations

import hashlib
import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from truebox import progress
from truebox.bundle.manifest import MANIFEST, is_bundle, read_bundle, sha256
from truebox.detect.detector import resolve_alone
from truebox.detect.drawing import Drawing
from truebox.detect.listing import Listing
from truebox.errors import BadInput
from truebox.formats.filesystems import local_path
from truebox.formats.writers import Format, open_writer
from truebox.media.folders import SUFFIXES
from truebox.media.sources import Item
from truebox.pipeline.isolated import Isolated
from truebox.pipeline.subject import Running, Settings
from truebox.pipeline.worker import Worker
from truebox.plan import Ran
from truebox.trial.choice import MOST_IMAGES
from truebox.trial.reading import Overrides, Resolved
from truebox.trial.subjects import parse, surprises

log = logging.getLogger("truebox")
_ERRORS_SHOWN = 10

Elsewhere = Callable[[Resolved, Listing, Settings], Running]
"""Opens a subject on other machines, which can also read sources at an address."""


@dataclass(frozen=True)
class Summary:
    """`failed` includes the failures of a run that this one resumed, and `resumed` counts that run's results."""

    images: int
    detections: int
    failed: int
    resumed: int
    seconds: float
    ran: Ran


def run(
    worker: Worker,
    subject: str,
    sources: Sequence[str],
    out: str | None,
    format: Format,
    settings: Settings,
    overrides: Overrides,
    draw: Path | None = None,
    resume: bool = False,
    elsewhere: Elsewhere | None = None,
) -> Summary:
    with ExitStack() as stack:
        listing = Listing.of(sources, draw, addresses=elsewhere is not None)
        model = parse(subject)[0]
        _protect(out, model, overrides, listing)
        with listing.sample(0 if is_bundle(model) else MOST_IMAGES) as sample:
            resolved = resolve_alone(subject, overrides, sample, worker)
        for flag, given in (("--iou", settings.iou), ("--batch", settings.batch)):
            if given is not None and resolved.recipe is None:
                log.warning("%s was not used: it is for a model, and not for saved results.", flag)
        if elsewhere:
            worker.close()
            running = stack.enter_context(elsewhere(resolved, listing, settings))
        else:
            with progress.task("Loading the model"):
                running = Isolated(resolved.subject, worker) if resolved.recipe else resolved.subject.open()
        if resolved.recipe and settings.iou is not None:  # refused now, while an earlier output is still whole
            list(running.stream([], Settings(iou=settings.iou)))
        drawer = stack.enter_context(Drawing(draw)) if draw else None
        masks = resolved.recipe is None or resolved.recipe.masks is not None
        identity = _identity(resolved, settings)
        writer = stack.enter_context(open_writer(format, out, settings=identity, resume=resume, masks=masks))
        listing = listing.without(writer.done)
        waiting: deque[Item] = deque()
        counts = Counter(failed=writer.failed)
        started = time.perf_counter()
        for result in progress.track(running.stream(_noted(listing, waiting), settings), "Detecting", listing.total):
            while waiting[0].source != result.source:
                waiting.popleft()
            if drawer:  # first, so that a result which is written has been drawn
                drawer.write(waiting[0], result)
            writer.write(result, waiting[0].stem)
            counts.update(images=1, detections=len(result.detections), failed=bool(result.error))
            if result.error and counts["failed"] - writer.failed <= _ERRORS_SHOWN:
                log.warning("%s: %s", result.label, result.error)
        counts.update(failed=len(drawer.lost) if drawer else 0)
        seconds, ran = time.perf_counter() - started, running.ran
    for surprise in surprises(resolved, ran):
        log.warning("%s", surprise)
    return Summary(counts["images"], counts["detections"], counts["failed"], len(writer.done), seconds, ran)


def _noted(items: Iterable[Item], waiting: deque[Item]) -> Iterator[Item]:
    for item in items:
        waiting.append(item)
        yield item


def weights(model: Path) -> list[Path]:
    """The files beside a model in which exporters keep its weights."""
    return [model.parent / f"{model.stem}.bin", model.parent / f"{model.name}.data"]


def _protect(written: str | None, model: Path, overrides: Overrides, listing: Listing) -> None:
    if written is None:
        return
    local = local_path(written)
    if local is None:
        destroys = any(item.source == written for item in listing.first)
    elif (out := Path(local)).is_file():
        inputs = [model, *weights(model), overrides.labels, overrides.recipe, *(i.content for i in listing.first)]
        if is_bundle(model) and out.resolve().parent == model.resolve():
            inputs += [model / name for name in (MANIFEST, *read_bundle(model).manifest.files)]
        destroys = any(isinstance(path, Path) and path.exists() and out.samefile(path) for path in inputs)
    else:
        return
    if destroys or (listing.rest and written.lower().endswith(SUFFIXES)):
        raise BadInput(f"{written} is one of the inputs, and writing results would destroy it.", "Choose another -o.")


def _identity(resolved: Resolved, settings: Settings) -> dict[str, object]:
    """What must be the same for two runs to be parts of one."""
    path, runtime_name, precision = parse(resolved.label)
    files = [file for file in (path, path / MANIFEST, *weights(path)) if file.is_file()]
    recipe = resolved.recipe.but(origin="").model_dump_json() if resolved.recipe else ""
    return {
        "model": "".join(sha256(file)[:16] for file in files),
        "runtime": runtime_name,
        "precision": precision,
        "recipe": hashlib.sha256(recipe.encode()).hexdigest()[:16],
        "conf": settings.conf,
        "iou": settings.iou,
    }
