from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from truebox.recipe import Recipe

SIDE = Path(__file__).with_name("torch_side")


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
