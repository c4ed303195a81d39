import itertools
import shutil

import av
import cv2
import numpy as np
import pytest

from truebox.demo.scenes import scene
from truebox.media.sample import select, split
from truebox.media.similarity import thumbnails
from truebox.media.sources import Item, expand


def take_sample(items, scratch, limit=None, **how):
    selection = select(items, scratch, limit, **how)
    return split(selection, thumbnails([item.content for item in selection.items]))


def test_the_split_is_by_content_and_a_copy_counts_once(photos, tmp_path):
    def tuning(sample):
        return {item.content.read_bytes() for item in sample.pick(sample.tuning)}

    plain = take_sample(list(expand(photos)), tmp_path)
    assert (len(plain.tuning), sorted(plain.tuning + plain.judging)) == (8, list(range(24)))
    for number, path in enumerate(sorted(photos.iterdir(), reverse=True) * 2):
        shutil.copy(path, tmp_path / f"{number:02}.jpg")
    doubled = take_sample(list(expand(tmp_path)), tmp_path)
    assert (len(doubled.items), doubled.offered) == (24, 48) and tuning(doubled) == tuning(plain)
    thin = plain.thinned(12)
    assert thin.items == plain.items[::2] and tuning(thin) == tuning(plain) & {
        i.content.read_bytes() for i in thin.items
    }


@pytest.mark.parametrize("limit", [60, None, 400])
def test_a_video_is_split_into_contiguous_blocks(tmp_path, limit):
    with av.open(str(tmp_path / "clip.mp4"), "w") as container:
        stream = container.add_stream("mpeg4", rate=25, width=16, height=16)
        for pixels in np.random.default_rng(0).integers(0, 256, (450, 16, 16, 3), np.uint8):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode(None))
    sample = take_sample(list(expand(tmp_path / "clip.mp4")), tmp_path / "frames", limit)
    assert len(sample.items) == (limit or 300) and sample.items[-1].frame > 440
    runs = [len(list(run)) for _, run in itertools.groupby(range(len(sample.items)), sample.tuning.__contains__)]
    assert 0 < len(sample.tuning) < len(sample.judging) and min(runs) >= len(sample.items) // 6


def test_copies_are_kept_on_request_and_still_share_a_side(tmp_path):
    items = [Item(str(index), str(index), bytes([index % 6])) for index in range(12)]
    sample = take_sample(items, tmp_path, copies=True)
    assert len(sample.items) == 12 and sample.tuning
    assert not {index % 6 for index in sample.tuning} & {index % 6 for index in sample.judging}


def test_a_near_copy_of_a_tuning_image_never_judges(tmp_path):
    rng = np.random.default_rng(0)
    pictures = [scene(number // 3).pixels for number in range(60)]
    grainy = [np.clip(p * rng.uniform(0.9, 1) + rng.normal(0, 4, p.shape), 0, 255).astype(np.uint8) for p in pictures]
    sample = take_sample(list(expand(grainy)), tmp_path)
    assert len(sample.tuning) >= 8 and len(sample.judging) >= 30
    assert not {index // 3 for index in sample.tuning} & {index // 3 for index in sample.judging}
    assert all(len(set(sample.looks[start : start + 3])) == 1 for start in range(0, 60, 3))


def test_a_frame_has_the_bytes_by_which_released_kits_know_it(tmp_path):
    with av.open(str(tmp_path / "clip.mp4"), "w") as container:
        stream = container.add_stream("mpeg4", rate=25, width=18, height=16)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(scene(0).pixels[:16, :18].copy())))
        container.mux(stream.encode(None))
    (frame,) = select(list(expand(tmp_path / "clip.mp4")), tmp_path / "frames").items
    assert frame.content.read_bytes() == cv2.imencode(".bmp", cv2.imread(str(frame.content)))[1].tobytes()
