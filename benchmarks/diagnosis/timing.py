"""Times one diagnosis from start to finish, with its repair, and prints the peak memory. Linux only.

python -m benchmarks.diagnosis.timing MODEL.onnx "Gather on the channels" --images DIR
"""

from __future__ import annotations

import argparse
import os
import resource
import tempfile
import time
from pathlib import Path

from benchmarks.diagnosis.cases import CASES, diagnose_case, evaluator_on
from truebox.subjects.models import Overrides


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--images", required=True)
    parser.add_argument("--count", type=int, default=100)
    options = parser.parse_args()
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder, evaluator_on(options.images, options.count) as evaluator:
        diagnosis, _ = diagnose_case(
            evaluator, evaluator.resolve(options.model, Overrides()), CASES[options.case], Path(folder)
        )
    seconds = time.perf_counter() - started
    peak = sum(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    print(
        f"{[cause.kind for cause in diagnosis.causes]} in {seconds:.0f} s. The command's and its worker's peaks add up "
        f"to {peak / 1024:.0f} MiB. Load average {os.getloadavg()[0]:.1f}."
    )


if __name__ == "__main__":
    main()
