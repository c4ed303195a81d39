"""What earlier releases stored. These folders are never edited: scripts/store_format.py adds one for a new format."""

import json
from pathlib import Path

import pytest

import truebox
from truebox.bundle.manifest import FORMAT

FOLDERS = [Path(__file__).with_name(f"format-{number}") for number in range(1, FORMAT + 1)]
pytestmark = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


def stored(folder):
    return [json.loads(line) for line in (folder / "found.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
def test_a_bundle_still_sees_what_it_saw(folder, runtime):
    with truebox.load(folder / f"{runtime}.truebox") as detector:
        for record in stored(folder):
            found, expected = detector(folder / record["source"]), record["detections"][:2]
            assert len(expected) == 2 and found.class_names[:2] == [each["class_name"] for each in expected]
            for box, score, each in zip(found.boxes, found.scores, expected, strict=False):
                assert box == pytest.approx(each["box"], abs=0.1) and score == pytest.approx(each["score"], abs=0.01)


def test_a_bundle_can_still_be_inspected(folder, cli):
    described = cli("inspect", folder / "openvino.truebox", "--json").json
    assert described["bundle"]["verdict"]["verdict"] == "pass" and described["plan"]["shape_gears"] == [[224, 256]]


@pytest.mark.parametrize("name", ["found.jsonl", "found.json", "found"])
def test_results_are_still_read_whole(folder, name, cli):
    outcome = cli("run", folder / name, folder / "images")
    for record, expected in zip(map(json.loads, outcome.out.splitlines()), stored(folder), strict=True):
        assert len(record["detections"]) == len(expected["detections"])
        for ours, theirs in zip(record["detections"], expected["detections"], strict=True):
            assert ours["box"] == pytest.approx(theirs["box"], abs=0.02)
            assert (ours["class_id"], ours["score"]) == (theirs["class_id"], pytest.approx(theirs["score"], abs=1e-3))
