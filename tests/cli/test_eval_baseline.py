"""`eval --baseline`: a flag describes one side, so that a wrong one cannot spoil both alike and pass."""

import json

import pytest

from tests.cli.test_commands import annotations  # noqa: F401
from tests.planting import faulty_detr
from truebox.demo import MODEL
from truebox.demo.scenes import CLASS_NAMES
from truebox.families.metadata import RECIPE_KEY
from truebox.graph.files import load_graph, save_graph
from truebox.overrides import Overrides
from truebox.subjects.resolve import resolve

SWAP = "aipp_op { aipp_mode: static input_format: RGB888_U8 rbuv_swap_switch: true "
SWAP += "".join(f"var_reci_chn_{channel}: 0.00392157 " for channel in range(3)) + "}"


@pytest.fixture
def evaluate(cli, annotations):  # noqa: F811
    return lambda subject, baseline, *flags: cli(
        "eval", subject, *annotations, "--baseline", baseline, "--json", *flags
    )


@pytest.fixture
def files(tmp_path):
    right = resolve(MODEL, Overrides(), (), None).recipe
    texts = {
        "right.json": right.model_dump_json(),
        "wrong.json": right.fed(channels="bgr").model_dump_json(),
        "misnamed.json": right.but(class_names=(*CLASS_NAMES[1::-1], *CLASS_NAMES[2:])).model_dump_json(),
        "reversed.txt": "\n".join(reversed(CLASS_NAMES)),
        "swap.cfg": SWAP,
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    return tmp_path


@pytest.mark.parametrize(("flag", "file"), [("recipe", "wrong.json"), ("labels", "reversed.txt"), ("aipp", "swap.cfg")])
def test_a_wrong_flag_spoils_only_its_own_side(evaluate, files, flag, file):
    def flags(prefix):
        return (f"--{prefix}{flag}", files / file, *(f"--{prefix}input", "rgb") * (flag == "aipp"))

    done = evaluate(MODEL, MODEL, *flags(""))
    assert (done.status, done.json["verdict"]) == (1, "fail") and done.json["baseline"]["box"]["map50"] > 95
    turned = evaluate(MODEL, MODEL, *flags("baseline-")).json
    assert (turned["box"], turned["baseline"]["box"]) == (done.json["baseline"]["box"], done.json["box"])


def test_a_flag_that_the_subject_cannot_take_is_the_baselines(evaluate, bundle, files):
    done = evaluate(bundle, MODEL, "--recipe", files / "right.json")
    assert done.status == 0 and "right.json" in done.json["baseline"]["recipe"]


def test_a_baseline_that_needed_the_subjects_recipe_gives_no_pass(evaluate, files):
    model = load_graph(MODEL)
    model.metadata_props[RECIPE_KEY] = (files / "misnamed.json").read_text()
    save_graph(model, misread := files / "misread.onnx")
    worse, recipe = faulty_detr(files / "worse.onnx", "one class half lost"), ("--recipe", files / "right.json")
    done = evaluate(worse, misread, *recipe)
    assert done.status == 2 and "--baseline-recipe" in done.err
    assert evaluate(worse, misread, *recipe, "--baseline-recipe", files / "right.json").status == 1
    assert evaluate(MODEL, MODEL, *recipe).status == 0


def test_a_baseline_that_finds_nothing_or_lacks_images_is_inconclusive(cli, evaluate, photos, tmp_path):
    records = [json.loads(line) for line in cli("run", MODEL, photos).out.splitlines()]
    for name, saved in {
        "empty": [record | {"detections": []} for record in records],
        "failed": [record | {"detections": [], "error": "It crashed."} for record in records[:12]] + records[12:],
    }.items():
        (baseline := tmp_path / f"{name}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in saved))
        done = evaluate(MODEL, baseline)
        assert (done.status, done.json["verdict"]) == (5, "inconclusive")


def test_a_baseline_flag_with_nothing_to_describe_is_refused(cli, evaluate, annotations, bundle, files):  # noqa: F811
    flag = ("--baseline-recipe", files / "right.json")
    assert cli("eval", MODEL, *annotations, *flag).status == evaluate(MODEL, bundle, *flag).status == 2
