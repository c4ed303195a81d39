"""What the benchmarks of `truebox serve` share: a server on loopback, and what `run` finds in the same images."""

from __future__ import annotations

import argparse
import http.client
import json
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

TRUEBOX = (sys.executable, "-m", "truebox")


def parser(description: str | None) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description)
    made.add_argument("--bundle", type=Path, required=True)
    made.add_argument("--images", type=Path, required=True, help="a folder")
    made.add_argument("--clients", type=int, default=16)
    return made


@dataclass(frozen=True)
class Photo:
    path: Path
    data: bytes
    detections: list[dict]

    def agrees(self, scores: list[float], boxes: list) -> bool:
        """With `run`, to within its rounding."""
        return (
            len(scores) == len(self.detections)
            and np.allclose(scores, [each["score"] for each in self.detections], 0, 1e-4)
            and np.allclose(np.ravel(boxes), np.ravel([each["box"] for each in self.detections]), 0, 0.01)
        )

    def answered_by(self, body: bytes) -> bool:
        found = json.loads(body)["detections"]
        return self.agrees([each["score"] for each in found], [each["box"] for each in found])


def photos(bundle: Path, folder: Path) -> list[Photo]:
    lines = subprocess.run([*TRUEBOX, "run", bundle, folder], capture_output=True, check=True).stdout.splitlines()
    records = [(Path(record["source"]), record["detections"]) for record in map(json.loads, lines)]
    return [Photo(path.absolute(), path.read_bytes(), detections) for path, detections in records]


@dataclass(frozen=True)
class Server:
    process: psutil.Process
    port: int

    @property
    def worker(self) -> psutil.Process:
        return self.process.children()[0]

    def connect(self) -> http.client.HTTPConnection:
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)


@contextmanager
def serving(bundle: Path) -> Iterator[Server]:
    command = [*TRUEBOX, "serve", bundle, "--port", "0", "--name", "model"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            while not (found := re.search(r"Serving .*127\.0\.0\.1:(\d+)", line := process.stderr.readline())):
                print(line or sys.exit("The server did not start."), end="", file=sys.stderr)
            threading.Thread(target=sys.stderr.writelines, args=(process.stderr,), daemon=True).start()
            yield Server(psutil.Process(process.pid), int(found[1]))
        finally:
            process.terminate()
            process.wait()


def detect(connection: http.client.HTTPConnection, photo: Photo) -> tuple[int, bytes]:
    connection.request("POST", "/detect", photo.data)
    response = connection.getresponse()
    return response.status, response.read()


def together(clients: int, client: Callable[[], None]) -> float:
    """Runs that many clients, and returns the seconds that they took."""
    started = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        for each in [pool.submit(client) for _ in range(clients)]:
            each.result()
    return time.perf_counter() - started


def capacity(server: Server, images: list[Photo], clients: int, seconds: float) -> float:
    """Images a second."""
    done, end = [], time.monotonic() + seconds

    def client() -> None:
        connection = server.connect()
        while time.monotonic() < end:
            done.append(detect(connection, images[len(done) % len(images)])[0])

    elapsed = together(clients, client)
    return done.count(200) / elapsed
