from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

import typer

from truebox.cli import options, terminal
from truebox.errors import Status


@options.with_overrides(*options.MODEL)
def command(
    subject: options.Subject,
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE...", help="Images, folders, globs and videos.")],
    out: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="OUT", help="A file, or a folder for yolo.")
    ] = None,
    format: Annotated[Literal["jsonl", "coco", "yolo"], typer.Option(help="How results are written.")] = "jsonl",
    conf: Annotated[float, typer.Option(metavar="X", help="The lowest score kept.")] = 0.25,
    iou: Annotated[float | None, typer.Option(metavar="X", help="The NMS threshold, if not the recipe's.")] = None,
    batch: Annotated[int | None, typer.Option(metavar="N", help="Images in a batch, if not the plan's.")] = None,
    draw: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Also draw the detections, into this folder.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Complete the output of a run that stopped.")] = False,
    overrides: options.Overrides = options.NONE,
) -> int:
    """Find the objects in images and videos."""
    from truebox.pipeline.worker import Worker

    with Worker() as worker:  # before the imports, so that the two processes load side by side
        from truebox.detect.run import run
        from truebox.pipeline.subject import Settings

        settings = Settings(conf, iou, batch)
        done = run(worker, subject, sources, out, format, settings, overrides, draw, resume)
    earlier = f", after {done.resumed} from the earlier run" if done.resumed else ""
    speed = f" ({done.images / done.seconds:.0f} a second)" if done.images >= 100 else ""
    terminal.say(f"{done.detections} detections in {done.images} images{speed}{earlier}; {done.ran}.", stderr=True)
    if done.failed:
        terminal.say(f"{done.failed} could not be done.", "yellow", stderr=True)
    return Status.SOME_SOURCES_FAILED if done.failed else Status.OK
