"""A stand-in for pyACL, for Python 3.7 and later. It runs the stand-in ATC's files on the CPU, with its own AIPP.

As the real one does, it returns error codes, takes plain ints, checks no buffer's contents, and ties a context to a
thread. `live` holds whatever has not been released, and `failing` makes the named calls fail.
STAND_IN_SETTINGS may name a JSON file: `soc`, `devices`, and `finished`, a file to make once all is released.
"""

import ctypes
import itertools
import json
import os
import struct
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np

BAD_ARGUMENT, NOT_STARTED, STARTED_TWICE, BAD_FILE = 100000, 100001, 100002, 100003
NO_DEVICE, NO_CONTEXT, BAD_PATH, NOT_A_GEAR, FAILED = 107001, 107002, 145002, 145013, 507011
WRONG_CONTEXT = 107003
GEAR_INPUT = "ascend_mbatch_shape_data"
TYPES = {"float32": 0, "float16": 1, "int8": 2, "int32": 3, "uint8": 4, "int64": 9, "float64": 11, "bool": 12}
BYTES = {"YUV420SP_U8": 1.5, "RGB888_U8": 3, "XRGB8888_U8": 4}
DEFAULT_MATRIX = (298, 516, 0, 298, -100, -208, 298, 0, 409)

live, failing, calls, gears_run = {}, {}, [], []
rt, mdl = SimpleNamespace(), SimpleNamespace()
_state = SimpleNamespace(started=False, finished=False)
_thread, _numbers = threading.local(), itertools.count(1000)


class Failure(Exception):
    pass


def _settings():
    path = os.environ.get("STAND_IN_SETTINGS")
    return json.loads(Path(path).read_text()) if path else {}


def _need(holds, code=BAD_ARGUMENT):
    if not holds:
        raise Failure(code)


def _new(kind, handle=None, **fields):
    handle = handle or next(_numbers)
    live[handle] = SimpleNamespace(kind=kind, **fields)
    return handle


def _get(handle, kind):
    _need(handle in live and live[handle].kind == kind)
    return live[handle]


def _drop(handle, kind):
    _get(handle, kind)
    del live[handle]


def _api(space=None, values=0, context=False, status=True):
    """Adds the status to what a function returns. One without a `status` returns 0 when it fails."""

    def decorate(function):
        name = function.__name__.rstrip("_")

        def call(*arguments):
            if any(type(argument) not in (int, str) for argument in arguments):
                raise TypeError(f"acl.{name} args parse failed!")
            calls.append(name)
            try:
                _need(name not in failing, failing.get(name))
                _need(_state.started or name == "init", NOT_STARTED)
                _need(not context or getattr(_thread, "context", None) in live, NO_CONTEXT)
                result, code = function(*arguments), 0
            except Failure as failure:
                result, code = (0,) * values if values > 1 else 0, failure.args[0]
            if not status:
                return result
            return (*result, code) if values > 1 else (result, code) if values else code

        if space is not None:
            setattr(space, name, call)
        return call

    return decorate


@_api()
def init(config=""):
    _need(not _state.started and not _state.finished, STARTED_TWICE)
    _state.started = True


@_api()
def finalize():
    _need(not live)
    _state.started, _state.finished = False, True
    if _settings().get("finished"):
        Path(_settings()["finished"]).touch()


@_api(values=3)
def get_version():
    return 1, 9, 0


def get_soc_name():
    return _settings().get("soc", "Ascend310P3")


@_api(rt, 1)
def get_device_count():
    return _settings().get("devices", 1)


@_api(rt)
def set_device(device):
    _need(0 <= device < _settings().get("devices", 1), NO_DEVICE)
    _new("device", f"device {device}")


@_api(rt)
def reset_device(device):
    _need(not any(each.kind == "context" and each.device == device for each in live.values()))
    _drop(f"device {device}", "device")


@_api(rt, 1)
def create_context(device):
    _need(0 <= device < _settings().get("devices", 1), NO_DEVICE)
    _thread.context = _new("context", device=device)
    return _thread.context


@_api(rt)
def set_context(context):
    _get(context, "context")
    _thread.context = context


@_api(rt)
def destroy_context(context):
    _need(not any(getattr(each, "context", None) == context for each in live.values()))
    _drop(context, "context")


@_api(rt, 1, context=True)
def create_stream():
    return _new("stream", context=_thread.context, waiting=[])


@_api(rt, context=True)
def synchronize_stream(stream):
    stream = _get(stream, "stream")
    _need(stream.context == _thread.context, WRONG_CONTEXT)
    while stream.waiting:
        _execute(*stream.waiting.pop(0))


@_api(rt, context=True)
def destroy_stream(stream):
    _need(_get(stream, "stream").context == _thread.context, WRONG_CONTEXT)
    _drop(stream, "stream")


@_api(rt, 1, context=True)
def malloc(size, policy):
    _need(size > 0 and policy in (0, 1, 2))
    return _new("memory", data=np.full(size, 0xFF, np.uint8), context=_thread.context)


