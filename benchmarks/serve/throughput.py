"""The server's throughput under concurrent clients, as a ratio to `run`'s on the same images, timed in turns.

The clients share the cores with the server, and send one image in each request. `run`'s start is left out of its time.
Every answer is checked against `run`'s, after the clock has stopped.
"""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import tritonclient.http as triton
from harness import TRUEBOX, Photo, Server, detect, parser, photos, serving, together

WARM_UP = 200  # images


def run_rate(bundle: Path, folder: Path) -> float:
    with subprocess.Popen([*TRUEBOX, "run", bundle, folder], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
        times = [time.perf_counter() for _ in run.stdout][WARM_UP:]
    return (len(times) - 1) / (times[-1] - times[0])


def by_detect(server: Server, queue: list[Photo], checks: list) -> None:
    connection = server.connect()
    for photo in queue:
        status, body = detect(connection, photo)
        checks.append(lambda photo=photo, status=status, body=body: status == 200 and photo.answered_by(body))


def by_tritonclient(server: Server, queue: list[Photo], checks: list) -> None:
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        for photo in queue:
            image = triton.InferInput("image", [1], "BYTES").set_data_from_numpy(np.array([photo.data], object))
            result = client.infer("model", [image])
            checks.append(lambda photo=photo, r=result: photo.agrees(r.as_numpy("scores"), r.as_numpy("boxes")))


def served(server: Server, way, images: list[Photo], clients: int) -> tuple[float, int, np.ndarray]:
    """Images a second, wrong answers, and CPU milliseconds for each image: the clients', the server's, the worker's."""

    def cpu() -> np.ndarray:
        return np.array([sum(each.cpu_times()[:2]) for each in (psutil.Process(), server.process, server.worker)])

    queue, checks, before = iter(images), [], cpu()
    rate = len(images) / together(clients, lambda: way(server, queue, checks))
    spent = (cpu() - before) * 1000 / len(images)
    return rate, sum(not check() for check in checks), spent


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--rounds", type=int, default=5)
    options.add_argument("--count", type=int, default=2000, help="images in each turn")
    given = options.parse_args()
    known = photos(given.bundle, given.images)
    images = [known[number % len(known)] for number in range(WARM_UP + given.count)]
    ways, rounds = {"/detect": by_detect, "tritonclient": by_tritonclient}, []
    with tempfile.TemporaryDirectory() as folder, serving(given.bundle) as server:
        for number, photo in enumerate(images):
            Path(folder, f"{number:07}{photo.path.suffix}").symlink_to(photo.path)
        served(server, by_detect, images[:WARM_UP], given.clients)
        for _ in range(given.rounds):
            turns = {name: served(server, way, images[WARM_UP:], given.clients) for name, way in ways.items()}
            rounds.append((run_rate(given.bundle, Path(folder)), turns))
    print(f"\n`run`: {statistics.median(rate for rate, _ in rounds):.0f} images a second.\n")
    print(f"| {given.clients} clients | images a second | of `run` | wrong | CPU ms: clients, HTTP, worker |")
    print("| --- " * 5 + "|")
    for name in ways:
        rates, wrong, spent = zip(*(turns[name] for _, turns in rounds), strict=True)
        ratios = [rate / base for rate, (base, _) in zip(rates, rounds, strict=True)]
        ratio = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        costs = ", ".join(f"{each:.2f}" for each in np.median(spent, axis=0))
        print(f"| {name} | {statistics.median(rates):.0f} | {ratio} | {sum(wrong)} | {costs} |")
    sys.exit(any(turn[1] for _, turns in rounds for turn in turns.values()))
