from dataclasses import replace

import pytest

from truebox.demo import MODEL
from truebox.errors import BadInput
from truebox.gate.verdict import Rules
from truebox.overrides import Overrides
from truebox.trial.evaluator import Evaluator
from truebox.trial.resizing import resized


def test_a_resize_that_loses_every_detection_is_refused_on_few_images_too(warm, photos, monkeypatch):
    with Evaluator(min(photos.iterdir()), Rules()) as evaluator:
        model = evaluator.resolve(MODEL, Overrides()).subject
        original = evaluator.observe(model)
        blind = replace(original, results=[replace(r, detections=r.detections[:0]) for r in original.results])
        monkeypatch.setattr(evaluator, "observe", lambda subject, *_: original if subject is model else blind)
        with pytest.raises(BadInput, match=r"agreement 0\.0"):
            resized(evaluator, model, (160, 160), [])
