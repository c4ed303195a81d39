"""The peers: ONNX Runtime's CUDA provider and a TensorRT fp16 engine, each used as its samples show.

Images go one at a time, through the scripts of `benchmarks.speed.plain`. TensorRT 11 has no fp16 flag, so the graph is
converted with ONNX Runtime's own tool. Nothing here is shared with truebox.
"""

from __future__ import annotations

import ctypes
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnx

from benchmarks.speed.plain import CONF, SCRIPTS, Found, Infer


def onnxruntime_cuda(model: Path) -> Infer:
    import onnxruntime

    onnxruntime.preload_dlls()
    session = onnxruntime.InferenceSession(model, providers=["CUDAExecutionProvider"])
    if session.get_providers()[0] != "CUDAExecutionProvider":
        raise RuntimeError("The CUDA provider did not start.")
    return lambda inputs: session.run(None, inputs)


def tensorrt_fp16(model: Path, scratch: Path) -> Infer:
    import tensorrt as trt
    from cuda.bindings import runtime as cu

    class Logger(trt.ILogger):
        def log(self, severity: Any, msg: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                print(msg)

    def ok(result: tuple[Any, ...]) -> Any:
        if int(result[0]):
            raise RuntimeError(result[0].name)
        return result[-1]

    log, graph = Logger(), onnx.load(model)
    builder = trt.Builder(log)
    network, config = builder.create_network(0), builder.create_builder_config()
    if hasattr(trt.BuilderFlag, "FP16"):
        config.set_flag(trt.BuilderFlag.FP16)
    elif graph.graph.input[0].type.tensor_type.elem_type != onnx.TensorProto.FLOAT16:
        from onnxruntime.transformers.onnx_model import OnnxModel

        converted = OnnxModel(graph)
        converted.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
        converted.topological_sort()
        onnx.save(converted.model, model := scratch / f"{model.stem}-fp16.onnx")
    parser, profile = trt.OnnxParser(network, log), builder.create_optimization_profile()
    if not parser.parse_from_file(str(model)):
        raise RuntimeError(parser.get_error(0).desc())
    shapes = {t.name: tuple(map(abs, t.shape)) for t in map(network.get_input, range(network.num_inputs))}
    for name, shape in shapes.items():
        profile.set_shape(name, shape, shape, shape)
    config.add_optimization_profile(profile)
    runtime = trt.Runtime(log)
    if (built := builder.build_serialized_network(network, config)) is None:
        raise RuntimeError("TensorRT could not build the plain engine.")
    engine = runtime.deserialize_cuda_engine(bytes(built))
    context, stream = engine.create_execution_context(), ok(cu.cudaStreamCreateWithFlags(0))
    outputs, host, device = [value.name for value in graph.graph.output], {}, {}
    for name, shape in shapes.items():
        context.set_input_shape(name, shape)
    for name in (*shapes, *outputs):
        like = np.empty(tuple(context.get_tensor_shape(name)), trt.nptype(engine.get_tensor_dtype(name)))
        pinned = (ctypes.c_byte * like.nbytes).from_address(ok(cu.cudaMallocHost(like.nbytes)))
        host[name], device[name] = np.frombuffer(pinned, like.dtype).reshape(like.shape), ok(cu.cudaMalloc(like.nbytes))
        context.set_tensor_address(name, device[name])

    def infer(inputs: dict[str, Any], _alive: object = (log, runtime, engine)) -> list[Any]:
        up, down = cu.cudaMemcpyKind.cudaMemcpyHostToDevice, cu.cudaMemcpyKind.cudaMemcpyDeviceToHost
        for name, array in inputs.items():
            host[name][...] = array
            ok(cu.cudaMemcpyAsync(device[name], host[name].ctypes.data, host[name].nbytes, up, stream))
        if not context.execute_async_v3(int(stream)):  # or a peer that does nothing would be timed
            raise RuntimeError("TensorRT could not run the plain engine.")
        for name in outputs:
            ok(cu.cudaMemcpyAsync(host[name].ctypes.data, device[name], host[name].nbytes, down, stream))
        ok(cu.cudaStreamSynchronize(stream))
        return [host[name] for name in outputs]

    return infer


def _demo(infer: Infer, path: Path) -> Found:
    image = cv2.imread(str(path))
    pixels = cv2.dnn.blobFromImage(image, 1 / 255, (128, 128), swapRB=True)
    labels, boxes, scores = infer({"images": pixels, "orig_target_sizes": np.array([image.shape[1::-1]], np.int64)})
    kept = scores[0] > CONF
    return boxes[0][kept], scores[0][kept], labels[0][kept]


DETECTORS = {**SCRIPTS, "demo": _demo}
