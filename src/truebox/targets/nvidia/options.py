"""The options of a plan that runs on an NVIDIA GPU."""

from __future__ import annotations

from typing import Self

from pydantic import ValidationError

from truebox.errors import BadInput
from truebox.plan import Plan
from truebox.recipe import Data


class GpuOptions(Data):
    """`tf32` lets fp32 products round to ten bits, as NVIDIA's libraries do by default.

    `keep` lists the nodes that stay in fp32 when the rest is fp16.
    """

    tf32: bool = True
    keep: tuple[str, ...] = ()

    @classmethod
    def of(cls, plan: Plan) -> Self:
        try:
            return cls.model_validate(plan.options)
        except ValidationError as error:
            problem = error.errors()[0]
            raise BadInput(
                f"The plan's option {problem['loc'][0]} is wrong for {plan.runtime}: {problem['msg']}.",
                f"Its options are: {', '.join(cls.model_fields)}.",
            ) from None
