"""The output guard and `--resume`, for a model in a framework."""

import shutil

from tests.frameworks.helpers import SIDE


def test_weights_are_compared_on_resuming_and_never_replaced(cli, torch_python, save, few, tmp_path):
    weights = save("trained.pth") / "trained.pth"
    run = ("run", f"{SIDE / 'blobs.py'}:Blobs", few, "--python", torch_python)
    assert cli(*run, "-o", out := tmp_path / "found.jsonl").status == 0
    assert "weights was" in cli(*run, "--weights", weights, "-o", out, "--resume").err
    before = weights.read_bytes()
    assert cli(*run, "--weights", weights, "-o", weights, "--force").status == 2 and weights.read_bytes() == before


def test_a_change_in_a_file_that_no_argument_names_is_noticed(cli, torch_python, few, tmp_path):
    shutil.copy(SIDE / "blobs.py", tmp_path)
    (tmp_path / "gain.txt").write_text("1")
    (tmp_path / "own.py").write_text(
        "from pathlib import Path\nimport torch\nfrom blobs import Blobs\n\n"
        "def load():\n    model = Blobs()\n"
        "    model.colours.weight.data *= float(Path(__file__).with_name('gain.txt').read_text())\n    return model\n"
    )
    run = ("run", f"{tmp_path / 'own.py'}:load", few, "--python", torch_python, "-o", tmp_path / "found.jsonl")
    assert cli(*run).status == cli(*run, "--resume").status == 0
    (tmp_path / "gain.txt").write_text("0.9")
    assert "response was" in cli(*run, "--resume").err


def test_an_export_replaces_the_last_one_until_that_is_edited(export, few, output):
    arguments = (f"{SIDE / 'blobs.py'}:Blobs", "--batch", "1")
    assert [export(*arguments, images=few).json["output"] for _ in range(2)] == [str(output)] * 2
    output.write_bytes(edited := output.read_bytes().replace(b"red", b"tan"))
    assert export(*arguments, images=few).status == 2 and output.read_bytes() == edited
