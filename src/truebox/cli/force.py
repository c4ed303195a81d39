"""`--force`, which every command that writes has."""

from __future__ import annotations

from typing import Annotated

import typer

Force = Annotated[bool, typer.Option("--force", help="Replace an output that truebox did not write. Never an input.")]
