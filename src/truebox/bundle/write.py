"""Writing a bundle, whole or not at all."""

from __future__ import annotations

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from truebox import __version__
from truebox.bundle.account import shortcuts, steps
from truebox.bundle.manifest import FORMAT, MANIFEST, PLAN, RECIPE, Canary, Machine, Manifest, sha256
from truebox.detections import Detections
from truebox.errors import BadInput
from truebox.pipeline.models import Compiled
from truebox.staging import require_writable, staged


def check_destination(output: Path, inputs: Sequence[Path] = ()) -> None:
    """Only an earlier bundle or an empty folder is ever replaced, and not one that holds the build's own inputs."""
    if output.exists() and not (output.is_dir() and (not any(output.iterdir()) or _is_ours(output))):
        raise BadInput(f"{output} exists and is not a bundle, so it was left alone.", "Choose another -o.")
    if held := next((path for path in inputs if path.resolve().is_relative_to(output.resolve())), None):
        raise BadInput(f"Writing {output} would destroy {held}, which is inside it.", "Choose another -o.")
    require_writable(output)


def _is_ours(folder: Path) -> bool:
    try:
        return {"format", "truebox"} <= set(json.loads((folder / MANIFEST).read_bytes()))
    except (OSError, ValueError, TypeError):
        return all((folder / name).is_file() for name in (MANIFEST, PLAN, RECIPE))  # one with a damaged manifest


def write_bundle(
    output: Path,
    compiled: Compiled,
    source: Path,
    verdict: dict[str, Any],
    machine: Machine,
    canaries: Sequence[tuple[bytes, Detections]] = (),
) -> None:
    """`compiled` has a folder of its own, all of which is copied. `canaries` are JPEG files and what is in them."""
    check_destination(output)
    with staged(output) as folder:
        shutil.copytree(compiled.path.parent, folder)
        (folder / PLAN).write_text(compiled.plan.model_dump_json(indent=1) + "\n", "utf-8")
        (folder / RECIPE).write_text(compiled.recipe.model_dump_json(indent=1) + "\n", "utf-8")
        (folder / "README.md").write_text(_readme(compiled, source, verdict, machine, len(canaries)), "utf-8")
        kept = []
        for number, (image, found) in enumerate(canaries):
            (folder / f"canary-{number}.jpg").write_bytes(image)
            rows = zip(*found.boxes.T.tolist(), found.scores.tolist(), found.class_ids.tolist(), strict=True)
            kept.append(Canary(file=f"canary-{number}.jpg", detections=[[round(v, 4) for v in row] for row in rows]))
        manifest = Manifest(
            format=FORMAT,
            truebox=__version__,
            model=compiled.path.name,
            source=_printable(source.name),
            source_sha256=sha256(source),
            changes=compiled.changes,
            verdict={key: verdict[key] for key in _VERDICT_KEYS},
            machine=machine,
            canaries=tuple(kept),
            files={path.name: sha256(path) for path in sorted(folder.iterdir())},
        )
        (folder / MANIFEST).write_text(manifest.model_dump_json(indent=1) + "\n", "utf-8")


# Figures only: the rest of a verdict names the user's images.
_VERDICT_KEYS = ("verdict", "agreement", "fit", "drift", "mask_fit", "images", "detections", "reference", "candidate")


def _printable(name: str) -> str:
    return name.encode(errors="replace").decode()


def _readme(compiled: Compiled, source: Path, verdict: dict[str, Any], machine: Machine, canaries: int) -> str:
    ran, plan = verdict["candidate"], compiled.plan
    frames = f"the frames that `aipp.cfg` describes ({plan.camera or 'see its input_format'})" if plan.aipp else None
    arithmetic = plan.options.get("float", "fp32" if plan.precision == "int8" else plan.precision)
    loading = (
        f"Ask the runtime for {arithmetic} arithmetic by name. "
        "OpenVINO, unless given `INFERENCE_PRECISION_HINT`, picks its own."
    )
    if plan.runtime == "ascend":
        loading = f"It is for {machine.device}. Where there are several batch sizes, select one before each run."
    lines = [
        f"# {_printable(source.name)}, built by truebox {__version__}",
        "",
        f"`{compiled.path.name}` is the model, for {ran['runtime']} {machine.runtime_version} in {ran['precision']}. "
        f"It passed the gate with agreement {verdict['agreement']:.3f} on {verdict['images']} images, on "
        f"{machine.processor}. Run it with `truebox run`, or from your own code as below.",
        "",
        "## Loading",
        "",
        f"- {loading}",
        f"- Give each stream {f'{plan.threads} thread(s)' if plan.threads else 'all the cores'}.",
        f"- Proven batch sizes: {', '.join(map(str, plan.batch_gears))}.",
        "",
        "## From an image to detections",
        "",
        *(f"{number}. {step}" for number, step in enumerate(steps(compiled.recipe, frames), 1)),
        "",
        f"`{RECIPE}` has the same as data, with the class names. To check your own pipeline, save its detections and "
        "run `truebox verify BUNDLE RESULTS --images DIR`.",
    ]
    for heading, sentences in (("Shortcuts", list(shortcuts(plan))), ("Changes to the graph", compiled.changes)):
        if sentences:
            lines += ["", f"## {heading}", "", *(f"- {sentence}" for sentence in sentences)]
    if canaries:
        lines += ["", "## Canaries", "", f"The {canaries} JPEG files are copies of images given to the build."]
    return "\n".join(lines) + "\n"
