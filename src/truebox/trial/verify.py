"""`verify`: one candidate against one reference."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from truebox.bundle.manifest import sha256
from truebox.errors import BadInput, Crashed, Refused
from truebox.families.classes import class_count
from truebox.gate.verdict import Observed, Rules, Verdict
from truebox.media.sources import Source
from truebox.overrides import Comparing, Overrides, Written
from truebox.pipeline.models import Planned
from truebox.pipeline.saved import Saved
from truebox.plan import Ran
from truebox.trial.canaries import Bundled
from truebox.trial.lab import Lab, Trial
from truebox.trial.reading import Resolved


def verify(
    reference: Written,
    candidate: Written,
    images: Source | Iterable[Source],
    *,
    batch: Sequence[int] = (),
    conf: float = Rules.conf,
    min_agreement: float = Rules.min_agreement,
    **reading: Unpack[Comparing],
) -> Verdict:
    """Does `candidate` see what `reference` sees, on these images? Each is a model, a bundle or saved results.

    `batch` lists batch sizes at which to try the candidate too. `results_size` is (height, width).
    """
    overrides = Overrides.of(**reading)
    with Lab(images, Rules(conf, min_agreement)) as lab:
        return try_pair(lab, *resolve_pair(lab, reference, candidate, overrides), batch).verdict


def resolve_pair(lab: Lab, reference: Written, candidate: Written, overrides: Overrides) -> tuple[Resolved, Resolved]:
    """`--family` and `--recipe` describe the first of the two that is a bare model."""
    on_chip = [os.fspath(side).lower().removesuffix("@ascend").endswith(".om") for side in (reference, candidate)]
    no_aipp = replace(overrides, aipp=None, input=None)  # AIPP is the candidate's, unless only the reference is an .om
    trusted = lab.resolve(reference, overrides if on_chip == [True, False] else no_aipp)
    overrides = no_aipp if on_chip == [True, False] else overrides
    if trusted.signature is not None:
        overrides = replace(overrides, family=None, recipe=None)
    tried = lab.resolve(candidate, overrides, like=trusted)
    if isinstance(trusted.subject, Saved) and not trusted.subject.names:
        trusted = replace(trusted, subject=replace(trusted.subject, names=tried.subject.names))
    counts = [class_count(side.recipe) if side.recipe else None for side in (trusted, tried)]
    if None not in counts and counts[0] != counts[1] and set(counts) != {80, 91}:  # COCO, numbered in two ways
        raise BadInput(
            f"These are different models: {trusted.label} has {counts[0]} classes and {tried.label} has {counts[1]}.",
            "To compare a retrained model with the old one, use `truebox eval --baseline`.",
        )
    if trusted.recipe and tried.recipe and (trusted.recipe.masks is None) != (tried.recipe.masks is None):
        segmenter, detector = (trusted, tried) if trusted.recipe.masks else (tried, trusted)
        raise BadInput(
            f"These models do different tasks: {segmenter.label} gives masks, and {detector.label} only boxes.",
            "If the masks were lost in the export, export again. To compare boxes alone, use `truebox eval`.",
        )
    return _without_canaries(_at_bundled_size(trusted, tried)), _without_canaries(tried)


def try_pair(lab: Lab, reference: Resolved, candidate: Resolved, batches: Sequence[int] = ()) -> Trial:
    """A candidate that will not load, or dies on everything, has failed; such a reference is an error."""
    trusted = lab.observe(reference, doing="Running the reference")
    try:
        return lab.trial(trusted, candidate, batches)
    except (Refused, Crashed) as error:
        nothing = Observed([], Ran("nothing"))
        verdict = Verdict("fail", None, None, None, 0, 0, (), trusted.ran, nothing.ran, recipe=trusted.recipe)
        return Trial(
            verdict.failing("soundness", f"The candidate does not run: {error}"), trusted.pick(()), nothing, ()
        )


def _without_canaries(side: Resolved) -> Resolved:
    return replace(side, subject=replace(side.subject, replay=False)) if isinstance(side.subject, Bundled) else side


def _at_bundled_size(reference: Resolved, candidate: Resolved) -> Resolved:
    """A bundle built with `--size` is another model, whose reference is the resized graph."""
    model, bundled = reference.subject, candidate.subject
    if not (isinstance(model, Planned) and isinstance(bundled, Bundled)):
        return reference
    resize = next((step for step in bundled.bundle.compiled.plan.rewrites if step.name == "resize"), None)
    if resize is None or sha256(Path(model.path)) != bundled.bundle.manifest.source_sha256:
        return reference
    size = f"{resize.options['height']}x{resize.options['width']}"
    note = f"The bundle was built at {size}, so the reference is resized to match."
    return replace(
        reference, subject=model.but(rewrites=(*model.plan.rewrites, resize)), notes=(*reference.notes, note)
    )
