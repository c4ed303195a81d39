"""The worker is killed again and again under load. Each kill may cost one request for each client, and no more."""

from __future__ import annotations

import itertools
import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from harness import detect, parser, photos, serving, together

if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--kills", type=int, default=5)
    given = options.parse_args()
    known = photos(given.bundle, given.images)
    outcomes, stop, numbers, costs = [], threading.Event(), itertools.count(), []

    def client() -> None:
        connection = server.connect()
        while not stop.is_set():
            photo = known[next(numbers) % len(known)]
            status, body = detect(connection, photo)
            if status == 200:
                outcomes.append("right" if photo.answered_by(body) else "wrong")
            else:
                outcomes.append("lost" if status == 500 and "in flight" in json.loads(body)["error"] else "wrong")

    def until_ready_is(status: int) -> None:
        while not load.done():
            probe.request("GET", "/v2/health/ready")
            with probe.getresponse() as response:
                if response.read() and response.status == status:
                    return
            time.sleep(0.02)

    with serving(given.bundle) as server, ThreadPoolExecutor(1) as pool:
        load, probe = pool.submit(together, given.clients, client), server.connect()
        try:
            time.sleep(2)
            for _ in range(given.kills):
                before, killed = outcomes.count("lost"), time.monotonic()
                server.worker.kill()
                until_ready_is(503)
                until_ready_is(200)
                seconds = time.monotonic() - killed
                time.sleep(2)
                costs.append(outcomes.count("lost") - before)
                print(f"A kill cost {costs[-1]} requests, and the server was ready again after {seconds:.1f} s.")
        finally:
            stop.set()
        load.result()
    print(", ".join(f"{name}: {outcomes.count(name)}" for name in ("right", "lost", "wrong")))
    sys.exit("wrong" in outcomes or max(costs) > given.clients)