@_api(rt, context=True)
def free(address):
    _drop(address, "memory")


@_api(rt, context=True)
def memcpy(to, room, source, count, kind):
    _need(0 < count <= room and kind in (1, 2))
    memory = _get(to if kind == 1 else source, "memory").data
    _need(count <= len(memory) and (source if kind == 1 else to) not in live)
    ctypes.memmove(*((memory.ctypes.data, source) if kind == 1 else (to, memory.ctypes.data)), count)


@_api(status=False)
def create_data_buffer(address, size):
    return _new("buffer", address=address, size=size)


@_api()
def destroy_data_buffer(buffer):
    _drop(buffer, "buffer")


@_api(mdl, status=False)
def create_dataset():
    return _new("dataset", buffers=[], gear=None)


@_api(mdl, 1)
def add_dataset_buffer(dataset, buffer):
    _get(dataset, "dataset").buffers.append(buffer)
    return dataset


@_api(mdl)
def destroy_dataset(dataset):
    _drop(dataset, "dataset")


@_api(mdl, 1, context=True)
def load_from_file(path):
    import onnxruntime as ort

    _need(Path(path).is_file(), BAD_PATH)
    data = Path(path).read_bytes()
    first, second = struct.unpack("<II", data[8:16])
    _need(data[:4] == b"IMOD" and first and len(data) >= 256 + first + second, BAD_FILE)
    about = json.loads(data[256 : 256 + first])
    _need(about["soc"][:10] == get_soc_name()[:10], BAD_FILE)
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = ort.InferenceSession(data[256 + first : 256 + first + second], options, ["CPUExecutionProvider"])
    largest, aipp, inputs = max(about["gears"] or [0]), about["aipp"] or {}, []
    for name, shape in about["shapes"].items():
        dtype, count = about["dtypes"][name], largest if shape[0] < 0 else shape[0]
        size = count * int(np.prod(shape[1:])) * np.dtype(dtype).itemsize
        if aipp.get("input") == name and aipp["aipp_mode"] == "static":
            dtype, shape = "uint8", [shape[0], aipp["src_image_size_h"], aipp["src_image_size_w"], 3]
            size = int(count * shape[1] * shape[2] * BYTES[aipp["input_format"]])
        inputs.append({"name": name, "dtype": dtype, "dims": shape, "size": size})
    inputs += [{"name": GEAR_INPUT, "dtype": "int32", "dims": [1], "size": 4}] * bool(largest)
    outputs = [
        dict(port, dims=dims, size=int(np.prod(dims)) * np.dtype(port["dtype"]).itemsize)
        for port, dims in zip(about["outputs"], about["dims"][str(largest)])  # noqa: B905
    ]
    fields = {"about": about, "session": session, "input": inputs, "output": outputs, "gear": largest, "aipp": aipp}
    return _new("model", context=_thread.context, running=threading.Lock(), **fields)


@_api(mdl, context=True)
def unload(model):
    _drop(model, "model")


@_api(mdl, status=False)
def create_desc():
    return _new("desc", model=None)


@_api(mdl)
def get_desc(desc, model):
    _get(desc, "desc").model = _get(model, "model")


@_api(mdl)
def destroy_desc(desc):
    _drop(desc, "desc")


def _describe(side):
    def port(desc, index):
        return getattr(live[desc].model, side)[index]

    def dims(desc, index):
        found = port(desc, index)
        return {"name": found["name"], "dimCount": len(found["dims"]), "dims": list(found["dims"])}

    dims.__name__ = f"get_{side}_dims"
    _api(mdl, 1)(dims)
    setattr(mdl, f"get_num_{side}s", lambda desc: len(getattr(live[desc].model, side)))
    setattr(mdl, f"get_{side}_size_by_index", lambda desc, index: port(desc, index)["size"])
    setattr(mdl, f"get_{side}_data_type", lambda desc, index: TYPES[port(desc, index)["dtype"]])


_describe("input")
_describe("output")


@_api(mdl, 2)
def get_aipp_type(model, index):
    model = _get(model, "model")
    has_it = model.aipp.get("input") == model.input[index]["name"]
    return (0 if not has_it else 1 if model.aipp["aipp_mode"] == "static" else 2), 0xFFFFFFFF


@_api(mdl, 1)
def get_first_aipp_info(model, index):
    model = _get(model, "model")
    _need(model.aipp.get("input") == model.input[index]["name"], 148034)
    fields = {"rbuv_swap_switch": 0, "csc_switch": 0, "crop_size_h": 0, "crop_size_w": 0}
    for name, value in (("mean", 0), ("min", 0.0), ("var_reci", 1.0)):
        fields.update({f"{name}_chn_{channel}": value for channel in range(4)})
    fields.update(model.aipp)
    found = {name[0] + name.title().replace("_", "")[1:]: v for name, v in fields.items() if not isinstance(v, str)}
    for name in ("matrixR0C2", "matrixR2C0", "matrixR2C1"):  # pyACL leaves these out
        found.pop(name, None)
    shape = model.about["shapes"][model.aipp["input"]]
    found["outDims"] = [{"srcDims": {"dims": [gear, *shape[1:]]}} for gear in model.about["gears"] or shape[:1]]
    return found


