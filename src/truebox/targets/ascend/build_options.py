"""The options of a build that are for Ascend. Each implies that runtime."""

from __future__ import annotations

from dataclasses import replace

from truebox.builder.options import BuildOptions
from truebox.errors import BadInput
from truebox.targets.ascend import chips
from truebox.targets.ascend.aipp.camera import Camera
from truebox.targets.ascend.aipp.file import read
from truebox.targets.ascend.aipp.lint import runnable


def settle(options: BuildOptions) -> BuildOptions:
    given = {
        "--soc": options.soc,
        "--prepare-only": options.prepare_only,
        "--aipp": options.aipp,
        "--input": options.camera,
    }
    flag = next((flag for flag, value in given.items() if value), None)
    if flag is None:
        return options
    if options.plan:
        raise BadInput(f"A plan already settles what {flag} would.", "Give it alone.")
    if options.runtime not in (None, "ascend"):
        raise BadInput(
            f"{flag} is for Ascend, and not for {options.runtime}.", "Use --runtime ascend, or leave it out."
        )
    if options.prepare_only and not options.soc:
        raise BadInput("--prepare-only needs the chip's name, in --soc.", chips.FIND_IT)
    if options.prepare_only and options.precision not in (None, "fp16", "fp32"):
        raise BadInput(f"truebox does not build {options.precision} for Ascend.", "Use fp16 or fp32.")
    if options.camera:
        Camera.parse(options.camera)
    if options.aipp:
        runnable(read(options.aipp), 0)
    return replace(options, runtime="ascend", soc=options.soc and chips.spelt(options.soc))
