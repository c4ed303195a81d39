import numpy as np
import pytest
from faster_coco_eval.core import mask as coco_mask
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from truebox.errors import BadInput
from truebox.formats import polygons, rle
from truebox.masks import Crop, Masks

margin = st.sampled_from([0, 0, 1, 700])
pixels = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=9), fill=st.nothing())
masks = st.builds(
    lambda p, x, y, right, below: Masks(y + p.shape[0] + below, x + p.shape[1] + right, (Crop(x, y, p),)),
    *(pixels, margin, margin, margin, margin),
)


def test_known_string():
    encoded = rle.encode(Masks(10, 12, (Crop(4, 2, np.ones((4, 3), bool)),)), 0)
    assert encoded == {"size": [10, 12], "counts": "Z146000`1"}
    crop = rle.decode({"size": [10, 12], "counts": [42, 4, 6, 4, 6, 4, 54]})
    assert (crop.x, crop.y, crop.pixels.tolist()) == (4, 2, [[True] * 3] * 4)


def test_an_empty_mask_stays_empty():
    assert rle.decode(rle.encode(Masks(5, 7, (Crop.empty(),)), 0)).pixels.size == 0


@given(masks)
def test_run_lengths_are_those_of_cocos_own_encoder(masks):
    encoded = rle.encode(masks, 0)
    assert encoded["counts"].encode() == coco_mask.encode(np.asfortranarray(masks[0].astype(np.uint8)))["counts"]
    assert rle.decode(encoded).iou(masks.crops[0]) == 1


@pytest.mark.parametrize(
    ("size", "counts"),
    [
        ([10**6, 10**6], [0, 10**12]),
        ([2, 2], [5, -1]),
        ([2, 2], [2**62] * 4 + [4]),
        ([2, 2], "o" * 99 + "0"),
        ([2, 2], "é"),
        ([2, 2], ""),
        ([-2, -2], [4]),
        ([4], [4]),
    ],
)
def test_impossible_masks_are_refused(size, counts):
    with pytest.raises(BadInput):
        rle.decode({"size": size, "counts": counts})


def test_a_polygon_keeps_pieces_and_holes():
    pixels = np.zeros((40, 60), bool)
    pixels[2:30, 3:30] = pixels[33:39, 45:58] = True
    pixels[10:20, 10:20] = False
    crop = Crop(5, 7, pixels)
    assert polygons.fill([polygons.outline(crop)], 100, 100).iou(crop) == 1


@given(masks)
def test_any_mask_survives_as_a_polygon(masks):
    crop = masks.crops[0]
    assert polygons.fill([polygons.outline(crop)], masks.height, masks.width).iou(crop) == 1


@given(arrays(float, st.tuples(st.integers(0, 6), st.just(2)), elements=st.floats() | st.floats(-5, 30)))
def test_any_polygon_gives_a_mask_inside_the_image(points):
    crop = polygons.fill([points], 20, 10)
    assert 0 <= crop.y <= 20 - crop.pixels.shape[0]
    assert 0 <= crop.x <= 10 - crop.pixels.shape[1]
