"""The options of a build that are for Ascend. Each implies that runtime."""

from __future__ import annotations

from dataclasses import replace

from truebox.builder.wishes import Wishes
from truebox.errors import BadInput
from truebox.targets.ascend import chips
from truebox.targets.ascend.aipp.camera import Camera
from truebox.targets.ascend.aipp.file import read
from truebox.targets.ascend.aipp.lint import runnable


def settle(wishes: Wishes) -> Wishes:
    given = {
        "--soc": wishes.soc,
        "--prepare-only": wishes.prepare_only,
        "--aipp": wishes.aipp,
        "--input": wishes.camera,
    }
    flag = next((flag for flag, value in given.items() if value), None)
    if flag is None:
        return wishes
    if wishes.plan:
        raise BadInput(f"A plan already settles what {flag} would.", "Give it alone.")
    if wishes.runtime not in (None, "ascend"):
        raise BadInput(f"{flag} is for Ascend, and not for {wishes.runtime}.", "Use --runtime ascend, or leave it out.")
    if wishes.prepare_only and not wishes.soc:
        raise BadInput("--prepare-only needs the chip's name, in --soc.", chips.FIND_IT)
    if wishes.prepare_only and wishes.precision not in (None, "fp16", "fp32"):
        raise BadInput(f"truebox does not build {wishes.precision} for Ascend.", "Use fp16 or fp32.")
    if wishes.camera:
        Camera.parse(wishes.camera)
    if wishes.aipp:
        runnable(read(wishes.aipp), 0)
    return replace(wishes, runtime="ascend", soc=wishes.soc and chips.spelt(wishes.soc))
