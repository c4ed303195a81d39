"""`--size`: the model at another input size."""

from __future__ import annotations

from dataclasses import replace

from truebox.errors import BadInput, NotApplicable
from truebox.gate.rules import judge
from truebox.pipeline.models import OnnxModel
from truebox.trial.evaluator import Evaluator

_PROVING_IMAGES = 40


def resized(evaluator: Evaluator, model: OnnxModel, size: tuple[int, int] | None, notes: list[str]) -> OnnxModel:
    """The model at another input size, once resizing it back has reproduced the original.

    Another size is another model, which becomes the reference once the rewrite is proven.
    """
    own = model.plan.recipe.preprocessing.size
    if size is None or size == own:
        return model
    other = replace(model, plan=model.plan.then("resize", height=size[0], width=size[1]))
    if own is None:
        raise BadInput("This model takes each image at its own size.", "Leave out --size.")
    there_and_back = replace(model, plan=other.plan.then("resize", height=own[0], width=own[1]))
    some = evaluator.everything[:: max(1, len(evaluator.everything) // _PROVING_IMAGES)]
    try:
        again = evaluator.observe(there_and_back, some, "Proving the resize")
    except NotApplicable as error:
        raise BadInput(f"The model cannot be resized to {size[0]}x{size[1]}. {error.message}", error.hint) from None
    proof = judge(evaluator.observe(model, some, "Running the original"), again, evaluator.rules)
    if proof.verdict == "fail" or (proof.agreement is not None and proof.agreement < 0.99):
        raise BadInput(
            f"Resized and brought back, the model no longer agrees with itself (agreement {proof.agreement}).",
            "Export it again at the size that you need.",
        )
    shown = "no confident detections to compare" if proof.agreement is None else f"agreement {proof.agreement:.3f}"
    notes.append(
        f"At {size[0]}x{size[1]} this is another model, so the resized graph is the reference: check its accuracy with "
        f"`truebox eval`. Resized back to {own[0]}x{own[1]}, it reproduces the original ({shown})."
    )
    return other
