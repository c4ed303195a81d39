"""The page at `/`: one file, whose policy lets it load nothing from elsewhere."""

from __future__ import annotations

import base64
import hashlib
import json
from importlib.resources import files
from typing import Any

from truebox.serve.model import Model


def about(model: Model) -> dict[str, Any]:
    manifest = model.bundle.manifest
    return {
        "name": model.name,
        "source": manifest.source,
        "verdict": manifest.verdict,
        "machine": manifest.machine.model_dump(),
        "conf": model.settings.conf,
        "class_names": model.names,
    }


def render(known: dict[str, Any] | None) -> tuple[str, str]:
    """The page and its Content-Security-Policy. Without `known`, it asks for the token and then for /bundle."""
    page, style, script = (
        files("truebox.serve").joinpath(f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
    )
    page = page.replace("<style></style>", f"<style>{style}</style>")
    page = page.replace("<script></script>", f"<script>{script}</script>")
    page = page.replace("{{about}}", json.dumps(known).replace("<", "\\u003c"))
    policy = (
        f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; img-src data:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )
    return page, policy


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
