"""A verdict holds for one machine. On another, a bundle first replays a few images whose answers it knows."""

from __future__ import annotations

import logging
from dataclasses import dataclass

import numpy as np

from truebox.bundle.cache import cache_for
from truebox.bundle.manifest import Bundle, Machine
from truebox.detections import Detections
from truebox.errors import Refused, Unavailable
from truebox.media.sources import Item
from truebox.pipeline.pipeline import Pipeline
from truebox.pipeline.subject import Settings

log = logging.getLogger("truebox")

CANARY_CONF = 0.1
"""Canaries keep their detections down to this score, so that a confident one can slip and still have a partner."""
_CONFIDENT = 0.3
_LEAST_AGREEMENT = 0.9


@dataclass(frozen=True)
class Bundled:
    """A bundle as a subject. The gate needs no canaries, so it turns `replay` off."""

    bundle: Bundle
    replay: bool = True

    @property
    def names(self) -> tuple[str, ...]:
        return self.bundle.compiled.names

    def open(self) -> Pipeline:
        manifest = self.bundle.manifest
        rebuild = f"Rebuild it here: truebox build {manifest.source} --images DIR -o {self.bundle.folder.name}"
        try:
            pipeline = self.bundle.compiled.open()
        except Unavailable as error:
            raise Unavailable(f"This bundle cannot run on this machine: {error.message}", rebuild) from None
        except Refused as error:
            if Machine.here(self.bundle.compiled.plan.runtime) == manifest.machine:
                raise
            raise Unavailable(f"This bundle cannot run on this machine: {error.message}", rebuild) from None
        here = Machine.here(self.bundle.compiled.plan.runtime)
        if folder := cache_for(self.bundle, here):
            pipeline.engine.cache_in(folder)
        if not self.replay or here == manifest.machine:
            return pipeline
        changes = (
            f"{key.replace('_', ' ')} {old} there, {getattr(here, key)} here"
            for key, old in manifest.machine
            if old != getattr(here, key)
        )
        moved = f"The bundle was verified on another machine ({'; '.join(changes)})"
        if not manifest.canaries:
            log.warning("%s and has no canaries, so nothing shows that it is right here. Run `truebox verify`.", moved)
        elif problem := self._disagreement(pipeline):
            pipeline.close()
            raise Unavailable(f"{moved}, and its canaries disagree here: {problem}", rebuild)
        else:
            log.info("%s. Its %d canaries agree here.", moved, len(manifest.canaries))
        return pipeline

    def _disagreement(self, pipeline: Pipeline) -> str | None:
        from truebox.gate.matching import Side, pair
        from truebox.gate.rules import MAX_DRIFT, MIN_FIT

        count = agreed = 0
        overlaps, changes = [], []
        for canary in self.bundle.manifest.canaries:
            result = pipeline.one(Item(canary.file, "", self.bundle.folder / canary.file), Settings(conf=CANARY_CONF))
            if result.error or not (result.width and result.height):
                return result.error
            rows = np.array(canary.detections, np.float32).reshape(-1, 6)
            expected = Detections(rows[:, :4], rows[:, 4], rows[:, 5].astype(np.int64))
            then, now = (
                Side.of(found, result.width, result.height, _CONFIDENT) for found in (expected, result.detections)
            )
            pairs = pair(then, now)
            count += int(then.confident.sum() + now.confident.sum())
            agreed += int(then.confident[pairs.reference].sum() + now.confident[pairs.candidate].sum())
            overlaps += pairs.iou.tolist()
            changes += (now.found.scores[pairs.candidate] - then.found.scores[pairs.reference]).tolist()
        if agreed < _LEAST_AGREEMENT * count:
            return f"only {agreed} of {count} confident detections have a partner."
        if overlaps and (np.median(overlaps) < MIN_FIT or abs(np.median(changes)) > MAX_DRIFT):
            return f"boxes overlap by {np.median(overlaps):.3f}, and scores moved by {np.median(changes):+.3f}."
        return None
