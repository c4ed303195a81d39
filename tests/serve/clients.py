"""A real `truebox serve`, and ways to talk to it."""

import http.client
import json
import os
import re
import signal
import subprocess
import sys
from contextlib import closing, contextmanager
from typing import NamedTuple

import numpy as np
import psutil
import pytest
import tritonclient.http as triton

from tests.processes import wait_until

TOKEN = "s3cret-token"


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def refusal(self):
        return f"{self.status} {self.json['error']}"


class Server:
    def __init__(self, log, bundle, *flags, token=None):
        environment = {name: value for name, value in os.environ.items() if name != "TRUEBOX_TOKEN"}
        environment |= {"TRUEBOX_TOKEN": token} if token else {}
        self.log, self.headers = log, {"Authorization": f"Bearer {token}"} if token else {}
        command = [sys.executable, "-m", "truebox", "serve", str(bundle), "--port", "0", *flags]
        with log.open("w") as file:
            self.process = subprocess.Popen(command, stderr=file, env=environment)

    def __enter__(self):
        try:
            wait_until(lambda: "Serving" in self.log.read_text() or self.process.poll() is not None)
            found = re.search(r"Serving (\S+) at http://(127.0.0.1:\d+)", self.log.read_text())
            assert found, self.log.read_text()
        except BaseException:
            self.process.kill()
            raise
        self.name, self.address = found.groups()
        self.infer = f"/v2/models/{self.name}/infer"
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        assert "Traceback" not in self.log.read_text(), self.log.read_text()

    @property
    def worker(self):
        (worker,) = psutil.Process(self.process.pid).children()
        return worker

    @contextmanager
    def paused(self):
        """Within the block, whatever reaches the worker stays in flight."""
        worker = self.worker
        worker.send_signal(signal.SIGSTOP)
        try:
            yield worker
        finally:
            if worker.is_running():
                worker.send_signal(signal.SIGCONT)

    def connect(self):
        return closing(http.client.HTTPConnection(self.address, timeout=120))

    def ask(self, path, body=None, headers=None):
        with self.connect() as connection:
            connection.request("GET" if body is None else "POST", path, body, self.headers | (headers or {}))
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())

    def metric(self, name):
        found = re.search(rf"^truebox_{re.escape(name)} (\S+)$", self.ask("/metrics").body.decode(), re.MULTILINE)
        return float(found[1]) if found else 0

    def client(self):
        return triton.InferenceServerClient(self.address, network_timeout=120)


def image_input(images, binary=True):
    tensor = triton.InferInput("image", [len(images)], "BYTES")
    return [tensor.set_data_from_numpy(np.array(images, object), binary_data=binary)]


def assert_same(result, records):
    """A protocol reply holds what `run` wrote, but for its rounding."""
    rows = [detection for record in records for detection in record["detections"]]
    arrays = {name: result.as_numpy(name) for name in ("boxes", "scores", "class_ids", "counts")}
    assert [array.dtype.name for array in arrays.values()] == ["float32", "float32", "int64", "int32"]
    assert arrays["counts"].tolist() == [len(record["detections"]) for record in records]
    assert arrays["boxes"].shape == (len(rows), 4)
    assert arrays["boxes"].ravel() == pytest.approx([value for row in rows for value in row["box"]], abs=0.011)
    assert arrays["scores"] == pytest.approx([row["score"] for row in rows], abs=1.1e-4)
    assert arrays["class_ids"].tolist() == [row["class_id"] for row in rows]
    masks = result.as_numpy("masks")
    assert [json.loads(mask) for mask in (() if masks is None else masks)] == [r["mask"] for r in rows if "mask" in r]
