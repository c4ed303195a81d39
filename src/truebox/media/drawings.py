"""The files that drawings go into. Each is marked, so that a rerun can tell them from a user's own."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import simplejpeg

from truebox.errors import BadInput
from truebox.media.video import frame_rate, frames
from truebox.tensors import Array

if TYPE_CHECKING:
    from av import VideoStream
    from av.container import OutputContainer

_MARK = "drawn by truebox"
_JPEG_COMMENT = b"\xff\xfe" + (len(_MARK) + 2).to_bytes(2) + _MARK.encode()
_TICK = Fraction(1, 90_000)
_BT601 = 6  # FFmpeg's number for the matrix that it converts RGB with; players would guess another for HD


@contextmanager
def write_errors(path: Path, other: type[Exception] = OSError) -> Iterator[None]:
    try:
        yield
    except (OSError, other) as error:
        reason = getattr(error, "strerror", None) or error
        raise BadInput(f"Cannot write to {path} ({reason}).", "Check the path, its permissions and space.") from None


def write_jpeg(target: Path, pixels: Array) -> None:
    with write_errors(target, ValueError):
        _make_way(target)
        data = simplejpeg.encode_jpeg(pixels, quality=90, colorsubsampling="444")
        after_jfif = 4 + int.from_bytes(data[4:6])
        target.write_bytes(data[:after_jfif] + _JPEG_COMMENT + data[after_jfif:])


class Film:
    """Reads a video forwards while writing an H.264 one with the same timing.

    The MP4 is made of short fragments, so that what was written still plays if the process is killed.
    """

    def __init__(self, source: Path, target: Path, start: int) -> None:
        self._source, self._target = source, target
        self._frames = frames(source, start=start)
        self._output: tuple[OutputContainer, VideoStream] | None = None
        self._origin = 0.0
        self._last_pts = -1

    def read(self, index: int) -> tuple[Array, float]:
        """The pixels and timestamp of a source frame that comes after those already read."""
        frame = next((frame for frame in self._frames if frame.index >= index), None)
        if frame is None or frame.index != index or frame.pixels is None:
            raise BadInput(
                f"Frame {index} of {self._source} cannot be read again for drawing.",
                "Check that the file has not changed and that results are in order.",
            )
        return frame.pixels, frame.timestamp

    def add(self, pixels: Array, timestamp: float) -> None:
        import av

        height, width = pixels.shape[:2]
        if height % 2 or width % 2:  # the pixel format that every player knows needs even sides
            pixels = np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
        with write_errors(self._target, av.FFmpegError):
            if self._output is None:
                self._output, self._origin = self._open(pixels.shape[1], pixels.shape[0]), timestamp
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            self._last_pts = max(self._last_pts + 1, round((timestamp - self._origin) / _TICK))
            frame.pts, frame.time_base = self._last_pts, _TICK
            container, stream = self._output
            container.mux(stream.encode(frame))

    def close(self) -> None:
        import av

        self._frames.close()
        if self._output is not None:
            container, stream = self._output
            with write_errors(self._target, av.FFmpegError), container:
                container.mux(stream.encode(None))

    def _open(self, width: int, height: int) -> tuple[OutputContainer, VideoStream]:
        import av

        _make_way(self._target)
        rate = frame_rate(self._source).limit_denominator(1001)
        fragments = {"movflags": "empty_moov+default_base_moof", "frag_duration": "1000000", "flush_packets": "1"}
        container = av.open(f"file:{self._target}", "w", format="mp4", container_options=fragments)
        container.metadata["comment"] = _MARK
        quality = {"preset": "veryfast", "tune": "zerolatency", "crf": "20"}
        stream = container.add_stream("h264", rate=rate, options=quality)
        stream.width, stream.height, stream.pix_fmt = width, height, "yuv420p"
        stream.codec_context.time_base, stream.codec_context.colorspace = _TICK, _BT601
        return container, stream


def _make_way(target: Path) -> None:
    """An unmarked file may be a source that has yet to be read. An empty one is what a full disk leaves."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.exists():
        with target.open("rb") as file:
            start = file.read(4096)
        if start and _MARK.encode() not in start:
            raise BadInput(f"Drawing would overwrite {target}, which is not a drawing.", "Draw into another folder.")
    target.unlink(missing_ok=True)  # never write through a link
