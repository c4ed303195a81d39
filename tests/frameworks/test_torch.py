import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import truebox
from truebox.recipe import Recipe

SIDE = Path(__file__).with_name("torch_side")
BLOBS = SIDE / "blobs.py"
DETRS = ("detr", "rt_detr", "rt_detr_v2", "d_fine", "deimv2", "rf_detr")
YOLOS = ("yolo11n-seg.pt", "yolov8n-pose.pt")


@pytest.fixture(scope="module")
def saved(torch_python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    names = (*DETRS, "classifier", *YOLOS, "trained.pth", "wider.pth", "marking.pth", "marking.pt")
    quiet = {"YOLO_OFFLINE": "true", "YOLO_CONFIG_DIR": str(tmp_path_factory.mktemp("settings"))}
    subprocess.run([torch_python, "-B", SIDE / "checkpoints.py", folder, *names], check=True, env=os.environ | quiet)
    return folder


@pytest.fixture(scope="module")
def few(photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("few")
    for path in sorted(photos.iterdir())[:4]:
        shutil.copy(path, folder)
    return folder


@pytest.fixture
def output(tmp_path):
    return tmp_path / "model.onnx"


@pytest.fixture
def export(cli, torch_python, photos, output):
    def export(source, *more, images=photos):
        return cli("export", source, "--python", torch_python, "--images", images, "-o", output, "--json", *more)

    return export


def travels_well(path, size):
    """Checked from outside, as another program would. Returns the operators and the recipe."""
    onnx.checker.check_model(path)
    model = onnx.shape_inference.infer_shapes(onnx.load(path))
    assert [(entry.domain, 17 <= entry.version <= 19) for entry in model.opset_import] == [("", True)]
    assert model.ir_version <= 10
    types = [value.type.tensor_type.elem_type for value in model.graph.value_info]
    assert onnx.TensorProto.DOUBLE not in types + [tensor.data_type for tensor in model.graph.initializer]
    assert b"site-packages" not in path.read_bytes()
    session = onnxruntime.InferenceSession(path)
    images = np.random.default_rng(0).random((5, 3, *size), np.float32)
    assert {len(array) for array in session.run(None, {session.get_inputs()[0].name: images})} == {5}
    metadata = {prop.key: prop.value for prop in model.metadata_props}
    return {node.op_type for node in model.graph.node}, Recipe.model_validate_json(metadata["truebox.recipe"])


def test_a_function_is_exported_with_proof_and_leaves_nothing_beside_it(export, output):
    before = set(SIDE.iterdir())
    done = export(f"{BLOBS}:Awkward")
    assert (done.status, done.json["verdict"], done.json["proof"]) == (0, "pass", "detections")
    assert done.json["raw"]["batches"] == [1, 2, 3] and done.json["reference"]["runtime"] == "pytorch"
    operators, recipe = travels_well(output, (64, 64))
    assert "LayerNormalization" in operators and "Pow" not in operators
    assert recipe.class_names == ("red", "blue")
    assert set(SIDE.iterdir()) == before and list(output.parent.iterdir()) == [output]


@pytest.mark.parametrize("slip", ["BakedBatch", "OneAtATime"])
def test_a_fixed_batch_is_freed(export, output, slip):
    done = export(f"{BLOBS}:{slip}")
    assert (done.status, done.json["verdict"]) == (0, "pass")
    assert any("Freed the batch" in change for change in done.json["changes"])
    travels_well(output, (64, 64))


def test_the_other_exporter_is_tried(export, output):
    done = export(f"{BLOBS}:TracerShy")
    first, second = done.json["attempts"]
    assert "_upsample_bilinear2d_aa" in first["problem"] and second["problem"] is None
    assert "blobs.py" in first["where"] and "antialias=True" in first["where"]
    assert done.status == 0
    travels_well(output, (64, 64))


def test_an_export_that_computes_something_else_is_not_written(export, output):
    output.write_bytes(b"the earlier one")
    done = export(f"{BLOBS}:Unfaithful")
    assert (done.status, done.json["verdict"], done.json["output"]) == (1, "fail", None)
    assert all("differs" in attempt["problem"] for attempt in done.json["attempts"])
    assert output.read_bytes() == b"the earlier one"


def test_when_nothing_works_the_error_has_the_users_line(warm, torch_python, few, output):
    with pytest.raises(truebox.TrueboxError) as raised:
        truebox.export(f"{BLOBS}:Unexportable", few, output, python=torch_python)
    message = raised.value.message
    line = 1 + next(i for i, text in enumerate(BLOBS.read_text().splitlines()) if "cannot be traced" in text)
    assert f"blobs.py:{line}: raise NotImplementedError" in message
    assert "tracer" in message and "torch.export" in message and len(message.splitlines()) < 12
    assert raised.value.status == 1 and not output.exists()


def test_averaged_weights_are_found_and_too_few_images_are_inconclusive(export, saved, few, output):
    done = export(f"{BLOBS}:blank", "--weights", saved / "trained.pth", "--batch", "1", images=min(few.iterdir()))
    assert (done.status, done.json["verdict"], done.json["agreement"]) == (5, "inconclusive", 1)
    assert any("ema.module" in note for note in done.json["notes"])
    assert onnx.load(output).graph.input[0].type.tensor_type.shape.dim[0].dim_value == 1


@pytest.mark.parametrize(
    ("source", "weights", "said"),
    [
        (f"{BLOBS}:Blobs", "wider.pth", "colours.bias is [3] there and [2] in the model"),
        (f"{BLOBS}:Blobs", "marking.pth", "--trust-code"),
        (f"{BLOBS}:classifier", None, "classifier"),
        ("marking.pt", None, "--trust-code"),
        ("yolov8n-pose.pt", None, "a pose model"),
        ("classifier", None, "not a detector"),
    ],
    ids=["misfit", "pickled weights", "classifier", "pickled checkpoint", "pose", "hugging face classifier"],
)
def test_what_cannot_be_used_is_refused(export, saved, output, source, weights, said):
    done = export(saved / source, *(("--weights", saved / weights) if weights else ()))
    assert done.status == 2 and said in done.err
    assert not output.exists() and not list(saved.glob("marking.*.ran"))


def test_pickled_code_runs_when_it_is_trusted(cli, torch_python, saved):
    flags = ("--python", torch_python, "--weights", saved / "marking.pth", "--trust-code")
    assert cli("inspect", f"{BLOBS}:Blobs", *flags).status == 0
    (saved / "marking.pth.ran").rmdir()


@pytest.mark.parametrize("name", DETRS)
def test_hugging_face_models_match_at_each_batch_size(export, saved, few, output, name):
    done = export(saved / name, images=few)
    assert done.status == 0 and done.json["raw"]["batches"] == [1, 2, 3]
    if done.json["verdict"] is None:
        assert done.json["proof"] == "raw outputs" and "untrained" in done.json["notes"][0]
    _, recipe = travels_well(output, {"detr": (77, 131), "rf_detr": (96, 96)}.get(name, (128, 160)))
    assert recipe.class_names == tuple("abcde")
    assert recipe.preprocessing.geometry == ("shortest-edge" if name == "detr" else "stretch")


def test_a_folder_whose_weights_do_not_fit_its_config_is_refused(export, saved, tmp_path):
    folder = shutil.copytree(saved / "rt_detr", tmp_path / "edited")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"decoder_ffn_dim": 48}))
    done = export(folder)
    assert done.status == 2 and "does not fit" in done.err


def test_an_ultralytics_segmenter_loads_without_trust_and_is_a_subject(export, cli, torch_python, saved, few, output):
    before = set(saved.iterdir())
    assert export(saved / "yolo11n-seg.pt", images=few).status == 0
    _, recipe = travels_well(output, (128, 128))
    assert recipe.masks and recipe.nms.iou == 0.7 and recipe.class_names[1] == "thing 1"
    done = cli("run", saved / "yolo11n-seg.pt", min(few.iterdir()), "--python", torch_python, "--conf", "0.01")
    assert done.status == 0 and "mask" in done.json["detections"][0]
    assert set(saved.iterdir()) == before


def test_a_bundle_is_built_from_a_source_and_says_what_its_reference_was(cli, torch_python, photos, tmp_path):
    source, bundle, flags = f"{BLOBS}:Blobs", tmp_path / "model.truebox", ("--python", torch_python, "--images", photos)
    assert cli("build", source, "-o", bundle, "--runtime", "onnxruntime", "--budget", "1", *flags).status == 0
    assert "an ONNX export of blobs.py:Blobs" in (bundle / "manifest.json").read_text()
    done = cli("verify", source, bundle, "--json", *flags)
    assert (done.status, done.json["reference"]["runtime"]) == (0, "pytorch")
