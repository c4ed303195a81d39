"""A video that is cut short ends with an error, and a whole one never does."""

import io
from fractions import Fraction

import av
import numpy as np
import pytest

from truebox.media.video import frames

KINDS = [
    ("matroska", "libx264"),
    ("webm", "libvpx"),
    ("avi", "mpeg4"),
    ("avi", "mjpeg"),
    ("mpegts", "libx264"),
    ("mpegts", "libx265"),
    ("flv", "libx264"),
    ("asf", "wmv2"),
    ("mp4", "libx264"),
]
BARE = [("yuv4mpegpipe", "wrapped_avframe"), ("mjpeg", "mjpeg")]
ENCODING = {"libx265": {"preset": "ultrafast", "x265-params": "log-level=none"}, "libx264": {"preset": "veryfast"}}


class Pipe:
    """A muxer cannot go back in this to fill in sizes and durations."""

    def __init__(self, file):
        self.write = file.write


def video(kind, codec, times=range(12), sound=0, streamed=False):
    """Frames of noise at these 25ths of a second, with `sound` seconds of silence."""
    file, rng = io.BytesIO(), np.random.default_rng(0)
    muxing = {"movflags": "frag_keyframe+empty_moov"} if kind == "mp4" else {}
    with av.open(Pipe(file) if streamed else file, "w", format=kind, container_options=muxing) as container:
        stream = container.add_stream(codec, rate=25, options=ENCODING.get(codec, {}))
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = 96, 64, "yuvj420p" if codec == "mjpeg" else "yuv420p"
        audio = container.add_stream("libopus" if kind == "webm" else "aac", rate=48000) if sound else None
        for time in times:
            frame = av.VideoFrame.from_ndarray(rng.integers(0, 256, (64, 96, 3), np.uint8), format="rgb24")
            frame.pts, frame.time_base = time, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
        if audio:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 48000 * sound), np.int16), format="s16", layout="mono")
            silence.sample_rate, silence.pts = 48000, 0
            container.mux([*audio.encode(silence), *audio.encode(None)])
    return file.getvalue()


def errors(folder, data):
    (folder / "video").write_bytes(data)
    return [frame.error for frame in frames(folder / "video")]


@pytest.mark.parametrize(("kind", "codec"), KINDS + BARE)
@pytest.mark.parametrize("streamed", [False, True])
def test_a_video_cut_short_ends_with_an_error(tmp_path, kind, codec, streamed):
    data = video(kind, codec, streamed=streamed)
    assert errors(tmp_path, data) == [None] * 12
    found = errors(tmp_path, data[: len(data) * 5 // 8 + 1])
    assert found[0] is None and found[-1] is not None


@pytest.mark.parametrize(("kind", "codec"), KINDS)
@pytest.mark.parametrize("streamed", [False, True])
def test_uneven_frames_and_longer_sound_are_no_loss(tmp_path, kind, codec, streamed):
    data = video(kind, codec, times=[0, 1, 2, 9, 10, 30], sound=2, streamed=streamed)
    assert errors(tmp_path, data) == [None] * 6


@pytest.mark.parametrize(("kind", "codec"), [("matroska", "libx264"), ("avi", "mpeg4")])
def test_a_download_that_was_never_filled_is_reported_and_padding_is_not(tmp_path, kind, codec):
    data = video(kind, codec, times=range(0, 300, 25))
    assert errors(tmp_path, data[: len(data) // 2].ljust(len(data), b"\0"))[-1] is not None
    assert errors(tmp_path, data + bytes(1000)) == [None] * 12


@pytest.mark.parametrize("codec", ["libx264", "libx265", "mpeg2video"])
def test_a_transport_stream_cut_between_packets_but_inside_a_frame(tmp_path, codec):
    data = video("mpegts", codec)
    assert any(errors(tmp_path, data[:-188]))


def test_a_transport_stream_cut_inside_its_sound(tmp_path):
    data = video("mpegts", "libx264", sound=2)
    inside = next(at for at in range(len(data) - 188, 0, -188) if not data[at + 1] & 0x40)
    assert errors(tmp_path, data[:inside])[-1] is not None


def test_a_capture_may_begin_inside_a_packet(tmp_path):
    assert errors(tmp_path, bytes(57) + video("mpegts", "libx264")) == [None] * 12
