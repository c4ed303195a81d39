"""truebox's resizing, turning, NMS and mask upsampling, against the OpenCV calls that do the same, on one thread.

    python benchmarks/speed/against_opencv.py

The two take turns. A ratio is the median of truebox's time over OpenCV's, so below 1 is faster.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial

import cv2
import numpy as np

from truebox.families.nms import survivors
from truebox.kernels import upsample_mask
from truebox.media.orientation import upright
from truebox.media.resize import resize
from truebox.recipe import Nms

ROUNDS = 41
FILTERS = {"linear": cv2.INTER_LINEAR, "cubic": cv2.INTER_CUBIC, "area": cv2.INTER_AREA, "nearest": cv2.INTER_NEAREST}
SIZES = [
    (640, 480, 416, 312),
    (500, 375, 640, 480),
    (1280, 720, 640, 360),
    (1920, 1080, 640, 360),
    (4000, 3000, 640, 480),
]
Job = Callable[[], np.ndarray]


def contests() -> Iterator[tuple[str, Job, Job]]:
    """A name, truebox's way and OpenCV's."""
    rng = np.random.default_rng(0)
    for name, flag in FILTERS.items():
        for old_width, old_height, width, height in SIZES:
            pixels = rng.integers(0, 256, (old_height, old_width, 3), np.uint8)
            yield (
                f"{name}, {old_width}x{old_height} to {width}x{height}",
                partial(resize, pixels, width, height, name),
                partial(cv2.resize, pixels, (width, height), interpolation=flag),
            )
    photo = rng.integers(0, 256, (3000, 4000, 3), np.uint8)
    for name, orientation, flag in [("quarter", 6, cv2.ROTATE_90_CLOCKWISE), ("half", 3, cv2.ROTATE_180)]:
        yield f"{name} turn, 4000x3000", partial(upright, photo, orientation), partial(cv2.rotate, photo, flag)
    for count in (50, 1000):
        yield f"NMS, {count} boxes", *nms_contest(rng, count)
    for side in (64, 400):
        yield f"mask, {side}x{side}", *mask_contest(rng, side)


def nms_contest(rng: np.random.Generator, count: int) -> tuple[Job, Job]:
    rects = np.hstack([rng.uniform(0, 500, (count, 2)), rng.uniform(60, 140, (count, 2))])
    boxes = np.hstack([rects[:, :2], rects[:, :2] + rects[:, 2:]])
    classes, scores = rng.integers(0, 3, count, np.int32), np.linspace(1, 0.5, count, dtype=np.float32)
    return (
        partial(survivors, boxes, classes, np.arange(count), Nms(iou=0.45, per_class=True, max_detections=count)),
        partial(cv2.dnn.NMSBoxesBatched, rects, scores, classes, 0, 0.45),
    )


def mask_contest(rng: np.random.Generator, side: int) -> tuple[Job, Job]:
    values = rng.standard_normal((side // 4 + 2, side // 4 + 2), np.float32)
    matrix, flags = np.array([[0.25, 0, 0.125], [0, 0.25, 0.125]]), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return (
        partial(upsample_mask, values, (side, side), (0.125, 0.125), (0.25, 0.25), 0),
        lambda: cv2.warpAffine(values, matrix, (side, side), flags=flags, borderMode=cv2.BORDER_REPLICATE) > 0,
    )


def milliseconds(job: Job) -> float:
    start = time.perf_counter()
    job()
    return (time.perf_counter() - start) * 1e3


def main() -> None:
    cv2.setNumThreads(1)
    print(f"| Job | truebox, ms | OpenCV {cv2.__version__}, ms | Ratio | Largest difference |\n|---|---|---|---|---|")
    for name, ours, theirs in contests():
        difference = np.abs(ours().astype(int) - theirs()).max()
        rounds = [(milliseconds(ours), milliseconds(theirs)) for _ in range(ROUNDS)]
        our_time, their_time = map(statistics.median, zip(*rounds, strict=True))
        ratio = statistics.median(a / b for a, b in rounds)
        print(f"| {name} | {our_time:.3f} | {their_time:.3f} | {ratio:.2f} | {difference} |")


if __name__ == "__main__":
    main()
