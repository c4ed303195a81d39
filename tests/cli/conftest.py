import av
import cv2
import pytest

from truebox.demo.scenes import scene


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    """Thirty frames, each of another scene."""
    path = tmp_path_factory.mktemp("video") / "clip.mp4"
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=10, width=240, height=192, options={"preset": "ultrafast"})
        for seed in range(30):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(cv2.resize(scene(seed).pixels, (240, 192)))))
        container.mux(stream.encode(None))
    return path
