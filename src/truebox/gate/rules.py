"""The rules, and the sentences that say how one was broken. docs/gate.md gives the reasons for the numbers."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from statistics import NormalDist
from typing import Literal

import numpy as np
from scipy.special import bdtr

from truebox.detections import Result
from truebox.errors import BadInput
from truebox.gate.comparison import Comparison, compare
from truebox.gate.verdict import Observed, Rules, Tally, Verdict
from truebox.tensors import Array

MIN_FIT = 0.95
MIN_MASK_FIT = 0.965
MAX_DRIFT = 0.02
GROUP_AGREEMENT = 0.85
GROUP_SIGNIFICANCE = 1e-4
ENOUGH_DETECTIONS = 50
_MANY = 10
_THINNEST_CLASS = math.ceil(math.log(GROUP_SIGNIFICANCE) / math.log(1 - GROUP_AGREEMENT))
"""With fewer detections than this, a class would pass even if it lost them all."""

_MISSES = {
    "missing": "are missing from the candidate",
    "extra": "are in the candidate only",
    "score": "have the same box but a score more than 0.1 away",
    "class": "have the same box but another class",
    "box": "have a box that moved or changed size",
    "mask": "have the same box but another mask",
    "duplicate": "are duplicates",
}


def judge(reference: Observed, candidate: Observed, rules: Rules) -> Verdict:
    comparison = compare(reference, candidate, rules.conf)
    if not comparison.images and not comparison.unsound:
        cause = f" {comparison.skipped[0][0].label}: {comparison.skipped[0][1]}" if comparison.skipped else ""
        raise BadInput(f"The reference gave a result for none of the images.{cause}", "Check the images.")
    names = next((r.detections.names for r in (*reference.results, *candidate.results) if r.detections.names), ())
    tallies = comparison.tallies(names)
    counts = comparison.counts
    agreement = sum(tally.agreed for tally in tallies["image"]) / sum(counts) if sum(counts) else None
    fit, mask_fit = _median(comparison.overlaps()), _median(comparison.mask_overlaps())
    before, after = comparison.score_pairs()
    drift = _median(after - before) if comparison.by_score else None

    broken = {"soundness": [*_errors(comparison.unsound), *candidate.unsound]}
    enough = max(counts) >= ENOUGH_DETECTIONS
    if agreement is not None and (enough or (agreement == 0 and max(counts) >= _MANY)):
        broken |= {
            "agreement": _agreement(comparison, agreement, rules, tallies),
            "fit": _fit(fit, MIN_FIT, "Boxes") + _fit(mask_fit, MIN_MASK_FIT, "Masks"),
            "drift": _drift(drift),
            "groups": _groups(tallies),
            "images": _images(comparison),
        }
    reasons = [reason for sentences in broken.values() for reason in sentences]
    word: Literal["pass", "fail", "inconclusive"] = "fail" if reasons else "pass" if enough else "inconclusive"
    return Verdict(
        verdict=word,
        agreement=agreement,
        fit=fit,
        drift=drift,
        images=len(comparison.images) + len(comparison.unsound),
        detections=max(counts),
        reasons=(_too_few(comparison, rules),) if word == "inconclusive" else tuple(reasons),
        reference=reference.ran,
        candidate=candidate.ran,
        mask_fit=mask_fit,
        broken=tuple(rule for rule, sentences in broken.items() if sentences),
        notes=tuple(dict.fromkeys((*reference.notes, *candidate.notes, *_notes(comparison, rules, tallies["class"])))),
        recipe=reference.recipe or candidate.recipe,
        classes=tuple(tallies["class"]),
        worst_images=tuple(tally for tally in tallies["image"][:10] if tally.agreed < tally.count),
    )


def margin(verdict: Verdict, tried: int) -> float:
    """How far above the least agreement a candidate must be, when it is the pick of `tried` on one sample.

    It allows a 5% chance, shared among the candidates, of failing on another sample as large.
    """
    return NormalDist().inv_cdf(1 - 0.05 / max(1, tried)) * _spread(verdict)


def is_borderline(verdict: Verdict, rules: Rules) -> bool:
    """Whether luck could have put it on the wrong side of the least agreement. Only such candidates share the risk."""
    return verdict.agreement is not None and abs(verdict.agreement - rules.min_agreement) < 3 * _spread(verdict)


def _spread(verdict: Verdict) -> float:
    """Both samples are noisy, hence the 2. An object is counted once, though it is detected on both sides."""
    if verdict.agreement is None:
        return 0.0
    return math.sqrt(2 * verdict.agreement * (1 - verdict.agreement) / verdict.detections)


def _median(values: Array) -> float | None:
    return float(np.median(values)) if len(values) else None


def _listed(names: Iterable[str], most: int = 3) -> str:
    every = list(names)
    return ", ".join(every[:most]) + (f" and {len(every) - most} more" if len(every) > most else "")


def _errors(failed: Sequence[tuple[Result, str]]) -> list[str]:
    if not failed:
        return []
    where = _listed(result.label for result, _ in failed)
    return [f"The candidate has no sound result for {_count(len(failed), 'image')} ({where}): {failed[0][1]}"]


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _agreement(comparison: Comparison, agreement: float, rules: Rules, tallies: dict[str, list[Tally]]) -> list[str]:
    if agreement >= rules.min_agreement:
        return []
    ours, theirs = comparison.counts
    if not (ours and theirs) and agreement == 0:
        return [f"The reference has {ours or 'no'} confident detections and the candidate has {theirs or 'none'}."]
    misses = comparison.misses()
    kinds = "; ".join(f"{count} {_MISSES[kind]}" for kind, count in misses.most_common(3))
    classes, images = (
        ", ".join(f"{t.name} ({t.count - t.agreed} of {t.count})" for t in tallies[kind][:3] if t.agreed < t.count)
        for kind in ("class", "image")
    )
    return [
        f"Agreement is {agreement:.3f}, under {rules.min_agreement:g}: of the reference's {ours} confident detections "
        f"and the candidate's {theirs}, {misses.total()} have no partner. Of those, {kinds}.",
        f"The classes that differ most: {classes}. The images that differ most: {images}.",
    ]


def _fit(fit: float | None, least: float, what: str) -> list[str]:
    if fit is None or fit >= least:
        return []
    return [f"{what} are shifted or resized: partners overlap by a median IoU of {fit:.3f}, under {least}."]


def _drift(drift: float | None) -> list[str]:
    if drift is None or abs(drift) <= MAX_DRIFT:
        return []
    return [f"Scores are {'higher' if drift > 0 else 'lower'} by a median of {abs(drift):.3f}, more than {MAX_DRIFT}."]


def _groups(tallies: dict[str, list[Tally]]) -> list[str]:
    sentences = []
    for kind, opening in (("class", "Classes that"), ("size", "Sizes that"), ("via", "Gears and scales that")):
        bad = [t for t in tallies[kind] if bdtr(t.agreed, t.count, GROUP_AGREEMENT) < GROUP_SIGNIFICANCE]
        if bad:
            each = _listed((f"{t.name} ({t.agreement:.2f} of {t.count})" for t in bad), 5)
            sentences.append(f"{opening} agree clearly less than {GROUP_AGREEMENT}: {each}.")
    return sentences


def _images(comparison: Comparison) -> list[str]:
    wrong = [image.result.label for image in comparison.wholly_wrong()]
    if not wrong:
        return []
    return [f"On {_count(len(wrong), 'image')}, one side's strong detections are all absent: {_listed(wrong)}."]


def _too_few(comparison: Comparison, rules: Rules) -> str:
    found, images = max(comparison.counts), len(comparison.images)
    have = f"{_count(images, 'image')} gave {_count(found, 'confident detection')}"
    if not found:
        more = f"about {ENOUGH_DETECTIONS} more images that each show something that the model detects"
    else:
        more = f"about {_count(math.ceil((ENOUGH_DETECTIONS - found) * images / found), 'more image')} like these"
    return f"{have} (score {rules.conf:g} or more), and a verdict needs {ENOUGH_DETECTIONS}. Add {more}."


def _notes(comparison: Comparison, rules: Rules, classes: list[Tally]) -> Iterable[str]:
    if comparison.skipped:
        where = _listed(result.label for result, _ in comparison.skipped)
        yield f"Left out {_count(len(comparison.skipped), 'image')} ({where}): {comparison.skipped[0][1]}"
    for side, cut in zip(("reference", "candidate"), comparison.cuts, strict=True):
        if cut > rules.conf:
            yield f"The {side}'s detections count from a score of {cut:.2f}, which is 0.1 above the other side's cut."
    if not comparison.by_score:
        yield "The saved results have no scores, so scores were not compared."
    masked = {side.found.masks is not None for i in comparison.images for side, _, _ in i.sides() if len(side.found)}
    if len(masked) == 2:
        yield "Only one side has masks, so masks were not compared."
    if thin := sorted(tally.name for tally in classes if tally.count < _THINNEST_CLASS):
        yield f"Classes with too few detections to be judged on their own: {_listed(thin, 12)}."
