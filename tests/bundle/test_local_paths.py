"""What is written for other people names no folder of the machine that wrote it."""

import json
import os
import shutil

import onnx
import onnx_ir as ir
import pytest

from truebox.demo import MODEL
from truebox.graph.local_paths import remove_paths, without_paths
from truebox.overrides import Overrides
from truebox.subjects.resolve import resolve

TRACE = 'File "/home/alice/acme/net.py", line 7, in forward'
NAMES = "{0: '/m/01g317', 1: 'cat/dog', 2: '/g/a/b', 3: 'n/a'}"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("YOLOv8n trained on /home/alice/data/coco.yaml", "YOLOv8n trained on coco.yaml"),
        (r"trained on C:\Users\Alice O'Neil\My Data\x.yaml", "trained on x.yaml"),
        ("{'data': '/a/b/x.yaml', 'project': '~/runs/y'}", "{'data': 'x.yaml', 'project': 'y'}"),
        (json.dumps({"data": r"D:\alice\x.yaml", "q": '"a"'}), json.dumps({"data": "x.yaml", "q": '"a"'})),
        (r"\\server\alice\x.pt", "x.pt"),
        ("--onnx=/tmp/truebox-1/files/model.onnx --fp16", "--onnx=model.onnx --fp16"),
        ("source:/Users/alice/x.pt", "source:x.pt"),
        ("file:///home/alice/x.pt", "x.pt"),
        ("../../alice/x.pt", "x.pt"),
        ("in /home/alice", "in "),
        ("AGPL-3.0 License (https://ultralytics.com/license/a)", None),
        ("var_reci_chn_0: 0.0039 # 1/255, and/or 2 / 3 / 4", None),
        ("save_infer_model/scale_0/tmp", None),
    ],
)
def test_paths_are_cut_to_their_last_name(text, expected):
    assert without_paths(text) == (text if expected is None else expected)


def test_functions_and_subgraphs_lose_their_notes():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 18, "acme": 1]>
        main (float[1] x, bool c) => (float[1] y) {
            y = If<then_branch = a () => (float[1] p) { p = acme.Twice(x) },
                   else_branch = b () => (float[1] q) { q = Neg(x) }>(c)
        }
        <domain: "acme", opset_import: ["": 18]>
        Twice (x) => (y) { y = Add(x, x) }
    """)
    (function,), branch = model.functions, model.graph.node[0].attribute[0].g
    for part in (function, *function.node, branch, *branch.node):
        part.doc_string = TRACE
        part.metadata_props.add(key="stack_trace", value=TRACE)
    remove_paths(cleaned := ir.from_proto(model))
    assert b"alice" not in ir.to_proto(cleaned).SerializeToString()


@pytest.fixture
def alice(tmp_path, photos):
    """A folder with photos, a recipe, and a model that has paths wherever exporters leave them."""
    folder = tmp_path / "alice"
    shutil.copytree(photos, folder / "photos")
    recipe = resolve(MODEL, Overrides(), (), None).recipe.but(class_names=())
    (folder / "recipe.json").write_text(recipe.model_dump_json())
    model = onnx.load(MODEL)
    graph = model.graph
    constants = [attribute.t for node in graph.node for attribute in node.attribute if attribute.HasField("t")]
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer, *constants):
        part.doc_string = TRACE
        part.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=TRACE)
    model.doc_string, graph.name = "converted from /home/alice/saved_model", "/home/alice/net"
    stored = recipe.but(origin="alice/recipe.json").model_dump_json()
    description = f"trained on {folder}/data.yaml"
    onnx.helper.set_model_props(
        model, {"names": NAMES, "description": description, "license": "MIT", "truebox.recipe": stored}
    )
    onnx.save(model, folder / "model.onnx")
    return folder


@pytest.mark.parametrize(
    "command",
    [
        "build --runtime onnxruntime --precision fp32 --budget 0.01",
        "build --runtime openvino --precision fp32 --budget 0.01",
        "build --prepare-only --soc 310P3 --precision fp32",
        "kit",
    ],
)
def test_no_byte_names_a_local_folder(cli, alice, tmp_path, command):
    output = tmp_path / "shipped.truebox"
    flags = ("--images", alice / "photos", "--recipe", alice / "recipe.json", "-o", output)
    done = cli(*command.split(), alice / "model.onnx", *flags)
    assert done.status == 0, done.err
    if "--budget" in command:
        assert cli("triton", output, "-o", tmp_path / "repository").status == 0
        output = tmp_path / "repository"  # which holds the bundle
    for file in filter(os.path.isfile, output.rglob("*")):
        assert not [secret for secret in (b"alice", os.fsencode(tmp_path)) if secret in file.read_bytes()], file
    for file in output.rglob("model.onnx"):
        metadata = {entry.key: entry.value for entry in onnx.load(file).metadata_props}
        assert (metadata["names"], metadata["license"]) == (NAMES, "MIT")
