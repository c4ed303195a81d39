"""Small graphs, and a short way to an .om, for the tests on stand-ins and those on a chip."""

import numpy as np
import onnx
import onnx.parser

from truebox.recipe import Preprocessing
from truebox.targets.ascend import atc
from truebox.targets.ascend.aipp.camera import Camera
from truebox.targets.ascend.aipp.writing import write

SIZE = (32, 48)
PRE = Preprocessing(tensor="images", size=SIZE, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))


def mirror(path, operator="Identity", imports='"": 13'):
    """Gives back its image, through a convolution as AIPP expects, and each image's sum of its side input."""
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: [{imports}]>
        g (float[N,3,32,48] images, int32[N,2] sides) => (float[N,3,32,48] seen, int32[N,2] twice) {{
            same = Conv(images, eye)
            seen = {operator}(same)
            twice = Add(sides, sides)
        }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(3, dtype="f").reshape(3, 3, 1, 1), "eye"))
    onnx.save(model, path)
    return path


def aipp_text(camera, pre=PRE):
    return write(pre, Camera.parse(camera))


def compiled(folder, graph, soc, shapes, *flags, aipp=None):
    """As a user would call ATC."""
    folder.mkdir(exist_ok=True)
    if aipp:
        (folder / "aipp.cfg").write_text(aipp)
        flags = (*flags, "--insert_op_conf=aipp.cfg")
    fixed = [f"--model={graph}", "--framework=5", "--output=model", f"--soc_version={soc}", f"--input_shape={shapes}"]
    return atc.run([*fixed, *flags], folder)


def geared_mirror(folder, soc, aipp=None):
    graph, shapes = mirror(folder / "mirror.onnx"), "images:-1,3,32,48;sides:-1,2"
    return compiled(folder, graph, soc, shapes, "--dynamic_batch_size=1,2,4", aipp=aipp)


def pictures(count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, *SIZE, 3), np.uint8)