@_api(mdl, 1)
def get_dynamic_batch(desc):
    gears = _get(desc, "desc").model.about["gears"]
    return {"batchCount": len(gears), "batch": list(gears)}


@_api(mdl, context=True)
def set_dynamic_batch_size(model, dataset, index, batch):
    model, dataset = _get(model, "model"), _get(dataset, "dataset")
    _need(index < len(dataset.buffers) and model.input[index]["name"] == GEAR_INPUT)
    _need(batch in model.about["gears"], NOT_A_GEAR)
    model.gear = dataset.gear = batch


@_api(mdl, 1)
def get_cur_output_dims(desc, index):
    model = _get(desc, "desc").model
    dims = model.about["dims"][str(model.gear)][index]
    return {"name": model.output[index]["name"], "dimCount": len(dims), "dims": list(dims)}


@_api(mdl, context=True)
def execute_async(model, taken, given, stream):
    """Nothing runs until it is waited for. There is no `execute` here, since the real one holds the GIL."""
    model, stream = _get(model, "model"), _get(stream, "stream")
    _need(model.context == stream.context == _thread.context, WRONG_CONTEXT)
    stream.waiting.append((model, _get(taken, "dataset"), _get(given, "dataset")))


def _execute(model, taken, given):
    gear, about = taken.gear or max(model.about["gears"] or [0]), model.about
    sources, targets, inputs = _memories(taken, model.input), _memories(given, model.output), {}
    for index, (name, shape) in enumerate(about["shapes"].items()):
        shape = [gear if axis < 0 else axis for axis in shape]
        if model.aipp.get("input") == name:
            inputs[name] = _aipp(model.aipp, sources[index], shape).astype(about["dtypes"][name])
        else:
            inputs[name] = np.frombuffer(sources[index], about["dtypes"][name], int(np.prod(shape))).reshape(shape)
    _need(model.running.acquire(blocking=False), FAILED)  # one model does not run twice at once
    try:
        results = model.session.run(None, inputs)
    except Exception:
        raise Failure(FAILED) from None
    finally:
        model.running.release()
    gears_run.append(gear)
    for index, array in enumerate(results):
        data = np.ascontiguousarray(array, model.output[index]["dtype"]).reshape(-1).view(np.uint8)
        targets[index][: len(data)] = data


def _memories(dataset, ports):
    buffers = [_get(buffer, "buffer") for buffer in dataset.buffers]
    _need(len(buffers) == len(ports) and all(buffers[i].size >= port["size"] for i, port in enumerate(ports)))
    return [_get(buffer.address, "memory").data for buffer in buffers]


def _aipp(fields, data, shape):
    get, height, width = fields.get, fields["src_image_size_h"], fields["src_image_size_w"]
    is_yuv = fields["input_format"] == "YUV420SP_U8"
    frames = data[: int(shape[0] * height * width * BYTES[fields["input_format"]])].reshape(shape[0], -1)
    if is_yuv:
        pairs = frames[:, height * width :].reshape(-1, height // 2, width // 2, 2).repeat(2, 1).repeat(2, 2)
        luma = frames[:, : height * width].reshape(-1, height, width, 1)
        pixels = np.concatenate([luma, pairs[..., ::-1] if get("rbuv_swap_switch") else pairs], -1)
    else:
        pixels = frames.reshape(shape[0], height, width, -1)
        pixels = pixels[..., 1:] if pixels.shape[-1] == 4 and get("ax_swap_switch") else pixels[..., :3]
        pixels = pixels[..., ::-1] if get("rbuv_swap_switch") else pixels
    top, left = (get("load_start_pos_h", 0), get("load_start_pos_w", 0)) if get("crop") else (0, 0)
    pixels = pixels[:, top : top + shape[2], left : left + shape[3]].astype(np.float32)

    def three(name, *defaults):
        return np.array([get(f"{name}_{channel}", defaults[channel]) for channel in range(3)], np.float32)

    if get("csc_switch"):
        matrix = np.array([get(f"matrix_r{i // 3}c{i % 3}", DEFAULT_MATRIX[i]) for i in range(9)], np.float32)
        sums = (pixels - three("input_bias", 16, 128, 128) * is_yuv) @ matrix.reshape(3, 3).T
        pixels = np.clip(np.floor(sums / 256 + 0.5) + three("output_bias", 16, 128, 128) * (not is_yuv), 0, 255)
    centred = (pixels - three("mean_chn", 0, 0, 0)).astype(np.float16) - three("min_chn", 0, 0, 0).astype(np.float16)
    return (centred * three("var_reci_chn", 1, 1, 1).astype(np.float16)).transpose(0, 3, 1, 2)
