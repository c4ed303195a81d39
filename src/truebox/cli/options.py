"""The options that several commands share, so that each is spelt and explained once."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated

import typer

from truebox.errors import BadInput

_SUBJECT = "A bundle, model.onnx, model.onnx@runtime:precision, an OpenVINO .xml, or saved results."

Subject = Annotated[str, typer.Argument(metavar="SUBJECT", help=_SUBJECT)]
Reference = Annotated[str, typer.Argument(metavar="REFERENCE", help=f"What is trusted. {_SUBJECT}")]
Candidate = Annotated[str, typer.Argument(metavar="CANDIDATE", help="What is on trial, written in the same way.")]
Images = Annotated[str, typer.Option("--images", metavar="DIR", help="A folder of images, a glob or a video.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]

Family = Annotated[str | None, typer.Option("--family", metavar="NAME", help="Read the model as this family.")]
RecipeFile = Annotated[Path | None, typer.Option("--recipe", metavar="FILE", help="Feed and read it as this says.")]
Labels = Annotated[Path | None, typer.Option("--labels", metavar="FILE", help="Class names, in the model's order.")]

GateConf = Annotated[float, typer.Option("--conf", metavar="X", help="The score from which a detection is confident.")]
MinAgreement = Annotated[float, typer.Option("--min-agreement", metavar="X", help="The least agreement that passes.")]
Report = Annotated[Path | None, typer.Option("--report", metavar="FILE.html", help="Also write a page to look at.")]
Batches = Annotated[str | None, typer.Option("--batch", metavar="1,2,4", help="Batch sizes to prove.")]
ResultsSize = Annotated[
    str | None, typer.Option("--results-size", metavar="HxW", help="The frame that saved results' boxes are in.")
]
ResultsConf = Annotated[
    float | None,
    typer.Option("--results-conf", metavar="X", min=0, max=1, help="The score at which saved results were cut."),
]


def size(text: str | None) -> tuple[int, int] | None:
    """(height, width), from 384x640 or 640."""
    if text is None:
        return None
    found = re.fullmatch(r"([1-9]\d{0,4})(?:[xX,]([1-9]\d{0,4}))?", text.strip())
    if found is None:
        raise BadInput(f"{text!r} is not a size.", "Write the height, then the width: 384x640.")
    return int(found[1]), int(found[2] or found[1])


def batches(text: str | None) -> tuple[int, ...]:
    if text is None:
        return ()
    if not re.fullmatch(r"[1-9]\d{0,3}(,[1-9]\d{0,3})*", plain := text.replace(" ", "")):
        raise BadInput(f"{text!r} is not a list of batch sizes.", "Write them with commas: 1,2,4.")
    return tuple(sorted({int(number) for number in plain.split(",")}))
