"""The user's images, and the one split of them into those that tune and those that judge."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np

from truebox.errors import BadInput
from truebox.media.sources import Item

T = TypeVar("T")

_TUNING_SHARE = 1 / 3
_MOST_TUNING = 64
_BLOCKS = 6  # of a video
_MOST_FRAMES = 300


@dataclass(frozen=True)
class Sample:
    """`items` are all still images, in the order given. `tuning` and `judging` index them, and share no content.

    `offered` is how many there were before the limit.
    """

    items: tuple[Item, ...]
    tuning: tuple[int, ...]
    judging: tuple[int, ...]
    offered: int

    def pick(self, indices: Iterable[int]) -> list[Item]:
        return [self.items[index] for index in indices]

    def thinned(self, limit: int) -> Sample:
        """Evenly spaced images, each on the side of the split where it was."""
        kept, tuning = _spread(range(len(self.items)), limit), set(self.tuning)
        return Sample(
            items=tuple(self.pick(kept)),
            tuning=tuple(new for new, old in enumerate(kept) if old in tuning),
            judging=tuple(new for new, old in enumerate(kept) if old not in tuning),
            offered=self.offered,
        )


def take_sample(items: Sequence[Item], scratch: Path, limit: int | None = None, copies: bool = False) -> Sample:
    """Splits by content: a copy of an image, which counts once without `copies`, cannot land on both sides.

    A video gives evenly spaced frames, kept in `scratch`. Neighbouring frames are near copies, so it is split into
    contiguous blocks.
    """
    images = [item for item in items if not item.is_video]
    videos = [item for item in items if item.is_video]
    keyed: dict[bytes, tuple[bytes, Item]] = {}
    for position, item in enumerate(_spread(images, limit)):
        digest = _digest(item)
        keyed.setdefault(str(position).encode() if copies else digest, (digest, item))
    for number, video in enumerate(videos):
        frames = list(_frames(video, scratch / str(number), max(_BLOCKS, (limit or _MOST_FRAMES) // len(videos))))
        for position, frame in enumerate(frames):
            block = hashlib.sha256(f"{number} {position * _BLOCKS // len(frames)}".encode()).digest()
            keyed.setdefault(_digest(frame), (block, frame))
    groups = [group for group, _ in keyed.values()]
    wanted = min(_MOST_TUNING, int(len(groups) * _TUNING_SHARE))
    ranked = sorted(groups)
    first_judge = ranked[wanted] if groups else b""
    if wanted and first_judge == ranked[0]:  # a block longer than what is wanted tunes whole, or nothing would
        first_judge = next((group for group in ranked if group > first_judge), first_judge)
    return Sample(
        items=tuple(item for _, item in keyed.values()),
        tuning=tuple(index for index, group in enumerate(groups) if group < first_judge),
        judging=tuple(index for index, group in enumerate(groups) if group >= first_judge),
        offered=max(len(images), len(keyed)),
    )


def _spread(values: Sequence[T], limit: int | None) -> Sequence[T]:
    if limit is None or len(values) <= limit:
        return values
    return [values[index * len(values) // limit] for index in range(limit)]


def _digest(item: Item) -> bytes:
    if isinstance(item.content, Path):
        try:
            with item.content.open("rb") as file:
                return hashlib.file_digest(file, "sha256").digest()
        except OSError:  # reported when it is read
            return hashlib.sha256(bytes(item.content)).digest()
    content = item.content if isinstance(item.content, bytes) else np.ascontiguousarray(item.content).data
    return hashlib.sha256(content).digest()


def _frames(video: Item, folder: Path, limit: int) -> Iterator[Item]:
    from truebox.media.video import frame_count, frames

    assert isinstance(video.content, Path)
    try:
        total = frame_count(video.content) or sum(1 for _ in frames(video.content))
    except BadInput:  # left as an image that cannot be read, and reported as one
        yield Item(video.source, video.stem, video.content)
        return
    wanted = set(_spread(range(total), limit))
    folder.mkdir(parents=True, exist_ok=True)
    for frame in frames(video.content):
        if frame.index in wanted and frame.pixels is not None:
            path = folder / f"{frame.index}.bmp"
            path.write_bytes(cv2.imencode(".bmp", frame.pixels[..., ::-1])[1].tobytes())
            yield Item(video.source, f"{video.stem}-{frame.index:06}", path, False, frame.index, frame.timestamp)
