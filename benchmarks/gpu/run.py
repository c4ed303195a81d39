"""JPEG files to detections on an NVIDIA GPU: truebox's bundle against two plain scripts, interleaved.

The goal is 1.5 times the better script, from a bundle that passes the gate on images that it never saw. With no
--data, the demo model stands in for the real ones, and shows little of a GPU's speed.
"""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import truebox
from benchmarks.gpu import plain
from benchmarks.speed.common import MODELS, table
from truebox.demo import MODEL
from truebox.demo.scenes import write_scenes
from truebox.errors import Unavailable
from truebox.targets import support_of

GOAL = 1.5


def contest(
    name: str, model: Path, images: list[Path], options: argparse.Namespace, work: Path
) -> tuple[list[str], bool]:
    seen, unseen = images[::2], images[1::2]
    built = truebox.build(model, seen, work / f"{name}.truebox", runtime="tensorrt", budget=options.budget)
    if built.chosen is None or built.bundle is None:
        return [name, "none passed", *["-"] * 5], False
    verdict, script = truebox.verify(model, built.bundle, unseen), plain.DETECTORS[name]
    peers = [plain.onnxruntime_cuda(model), plain.tensorrt_fp16(model, work)]
    with truebox.load(built.bundle) as detector:
        runners: list[Callable[[], object]] = [lambda: sum(1 for _ in detector.stream(unseen))]
        runners += [lambda infer=infer: [script(infer, path) for path in unseen] for infer in peers]
        laps = [[len(unseen) / _seconds(run) for run in runners] for _ in range(options.rounds + 1)][1:]
    ratio = median(ours / max(theirs) for ours, *theirs in laps)
    rates = [f"{median(rate):.0f}" for rate in zip(*laps, strict=True)]
    row = [name, built.chosen.name, *rates, f"{ratio:.2f}x", f"{verdict.verdict} {verdict.agreement or 0:.3f}"]
    return row, verdict.passed and ratio >= GOAL


def _seconds(run: Callable[[], object]) -> float:
    started = time.perf_counter()
    run()
    return time.perf_counter() - started


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("TRUEBOX_TEST_DATA"), help="models/ and coco/")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--images", type=int, default=260)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--budget", type=float, default=1200, help="seconds for each build")
    options = parser.parse_args()
    try:
        for support in map(support_of, ("tensorrt", "onnxruntime-cuda")):
            print(f"{support.runtime} {support.version} on {support.device}")
    except Unavailable as error:
        print(error, file=sys.stderr)
        return error.status
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        if options.data:
            images = sorted((options.data / "coco/images").iterdir())[: options.images]
            models = {name: options.data / "models" / f"{name}.onnx" for name in options.models}
        else:
            write_scenes(work, options.images)
            images, models = sorted(work.glob("*.jpg")), {"demo": Path(MODEL)}
        results = [contest(name, model, images, options, work) for name, model in models.items()]
    header = ["model", "plan", "truebox", "plain CUDA", "plain TensorRT fp16", "ratio", "gate on unseen images"]
    table(header, [row for row, _ in results])
    print(f"\nImages a second. The goal of {GOAL}x was met for {sum(met for _, met in results)} of {len(results)}.")
    return 0 if all(met for _, met in results) else 1


if __name__ == "__main__":
    sys.exit(main())
