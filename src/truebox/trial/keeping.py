"""Turns a plan that passed its trial into a bundle."""

from __future__ import annotations

from pathlib import Path

import cv2

from truebox.bundle.manifest import Machine, read_bundle
from truebox.bundle.write import write_bundle
from truebox.media.images import read_picture
from truebox.media.resize import resize
from truebox.media.sources import Item
from truebox.pipeline.models import Compiled
from truebox.pipeline.subject import Settings
from truebox.trial.canaries import CANARY_CONF, Bundled
from truebox.trial.lab import Lab, Trial

CANARIES = 4
_LONGEST_SIDE = 1024


def keep(lab: Lab, compiled: Compiled, source: Path, trial: Trial, output: Path, *, canaries: bool = True) -> None:
    """`compiled` must be the very files that `trial` ran. The canaries are the images richest in strong detections."""
    strong = [int((result.detections.scores >= 0.5).sum()) for result in trial.candidate.results]
    richest = sorted(range(len(strong)), key=lambda row: -strong[row])[: CANARIES if canaries else 0]
    usable = [trial.indices[row] for row in richest if not trial.candidate.results[row].error]
    images = [lab.worker.call(_small_copy, item) for item in lab.sample.pick(usable)]
    results = lab.open(compiled).stream([Item("canary", "", image) for image in images], Settings(CANARY_CONF, batch=1))
    expected = [(image, result.detections) for image, result in zip(images, results, strict=True)]
    machine = lab.worker.call(Machine.here, compiled.plan.runtime)
    write_bundle(output, compiled, source, trial.verdict.to_json(), machine, expected)
    # One image through each gear fills the cache, so that even the first run starts quickly.
    by_gear = {result.via: index for index, result in zip(trial.indices, trial.candidate.results, strict=True)}
    running = lab.open(Bundled(read_bundle(output.absolute())))
    list(running.stream(lab.sample.pick(by_gear.values()), Settings(batch=1)))


def _small_copy(item: Item) -> bytes:
    """Encoded afresh, so that no metadata, such as where a photo was taken, goes with it."""
    picture = read_picture(item.content)
    ratio = min(1, _LONGEST_SIDE / max(picture.width, picture.height))
    pixels = resize(picture.pixels, max(1, round(picture.width * ratio)), max(1, round(picture.height * ratio)), "area")
    return cv2.imencode(".jpg", pixels[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes()
