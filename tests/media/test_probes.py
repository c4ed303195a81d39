import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from truebox.media.probes import probes

PLAIN = {"blank", "noise", "very wide", "very tall", "one pixel"}


def test_without_an_object_only_the_plain_probes_are_made():
    first, second = probes(None, None), probes(None, None)
    assert set(first) == PLAIN and all(np.array_equal(first[name], second[name]) for name in first)
    assert [first[name].shape[:2] for name in ("very wide", "very tall", "one pixel")] == [
        (48, 1920),
        (1920, 48),
        (1, 1),
    ]


def test_the_object_is_shown_alone_in_a_crowd_and_cut():
    pixels = np.zeros((100, 100, 3), np.uint8)
    pixels[20:60, 30:60] = 255
    white = {name: image[..., 0] > 200 for name, image in probes(pixels, np.array([30, 20, 60, 60])).items()}
    counts = [cv2.connectedComponents(white[name].astype(np.uint8))[0] - 1 for name in ("one object", "a crowd")]
    assert counts == [1, 144]
    cut = white["cut by the frame"]
    assert all(edge.any() for edge in (cut[0], cut[-1], cut[:, 0], cut[:, -1]))


@given(st.tuples(*[st.floats(width=32) | st.integers(-9, 60)] * 4), st.integers(1, 50), st.integers(1, 900))
def test_any_box_gives_usable_images(box, height, width):
    images = probes(np.zeros((height, width, 3), np.uint8), np.array(box))
    assert set(images) >= PLAIN
    assert all(each.dtype == np.uint8 and each.size and each.flags.c_contiguous for each in images.values())
