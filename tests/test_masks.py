import pickle
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from truebox.detections import Detections, box_iou
from truebox.errors import Unavailable
from truebox.masks import Crop, Masks

PIXELS = arrays(bool, array_shapes(min_dims=2, max_dims=2, min_side=0, max_side=13))
CROPS = st.builds(Crop, st.integers(0, 7), st.integers(0, 7), PIXELS)


def two_objects(masks=True):
    crops = Crop(1, 2, np.ones((3, 4), bool)), Crop(6, 0, np.eye(2, dtype=bool))
    boxes = np.array([[1, 2, 5, 5], [6, 0, 8, 2]], np.float32)
    scores = np.array([0.9, 0.4], np.float32)
    return Detections(boxes, scores, np.array([1, 7]), Masks(6, 9, crops) if masks else None, ("cat", "dog"))


@given(PIXELS)
def test_a_crop_gives_back_its_pixels(pixels):
    for given_pixels in (pixels, pixels.T, pixels[::-1]):
        crop = pickle.loads(pickle.dumps(Crop(1, 2, given_pixels)))
        assert crop.pixels.dtype == bool and np.array_equal(crop.pixels, given_pixels)
        assert (crop.x, crop.y, crop.shape, crop.area) == (1, 2, given_pixels.shape, pixels.sum())


@given(CROPS, CROPS)
def test_iou_is_that_of_the_full_masks(a, b):
    first, second = Masks(20, 20, (a, b))
    union = (first | second).sum()
    assert a.iou(b) == b.iou(a) == ((first & second).sum() / union if union else 1)


def test_a_hundred_full_frame_masks_are_small():
    tracemalloc.start()
    try:
        masks = Masks(1080, 1440, tuple(Crop(0, 0, np.ones((1080, 1440), bool)) for _ in range(100)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 25e6 and masks[99].all()


def test_filtering_keeps_the_columns_aligned():
    found = two_objects()
    assert found.class_names == ["dog", "7"]
    for weak in (found[found.scores < 0.5], found[1], found[1:], found[[-1]]):
        assert weak.boxes.tolist() == [[6, 0, 8, 2]] and np.argwhere(weak.masks[0]).tolist() == [[0, 6], [1, 7]]
    assert np.asarray(found[:0].masks).shape == (0, 6, 9)
    with pytest.raises(ValueError, match="2 masks"):
        Detections(found.boxes, found.scores, found.class_ids, found[:1].masks)


def test_box_iou():
    boxes = np.array([[0, 0, 2, 2], [1, 0, 3, 2], [5, 5, 5, 5], [2, 2, 0, 0]], np.float32)
    assert box_iou(boxes[:1], boxes)[0] == pytest.approx([1, 1 / 3, 0, 0])


def test_to_supervision():
    supervision = pytest.importorskip("supervision")
    converted = two_objects().to_supervision()
    assert converted.area.tolist() == [12, 2] and converted["class_name"].tolist() == ["dog", "7"]
    assert converted[converted.confidence > 0.5].xyxy.tolist() == [[1, 2, 5, 5]]
    assert supervision.MaskAnnotator().annotate(np.zeros((6, 9, 3), np.uint8), converted)[3, 2].any()
    assert two_objects(masks=False).to_supervision().mask is None
    assert len(two_objects()[:0].to_supervision()) == len(Detections.empty().to_supervision()) == 0


def test_without_supervision_the_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "supervision", None)
    with pytest.raises(Unavailable, match="pip install supervision"):
        two_objects().to_supervision()
