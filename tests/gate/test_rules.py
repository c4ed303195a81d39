"""Each rule has a bad build that it alone refuses, and harmless differences pass them all."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from truebox.detections import Detections, Result
from truebox.errors import BadInput
from truebox.gate.rules import judge, margin
from truebox.gate.verdict import Observed, Rules
from truebox.masks import Crop, Masks
from truebox.plan import Ran

NAMES = ("person", "car", "dog", "cat")
SIDE = 1000


def street(number):
    """Ten objects apart from each other. Cars and small boxes are each 1 in 40, so that agreement cannot see them."""
    rng = np.random.default_rng(number)
    corners = np.array([[x, y] for y in (50, 500) for x in range(20, 1000, 200)], np.float32)
    sides, classes = rng.uniform(100, 150, (10, 2)), rng.choice([0, 2, 3], 10)
    if number % 4 == 0:
        classes[0], sides[1] = 1, 20
    boxes = np.hstack([corners, corners + sides]).astype(np.float32)
    return Detections(boxes, rng.uniform(0.35, 0.95, 10).astype(np.float32), classes, None, NAMES)


def seen(change=lambda found, number: found, images=100, **fields):
    results = [Result(f"{n}.jpg", None, SIDE, SIDE, change(street(n), n)) for n in range(images)]
    return Observed(results, Ran("test"), **fields)


def verdict_on(change, images=100, **fields):
    return judge(seen(images=images), seen(change, images, **fields), Rules())


def grown(found, factor):
    centres = np.tile((found.boxes[:, :2] + found.boxes[:, 2:]) / 2, 2)
    return replace(found, boxes=centres + (found.boxes - centres) * factor)


def plus(found, boxes, score, class_id=0):
    return replace(
        found,
        boxes=np.vstack([found.boxes, np.array(boxes, np.float32)]),
        scores=np.append(found.scores, np.full(len(boxes), score, np.float32)),
        class_ids=np.append(found.class_ids, [class_id] * len(boxes)),
    )


def with_result(observed, row, **changes):
    results = list(observed.results)
    results[row] = replace(results[row], **changes)
    return replace(observed, results=results)


BAD = {
    "a fifth of the objects lost": (lambda f, n: f[:8], "agreement", "missing from the candidate"),
    "objects made up": (
        lambda f, n: plus(f, [[0, 800, 120, 920], [200, 800, 320, 920]], 0.45, (0, 2, 3)[n % 3]),
        "agreement",
        "candidate only",
    ),
    "every box twice": (lambda f, n: f[[*range(10), 8, 9]], "agreement", "duplicates"),
    "boxes 5% too large": (lambda f, n: grown(f, 1.05), "fit", "0.907"),
    "scores 0.05 lower": (lambda f, n: replace(f, scores=f.scores - 0.05), "drift", "lower"),
    "scores 0.05 higher": (lambda f, n: replace(f, scores=f.scores + 0.05), "drift", "higher"),
    "most cars lost": (lambda f, n: f[(f.class_ids != 1) | (n % 12 == 0)], "groups", "car"),
    "small boxes lost": (lambda f, n: f[f.boxes[:, 2] - f.boxes[:, 0] > 32], "groups", "small boxes"),
    "one image empty": (lambda f, n: f[: 0 if n == 7 else 10], "images", "7.jpg"),
    "one score NaN": (lambda f, n: plus(f, [[0, 0, 9, 9]], np.nan) if n == 3 else f, "soundness", "3.jpg"),
    "one box infinite": (lambda f, n: plus(f, [[0, 0, np.inf, 9]], 0.02) if n == 3 else f, "soundness", "infinite"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_build_breaks_its_own_rule_alone(name):
    change, rule, words = BAD[name]
    verdict = verdict_on(change)
    assert (verdict.verdict, verdict.broken, verdict.status, bool(verdict)) == ("fail", (rule,), 1, False)
    assert words in " ".join(verdict.reasons)


def test_a_bad_gear_is_a_group():
    candidate = seen(lambda f, n: f[:5] if n < 6 else f)
    assert judge(seen(), candidate, Rules()).passed
    for row in range(6):
        candidate = with_result(candidate, row, via=("shape gear 64x128",))
    verdict = judge(seen(), candidate, Rules())
    assert verdict.broken == ("groups",) and "shape gear 64x128" in verdict.reasons[0]


def test_a_crash_is_unsound_but_an_image_that_neither_can_read_is_left_out():
    lost = {"error": "It is truncated.", "width": None, "height": None, "detections": Detections.empty()}
    assert judge(seen(), with_result(seen(), 5, **lost), Rules()).broken == ("soundness",)
    both = judge(with_result(seen(), 5, **lost), with_result(seen(), 5, **lost), Rules())
    assert both.passed and both.images == 99 and "5.jpg" in both.notes[0]
    assert judge(seen(), seen(unsound=("It died.",)), Rules()).reasons == ("It died.",)
    with pytest.raises(BadInput, match="none of the images"):
        judge(*[with_result(seen(images=1), 0, **lost)] * 2, Rules())


def noisy(found, number):
    rng = np.random.default_rng(number)
    boxes = found.boxes + rng.normal(0, 0.3, (10, 4))
    return replace(found, boxes=boxes, scores=found.scores + rng.normal(0, 0.01, 10))


OUTSIDE = [[1100, 0, 1200, 50], [1100, 100, 1200, 150], [1100, 200, 1200, 250]]
SAME = lambda f, n: f  # noqa: E731
HARMLESS = {
    "row order": (SAME, lambda f, n: f[::-1]),
    "ties at the top-k edge": (
        lambda f, n: plus(f, [[0, 800, 50, 850]], 0.02),
        lambda f, n: plus(f, [[500, 800, 550, 850]], 0.02),
    ),
    "crossing the threshold": (
        lambda f, n: plus(f, [[0, 800, 50, 850]], 0.32),
        lambda f, n: plus(f, [[0, 800, 50, 850]], 0.25),
    ),
    "an NMS flip": (SAME, lambda f, n: plus(f, f.boxes[5:6] + 25, 0.4, f.class_ids[5]) if n % 10 == 0 else f),
    "rounding noise": (SAME, noisy),
    "padding rows": (SAME, lambda f, n: plus(f, [[0, 0, 0, 0]] * 20, 0)),
    "int32 labels": (SAME, lambda f, n: replace(f, class_ids=f.class_ids.astype(np.int32))),
    "clipping on one side": (
        lambda f, n: plus(f, [[-300, 900, 80, 1400]] * 2, 0.9),
        lambda f, n: plus(f, [[0, 900, 80, 1000]] * 2, 0.9),
    ),
    "boxes wholly outside the frame": (lambda f, n: f if n else plus(f[:0], OUTSIDE, 0.9),) * 2,
}


@pytest.mark.parametrize("name", HARMLESS)
def test_a_harmless_difference_passes(name):
    verdict = judge(*(seen(change, 30) for change in HARMLESS[name]), Rules())
    assert (verdict.verdict, verdict.reasons, verdict.status) == ("pass", (), 0)
    assert verdict.agreement > 0.99


@pytest.mark.parametrize(
    ("rows", "broken", "words"),
    [(99, (), ""), (85, ("fit",), "Masks are shifted"), (50, ("agreement", "groups"), "another mask")],
)
def test_masks_must_overlap_too(rows, broken, words):
    def masked(height):
        def change(found, _):
            crops = tuple(Crop(int(x), int(y), np.ones((height, 20), bool)) for x, y in found.boxes[:, :2])
            return replace(found, masks=Masks(SIDE, SIDE, crops))

        return seen(change, 10)

    verdict = judge(masked(100), masked(rows), Rules())
    assert verdict.broken == broken and words in " ".join(verdict.reasons)
    assert any("Only one side has masks" in note for note in judge(masked(100), seen(images=10), Rules()).notes)


def test_the_thresholds_move():
    reference, candidate = seen(), seen(lambda f, n: f[f.scores > 0.45])
    assert not judge(reference, candidate, Rules())
    assert judge(reference, candidate, Rules(conf=0.5)) and judge(reference, candidate, Rules(min_agreement=0.85))


@pytest.mark.parametrize("fields", [{"conf": 0}, {"conf": 30}, {"conf": np.nan}, {"min_agreement": 95}])
def test_thresholds_out_of_range_are_refused(fields):
    with pytest.raises(BadInput):
        Rules(**fields)


def test_saved_results_are_expected_only_above_their_cut():
    def cut(found, _):
        return found[found.scores >= 0.5]

    assert not verdict_on(cut)
    verdict = verdict_on(cut, cut=0.5)
    assert verdict.agreement == 1 and "from a score of 0.60" in verdict.notes[0]
    assert judge(seen(cut, cut=0.5), seen(), Rules()).agreement == 1
    assert not verdict_on(lambda f, n: cut(f[:7], n), cut=0.5)


def test_results_with_no_scores_skip_the_score_rules_only():
    def scoreless(found, _):
        kept = found[found.scores >= 0.5]
        return replace(kept, scores=np.ones(len(kept), np.float32))

    verdict = verdict_on(scoreless, has_scores=False)
    assert verdict.passed and verdict.drift is None and any("no scores" in note for note in verdict.notes)
    assert verdict_on(lambda f, n: grown(scoreless(f, n), 1.05), has_scores=False).broken == ("fit",)
    assert not verdict_on(lambda f, n: scoreless(f[:6], n), has_scores=False)


def test_too_few_detections_are_inconclusive_and_say_how_many_images_to_add():
    verdict = verdict_on(SAME, images=2)
    assert (verdict.verdict, verdict.status, bool(verdict)) == ("inconclusive", 5, False)
    assert "3 more images" in verdict.reasons[0] and any("too few" in note for note in verdict.notes)
    assert verdict_on(SAME, images=5).passed
    nothing = judge(*[seen(lambda f, n: f[:0])] * 2, Rules())
    assert (nothing.verdict, nothing.agreement, nothing.fit, nothing.drift) == ("inconclusive", None, None, None)


def test_a_plain_failure_needs_few_detections():
    verdict = verdict_on(lambda f, n: replace(f, scores=f.scores * 0), images=2)
    assert verdict.verdict == "fail" and "the candidate has none" in verdict.reasons[0]


def test_the_margin_grows_with_the_candidates_and_shrinks_with_the_evidence():
    few, many = (verdict_on(lambda f, n: f[: 9 if n % 2 else 10], images) for images in (10, 100))
    assert margin(few, 10) > margin(few, 1) > margin(many, 1) > 0


def crowd(seed):
    """Boxes that overlap heavily, so that matching has real choices to make."""
    rng = np.random.default_rng(seed)
    corners = rng.uniform(100, 125, (70, 2))
    boxes = np.hstack([corners, corners + rng.uniform(90, 110, (70, 2))]).astype(np.float32)
    return Detections(boxes, rng.uniform(0.1, 0.9, 70).astype(np.float32), rng.integers(0, 2, 70), None, NAMES)


def figures(a, b):
    verdict = judge(*(seen(lambda f, n, side=side: side, 1) for side in (a, b)), Rules())
    return verdict.agreement, verdict.fit, verdict.drift, verdict.broken


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.permutations(range(70)))
def test_neither_row_order_nor_which_side_is_which_matters(seed, order):
    a, b = crowd(seed), crowd(seed + 1)
    assert figures(a, b) == figures(a[order], b) == figures(a, b[order])
    assert figures(a, b)[:2] == pytest.approx(figures(b, a)[:2])
    assert figures(a, a[order]) == (1, pytest.approx(1), 0, ())
