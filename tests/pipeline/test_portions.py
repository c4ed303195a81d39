from pathlib import Path

import pytest

from truebox.media.sources import Item
from truebox.pipeline.chunks import chunks
from truebox.pipeline.stills import Still


def sizes(contents, batch, most):
    stills = (Still(Item("", "", content)) for content in contents)
    return [len(share) for share in chunks(stills, batch, 2, lambda: most)]


@pytest.mark.parametrize(("batch", "expected"), [(1, [8, 8, 7, 3, 2, 1, 1]), (4, [8, 8, 4, 4, 4, 2])])
def test_portions_are_whole_batches_and_shrink_at_the_end(batch, expected):
    assert sizes([Path("a.jpg")] * 30, batch, 8) == expected


def test_images_in_memory_are_not_read_ahead():
    assert sizes([b"jpeg"] * 5, 2, 8) == [2, 2, 1]
