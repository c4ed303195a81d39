import json

import numpy as np
import onnx
import pytest

import truebox
from tests.planting import planted
from tests.serve.clients import TOKEN, Server
from truebox.bundle.manifest import read_bundle
from truebox.bundle.write import write_bundle
from truebox.formats.records import record
from truebox.pipeline.models import OnnxModel
from truebox.plan import Plan
from truebox.recipe import MaskDecoding

NAMES = ('</script><img src=x onerror="document.title=1">', 'bleu "é" \\', "yellow crate", "red cone")


@pytest.fixture(scope="session")
def segmenter(bundle, tmp_path_factory):
    """The demo model with awkward class names, and for each detection a mask that is the top half of its box."""
    folder, plain = tmp_path_factory.mktemp("segmenter"), read_bundle(bundle)
    half = np.repeat([9.0, -9.0], 32).reshape(1, 1, 8, 8)
    nodes = "column = Unsqueeze(scores, axes) maps = Mul(column, half)"
    proto = onnx.load(model := planted(folder / "segmenter.onnx", nodes, axes=[2, 3], half=half))
    proto.graph.output.append(onnx.helper.make_tensor_value_info("maps", onnx.TensorProto.FLOAT, [None, 30, 8, 8]))
    onnx.save(proto, model)
    masks = MaskDecoding(kind="logits", tensor="maps", space="box")
    plan = Plan(recipe=plain.compiled.plan.recipe.but(masks=masks, class_names=NAMES), threads=1, streams=2)
    compiled = OnnxModel(model, plan).compile(folder / "compiled")
    write_bundle(folder / "segmenter.truebox", compiled, model, plain.manifest.verdict, plain.manifest.machine)
    return folder / "segmenter.truebox"


@pytest.fixture(scope="session")
def images(photos):
    return [path.read_bytes() for path in sorted(photos.iterdir())]


def _records(bundle, photos):
    with truebox.load(bundle) as detector:
        records = [json.loads(json.dumps(record(result))) for result in detector.stream(photos)]
    assert len({json.dumps(each["detections"]) for each in records}) == len(records), "a mix-up would show"
    return records


@pytest.fixture(scope="session")
def records(bundle, photos):
    return _records(bundle, photos)


@pytest.fixture(scope="session")
def mask_records(segmenter, photos):
    return _records(segmenter, photos)


@pytest.fixture(scope="session")
def server(bundle, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server") / "log", bundle) as server:
        yield server


@pytest.fixture(scope="session")
def guarded(segmenter, tmp_path_factory):
    """The segmenter, with a token and tight limits."""
    flags = ("--name", "seg", "--max-body", "1", "--max-pixels", "1000000", "--queue", "4")
    with Server(tmp_path_factory.mktemp("guarded") / "log", segmenter, *flags, token=TOKEN) as server:
        yield server
