"""Uses an installed truebox as a new user would: the demo, a video and the server.

`make smoke-newest` and `make smoke-oldest` run it, in environments that hold `truebox[serve]` and nothing else.
"""

from __future__ import annotations

import importlib.util
import json
import re
import subprocess
import sys
import tempfile
import threading
import urllib.request
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image

from truebox.demo.scenes import CLASS_NAMES, scene

TRUEBOX = [sys.executable, "-m", "truebox"]
TIMEOUT = 300
SCENE = scene(0)
PIXELS = np.ascontiguousarray(SCENE.pixels[: SCENE.pixels.shape[0] // 2 * 2, : SCENE.pixels.shape[1] // 2 * 2])
FRAMES = 5


def truebox(*arguments: object) -> None:
    subprocess.run([*TRUEBOX, *map(str, arguments)], check=True, timeout=TIMEOUT)


def check_record(record: dict[str, Any]) -> None:
    found = sorted(detection["class_name"] for detection in record["detections"])
    assert found == sorted(CLASS_NAMES[class_id] for class_id in SCENE.class_ids), record


def check_video(bundle: Path, folder: Path) -> None:
    with av.open(folder / "clip.mp4", "w") as clip:
        stream = clip.add_stream("libx264", rate=10, width=PIXELS.shape[1], height=PIXELS.shape[0])
        for _ in range(FRAMES):
            clip.mux(stream.encode(av.VideoFrame.from_ndarray(PIXELS, "rgb24")))
        clip.mux(stream.encode())
    truebox("run", bundle, folder / "clip.mp4", "-o", folder / "found.jsonl", "--draw", folder / "drawn")
    records = [json.loads(line) for line in (folder / "found.jsonl").read_text().splitlines()]
    assert [record["frame"] for record in records] == list(range(FRAMES)), records
    for record in records:
        check_record(record)
    with av.open(folder / "drawn" / "clip.mp4") as drawn:
        assert len(list(drawn.decode(video=0))) == FRAMES


def check_server(bundle: Path, folder: Path) -> None:
    Image.fromarray(PIXELS).save(folder / "scene.png")
    command = [*TRUEBOX, "serve", str(bundle), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        watchdog = threading.Timer(TIMEOUT, server.kill)
        watchdog.start()
        try:
            for line in server.stdout:
                print(line, end="")
                if address := re.search(r"http://127\.0\.0\.1:\d+", line):
                    break
            else:
                raise AssertionError("the server did not start")
            with urllib.request.urlopen(f"{address[0]}/detect", (folder / "scene.png").read_bytes(), TIMEOUT) as reply:
                check_record(json.load(reply))
        finally:
            server.terminate()
            server.wait()
            watchdog.cancel()


def main() -> None:
    assert importlib.util.find_spec("cv2") is None, "installing truebox has installed an OpenCV"
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        truebox("demo", "-o", folder / "demo")
        bundle = next((folder / "demo").glob("*.truebox"))
        check_video(bundle, folder)
        check_server(bundle, folder)
    print(f"The demo, a video and the server work on Python {sys.version.split()[0]}, with PyAV {av.__version__}.")


if __name__ == "__main__":
    main()
