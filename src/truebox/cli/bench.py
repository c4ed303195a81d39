from __future__ import annotations

from typing import Annotated

import typer

from truebox.cli import options, terminal


@options.with_overrides(*options.MODEL)
def command(
    subjects: Annotated[list[str], typer.Argument(metavar="SUBJECT...", help="Bundles and models to compare.")],
    images: options.Images,
    conf: options.Conf = 0.25,
    batch: options.Batch = None,
    seconds: Annotated[float, typer.Option(metavar="SECONDS", min=0, help="How long to time each subject.")] = 6,
    overrides: options.Overrides = options.NONE,
    as_json: options.Json = False,
) -> None:
    """Measure speed, and show where the time goes."""
    from truebox.measure.bench import bench
    from truebox.pipeline.subject import Settings

    timings = bench(subjects, images, Settings(conf, batch=batch), overrides, seconds)
    if as_json:
        terminal.show_json({"subjects": [timing.to_json() for timing in timings]})
        return
    terminal.show_table(
        (">images/s", ">ms: median", ">90%", ">99%", "subject"),
        ((f"{t.images_per_second:.1f}", *(f"{ms:.1f}" for ms in t.latency_ms.values()), t.subject) for t in timings),
    )
    for timing in timings:
        terminal.say()
        terminal.say(timing.subject, "bold")
        terminal.say(f"  {timing.ran}; streams x threads: {timing.streams} x {timing.threads}")
        terminal.say(f"  Recipe: {timing.recipe}")
        for stage, ms in timing.stages_ms.items():
            share = ms / sum(timing.stages_ms.values())
            terminal.say(f"  {stage:<16}{ms:8.2f} ms {share:4.0%} {'#' * round(share * 40)}".rstrip())
        terminal.say(f"  The bottleneck is {timing.bottleneck}. {timing.remedy}")
        terminal.show_notes(timing.notes)
