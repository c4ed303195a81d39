"""The page, in a real browser that is driven over the DevTools protocol."""

import base64
import io
import itertools
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from tests.processes import wait_until
from tests.serve.clients import TOKEN
from truebox.formats import rle

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(not CHROMIUM or sys.platform == "win32", reason="needs Chromium on PATH, and sh")


class Browser:
    def __init__(self, profile):
        flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
        flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={profile}", "--no-proxy-server"]
        flags += ["--no-sandbox"] if os.geteuid() == 0 else []
        flags += ["--window-size=1280,900", "--remote-debugging-pipe"]
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", CHROMIUM, *flags]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.events, self._unread, self._numbers, self._session = [], b"", itertools.count(1), {}
        tab = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **tab, flatten=True)
        for domain in ("Network", "Runtime", "Log"):
            self.call(f"{domain}.enable")

    def call(self, method, **parameters):
        number = next(self._numbers)
        message = {"id": number, "method": method, "params": parameters, **self._session}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()
        while True:
            while b"\0" not in self._unread:
                self._unread += (more := self.process.stdout.read1())
                assert more, "the browser has gone"
            text, _, self._unread = self._unread.partition(b"\0")
            if (reply := json.loads(text)).get("id") == number:
                return reply["result"]
            self.events.append(reply)

    def value(self, expression):
        return self.call("Runtime.evaluate", expression=expression, returnByValue=True)["result"].get("value")

    def wait_for(self, words):
        wait_until(lambda: words in (self.value("document.body?.innerText") or ""))

    def drop(self, path):
        for kind in ("dragEnter", "dragOver", "drop"):
            data = {"items": [], "files": [str(path)], "dragOperationsMask": 1}
            self.call("Input.dispatchDragEvent", type=kind, x=400, y=350, data=data)

    def canvas(self):
        url = self.value("document.querySelector('canvas').toDataURL()")
        return Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("RGB")

    def rows(self):
        return self.value("[...document.querySelectorAll('tbody tr')].map(r => [...r.cells].map(c => c.innerText))")

    def close(self):
        self._session = {}
        self.call("Browser.close")
        self.process.communicate(timeout=60)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


def changed(browser, path):
    """Where the canvas is not the photo, at the photo's size."""
    with Image.open(path) as photo:
        drawn = browser.canvas().resize(photo.size, Image.Resampling.BOX)
        return np.abs(np.asarray(drawn).astype(int) - np.asarray(photo)).max(axis=2) > 25


def test_a_dropped_photo_gets_its_boxes(browser, server, photos, records, tmp_path):
    browser.call("Page.navigate", url=f"http://{server.address}/")
    browser.wait_for("PASS agreement 1.000")
    browser.drop(path := photos / "scene-0001.jpg")
    found = records[1]["detections"]
    browser.wait_for(f"{len(found)} detections in {path.name}")
    assert [row[0] for row in browser.rows()] == [detection["class_name"] for detection in found]
    marks = changed(browser, path)
    for x1, _, x2, y2 in (map(int, detection["box"]) for detection in found):
        assert marks[y2 - 2 : y2 + 2, x1:x2].any(axis=0).mean() > 0.8, "the box's lower edge is drawn"
    assert marks.mean() < 0.3, "the photo shows"

    heard = [(event.get("method"), event.get("params")) for event in browser.events]
    urls = [said["request"]["url"] for method, said in heard if method == "Network.requestWillBeSent"]
    assert {url for url in urls if not url.startswith("data:")} == {
        f"http://{server.address}/{p}" for p in ("", "detect")
    }
    assert not [said for method, said in heard if method in ("Runtime.exceptionThrown", "Log.entryAdded")]

    (junk := tmp_path / "notes.jpg").write_text("not a photo")
    browser.drop(junk)
    browser.wait_for("notes.jpg: The file is not a readable image")
    assert browser.value("document.querySelector('canvas').hidden")


def test_with_a_token_masks_and_markup_in_a_class_name(browser, guarded, photos, mask_records):
    browser.call("Page.navigate", url=f"http://{guarded.address}/")
    browser.wait_for("needs its token")
    for token, words in [("wrong", "not this server's token"), (TOKEN, "PASS")]:
        browser.value("document.getElementById('token').select()")
        browser.call("Input.insertText", text=token)
        browser.value("document.querySelector('button').click()")
        browser.wait_for(words)
    number = next(n for n, record in enumerate(mask_records) if any(d["class_id"] == 0 for d in record["detections"]))
    path, found = sorted(photos.iterdir())[number], mask_records[number]["detections"]
    field = browser.call("Runtime.evaluate", expression="document.getElementById('file')")["result"]
    browser.call("DOM.setFileInputFiles", files=[str(path)], objectId=field["objectId"])
    browser.wait_for(f"in {path.name}")
    assert [row[0] for row in browser.rows()] == [detection["class_name"] for detection in found]
    assert browser.value("document.images.length") == 0
    marks, masked = changed(browser, path), []
    for detection in found:
        runs = rle.parse(detection["mask"])[2]
        assert browser.value(f"runs({json.dumps(detection['mask']['counts'])})") == runs.tolist()
        masked.append(np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(marks.shape, order="F"))
    assert marks[np.any(masked, axis=0)].mean() > 0.7
