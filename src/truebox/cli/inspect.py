from __future__ import annotations

from typing import Annotated

import typer

from truebox.cli import options, terminal


@options.with_overrides(*options.MODEL)
def command(
    subject: options.Subject,
    images: Annotated[
        str | None, typer.Option(metavar="DIR", help="Images on which to try the recipes that the graph allows.")
    ] = None,
    overrides: options.Overrides = options.NONE,
    as_json: options.Json = False,
) -> None:
    """Show a model's family, recipe, inputs, outputs and hazards."""
    from truebox.bundle.account import steps
    from truebox.measure.describe import describe
    from truebox.recipe import Recipe
    from truebox.tensors import TensorSpec

    found = describe(subject, images, overrides)
    if as_json:
        terminal.show_json(found)
        return
    names = found["recipe"]["class_names"]
    terminal.say(f"Family:  {found['family']}", "bold")
    terminal.say(f"Recipe:  from {found['origin']}")
    some = f" ({', '.join(names[:5])}{', ...' if len(names) > 5 else ''})" if names else ""
    terminal.say(f"Classes: {found['classes'] or 'not shown by the graph'}{some}")
    for side, heading in (("inputs", "Input: "), ("outputs", "Output:")):
        for spec in found[side]:
            terminal.say(f"{heading}  {TensorSpec(**spec)}")
    terminal.say()
    for number, step in enumerate(steps(Recipe(**found["recipe"])), 1):
        terminal.say(f"{number}. {step}")
    if bundle := found.get("bundle"):
        verdict, ran = bundle["verdict"], bundle["verdict"]["candidate"]
        terminal.say(f"\nBuilt from {bundle['source']} for {ran['runtime']} {ran['precision']}.", "bold")
        for change in bundle["changes"]:
            terminal.say(f"  {change}")
        terminal.say(
            f"Verdict: {verdict['verdict']}, with agreement {verdict['agreement']:.3f} on {verdict['images']} images, "
            f"on {bundle['machine']['processor']}."
        )
    for hazard in found["hazards"]:
        terminal.say(f"\nHazard ({hazard['kind']}): {hazard['sentence']}", "yellow")
    terminal.show_notes(found["notes"])
