"""`run`: sources in, a results file out."""

from __future__ import annotations

import hashlib
import logging
import time
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from truebox import progress
from truebox.bundle.manifest import MANIFEST, is_bundle, read_bundle, sha256
from truebox.detect.detector import resolve_alone
from truebox.detect.drawing import Drawing
from truebox.errors import BadInput
from truebox.formats.writers import Format, open_writer
from truebox.media.sources import Item, expand
from truebox.pipeline.isolated import Isolated
from truebox.pipeline.subject import Settings
from truebox.pipeline.worker import Worker
from truebox.plan import Ran
from truebox.trial.choice import MOST_IMAGES
from truebox.trial.reading import Overrides, Resolved
from truebox.trial.subjects import parse, surprises

log = logging.getLogger("truebox")
_ERRORS_SHOWN = 10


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
    out: Path | None,
    format: Format,
    settings: Settings,
    overrides: Overrides,
    draw: Path | None = None,
    resume: bool = False,
) -> Summary:
    with ExitStack() as stack:
        items = _listed(sources, draw)
        model = parse(subject)[0]
        inputs = [model, *_weights(model), overrides.labels, overrides.recipe, *(item.content for item in items)]
        if is_bundle(model) and out and out.is_file() and out.resolve().parent == model.resolve():
            inputs += [model / name for name in (MANIFEST, *read_bundle(model).manifest.files)]
        _protect(out, (path for path in inputs if isinstance(path, Path)))
        resolved = resolve_alone(subject, overrides, items[:MOST_IMAGES], worker)
        running = Isolated(resolved.subject, worker) if resolved.recipe else resolved.subject.open()
        if resolved.recipe and settings.iou is not None:  # refused now, while an earlier output is still whole
            list(running.stream([], Settings(iou=settings.iou)))
        drawer = stack.enter_context(Drawing(draw)) if draw else None
        writer = stack.enter_context(open_writer(format, out, settings=_identity(resolved, settings), resume=resume))
        waiting = deque(_remaining(items, writer.done))
        counts = Counter(failed=writer.failed)
        total = None if any(item.is_video for item in waiting) else len(waiting)
        started = time.perf_counter()
        for result in progress.track(running.stream(list(waiting), settings), "Detecting", total):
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


def _listed(sources: Sequence[str], draw: Path | None) -> list[Item]:
    """Each source once. Drawings from an earlier run, in a folder under a source, are not sources."""
    unique: dict[str, Item] = {}
    for item in expand(sources):
        unique.setdefault(item.source, item)
    items = list(unique.values())
    if draw is None:
        return items
    folder = draw.resolve()
    outside = [i for i in items if not (isinstance(i.content, Path) and i.content.resolve().is_relative_to(folder))]
    if len(outside) < len(items) and (not outside or any(Path(s).resolve().is_relative_to(folder) for s in sources)):
        raise BadInput(f"The folder for drawings, {draw}, holds the sources.", "Draw into another folder.")
    return outside


def _weights(model: Path) -> list[Path]:
    """The files beside a model in which exporters keep its weights."""
    return [model.parent / f"{model.stem}.bin", model.parent / f"{model.name}.data"]


def _protect(out: Path | None, inputs: Iterable[Path]) -> None:
    if out is not None and out.is_file() and any(path.exists() and out.samefile(path) for path in inputs):
        raise BadInput(f"{out} is one of the inputs, and writing results would destroy it.", "Choose another -o.")


def _identity(resolved: Resolved, settings: Settings) -> dict[str, object]:
    """What must be the same for two runs to be parts of one."""
    path, runtime_name, precision = parse(resolved.label)
    files = [file for file in (path, path / MANIFEST, *_weights(path)) if file.is_file()]
    recipe = resolved.recipe.but(origin="").model_dump_json() if resolved.recipe else ""
    return {
        "model": "".join(sha256(file)[:16] for file in files),
        "runtime": runtime_name,
        "precision": precision,
        "recipe": hashlib.sha256(recipe.encode()).hexdigest()[:16],
        "conf": settings.conf,
        "iou": settings.iou,
    }


def _remaining(items: Iterable[Item], done: Collection[tuple[str, int | None]]) -> Iterator[Item]:
    following: dict[str, int] = {}
    for source, frame in done:
        if frame is not None:
            following[source] = max(following.get(source, 0), frame + 1)
    for item in items:
        if (item.source, None) not in done:
            yield replace(item, frame=following[item.source]) if item.source in following else item
