"""What Triton's Python backend runs. Repositories that `truebox triton` has written import it by this name."""

from __future__ import annotations

import importlib
import json
import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from truebox.errors import BadInput, Unavailable
from truebox.overrides import Overrides
from truebox.pipeline.subject import RUN_CONF, Settings
from truebox.serve import protocol
from truebox.serve.answering import Answerer, Question
from truebox.serve.limits import Limits, Refusal
from truebox.serve.model import Model
from truebox.serve.repository import BUNDLE


class TritonPythonModel:
    """One instance, which Triton gives a process of its own and one request at a time."""

    def initialize(self, arguments: dict[str, str]) -> None:
        self._triton = importlib.import_module("triton_python_backend_utils")
        _check_numpy(self._triton.Tensor)
        log = logging.getLogger("truebox")
        log.addHandler(_ToTriton(self._triton.Logger))
        log.setLevel(logging.INFO)
        cv2.setNumThreads(1)  # the instances and their threads fill the cores
        said = {
            key: value["string_value"] for key, value in json.loads(arguments["model_config"])["parameters"].items()
        }
        settings = Settings(float(said.get("conf", RUN_CONF)), float(said["iou"]) if "iou" in said else None)
        folder = Path(arguments["model_repository"], arguments["model_version"], BUNDLE)
        model = Model.read(folder, None, settings, Overrides())
        plan, pipeline = model.bundle.compiled.plan, model.subject.open()
        for key in ("runtime", "precision"):
            if said.get(key, getattr(plan, key)) != getattr(plan, key):
                raise BadInput(
                    f"config.pbtxt says {said[key]}, but the bundle's {key} is {getattr(plan, key)}.",
                    "Build the bundle that you want, and run `truebox triton` again.",
                )
        self._outputs, self._batch = model.outputs, pipeline.batch_size(settings)
        self._answer = Answerer(pipeline, settings, int(said.get("max_pixels", Limits.pixels)))
        self._answer.warm_up()
        self._threads = ThreadPoolExecutor(pipeline.threads)
        log.info("%s runs with %s.", arguments["model_name"], pipeline.ran)

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self._respond(request) for request in requests]

    def finalize(self) -> None:
        self._threads.shutdown()
        self._answer.pipeline.close()

    def _respond(self, request: Any) -> Any:
        triton = self._triton
        images = triton.get_input_tensor_by_name(request, protocol.IMAGE.name).as_numpy().tolist()
        try:
            protocol.check_count(len(images))
            questions = [Question(image) for image in images]
            batches = [questions[start : start + self._batch] for start in range(0, len(questions), self._batch)]
            answered = self._threads.map(self._answer, batches) if len(batches) > 1 else map(self._answer, batches)
            arrays = protocol.joined(protocol.only_rows([answer for answers in answered for answer in answers]))
        except Refusal as refusal:
            code = triton.TritonError.INVALID_ARG if refusal.status < 500 else triton.TritonError.INTERNAL
            return triton.InferenceResponse(error=triton.TritonError(refusal.message, code))
        return triton.InferenceResponse([triton.Tensor(each.name, arrays[each.name].copy()) for each in self._outputs])


def _check_numpy(tensor: Any) -> None:
    """A backend that predates NumPy 2 takes the size of every item to be 0, and then garbles tensors or crashes."""
    sent = np.array([1.0, 2.0, 3.0])
    if not np.array_equal(tensor.from_dlpack("copy", tensor("sent", sent).to_dlpack()).as_numpy(), sent):
        raise Unavailable(f"This Triton cannot work with NumPy {np.__version__}.", "Use a Triton newer than 2.51.")


class _ToTriton(logging.Handler):
    def __init__(self, logger: Any) -> None:
        super().__init__()
        self._logger = logger

    def emit(self, record: logging.LogRecord) -> None:
        (self._logger.log_warn if record.levelno >= logging.WARNING else self._logger.log_info)(record.getMessage())
