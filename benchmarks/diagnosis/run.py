"""Plants each kind of fault in each model, diagnoses it, and prints the table.

    python -m benchmarks.diagnosis.run --models A.onnx B.onnx --images DIR --results results.json

Each case is saved as it finishes, and is not run again without --again.
"""

from __future__ import annotations

import argparse
import json
import tempfile
import time
from pathlib import Path

from benchmarks.diagnosis.cases import CASES, Case, diagnose_case, evaluator_on
from benchmarks.diagnosis.graphs import Inapplicable
from truebox.subjects.models import Overrides


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=Path, nargs="+", required=True)
    parser.add_argument("--images", required=True)
    parser.add_argument("--count", type=int, default=40, help="how many of the images to use")
    parser.add_argument("--kinds", nargs="+", help="only cases whose kind or name has one of these words")
    parser.add_argument("--results", type=Path, required=True)
    parser.add_argument("--again", choices=("all", "failures"))
    options = parser.parse_args()
    records = json.loads(options.results.read_text()) if options.results.exists() else {}
    with evaluator_on(options.images, options.count) as evaluator:
        for model in options.models:
            reference, done = evaluator.resolve(model, Overrides()), records.setdefault(model.stem, {})
            for name, case in CASES.items():
                wanted = not options.kinds or any(word in f"{name} {case.kinds}" for word in options.kinds)
                failed = name in done and not (is_right(case, done[name]) and _is_quiet(case, done[name]))
                if wanted and (name not in done or options.again == "all" or (options.again and failed)):
                    done[name] = record = measure(evaluator, reference, case)
                    options.results.write_text(json.dumps(records, indent=1))
                    print(f"{model.stem}, {name}: {cell(case, record)} {record and record['seconds']}", flush=True)
    print(table({model.stem: records[model.stem] for model in options.models}))


def measure(evaluator, reference, case: Case) -> dict | None:
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        try:
            diagnosis, planted = diagnose_case(evaluator, reference, case, Path(folder))
        except Inapplicable:
            return None
    found = {key: value for key, value in diagnosis.to_json().items() if key in ("verdict", "causes", "fix_note")}
    seconds = round(time.perf_counter() - started, 1)
    return {**found, "fixed": bool(diagnosis.fixed), "planted": list(planted), "seconds": seconds}


def is_right(case: Case, record: dict | None) -> bool:
    """The first cause is a planted one, and a damaged Conv is among its first three nodes."""
    if record is None or record["verdict"] == "pass":
        return not (record and record["causes"])
    if not record["causes"] or record["causes"][0]["kind"] not in case.kinds:
        return False
    return case.kinds != ("wrong-weights",) or record["planted"][0] in record["causes"][0]["nodes"][:3]


def _is_quiet(case: Case, record: dict | None) -> bool:
    """No wrong cause is confirmed."""
    return not record or all(cause["kind"] in case.kinds for cause in record["causes"] if cause["confirmed"])


def cell(case: Case, record: dict | None) -> str:
    if record is None:
        return "-"
    if not is_right(case, record) or not _is_quiet(case, record):
        named = (f"{cause['kind']}{' (confirmed)' * cause['confirmed']}" for cause in record["causes"])
        return f"**{', '.join(named) or 'no cause'}**"
    if record["verdict"] == "pass":
        return "passes"
    confirmed = sum(cause["confirmed"] for cause in record["causes"])
    word = "confirmed" if confirmed == len(case.kinds) else "one confirmed" if confirmed else "suspected"
    return word + ", fixed" * record["fixed"]


def table(records: dict[str, dict]) -> str:
    lines = [f"| Kind | Plant | {' | '.join(records)} |", "|---" * (2 + len(records)) + "|"]
    faults, harmless = [], []
    for name, case in CASES.items():
        row = [done.get(name) for done in records.values()]
        if any(row):
            cells = " | ".join(cell(case, record) for record in row)
            lines.append(f"| {', '.join(case.kinds) or 'harmless'} | {name} | {cells} |")
        faults += [(case, record) for record in row if record and case.kinds and record["verdict"] != "pass"]
        harmless += [record for record in row if record and not case.kinds]
    right = sum(is_right(*fault) for fault in faults)
    wrong = sum(not _is_quiet(*fault) for fault in faults)
    alarms = sum(record["verdict"] != "pass" for record in harmless)
    summary = f"First cause right: {right} of {len(faults)}. Wrong causes confirmed: {wrong}. "
    return "\n".join([*lines, "", f"{summary}Alarms on harmless differences: {alarms} of {len(harmless)}."])


if __name__ == "__main__":
    main()
