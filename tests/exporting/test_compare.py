import numpy as np
import pytest

from truebox.exporting.compare import compare


def rows(batch=2, count=100):
    random = np.random.default_rng(0)
    boxes, scores = random.random((batch, count, 4), np.float32) * 640, random.random((batch, count), np.float32)
    return {"boxes": boxes, "scores": scores, "labels": random.integers(0, 80, (batch, count))}


def test_rounding_passes():
    wanted = rows()
    got = {**wanted, "boxes": wanted["boxes"] + 0.01}
    assert compare(wanted, got, 2, ranked=False).fault is None


def test_small_scores_are_not_hidden_by_the_pixels_beside_them():
    wanted = np.random.default_rng(0).random((1, 84, 500), np.float32) * 0.01
    wanted[:, :4] *= 64000
    got = wanted.copy()
    got[:, 4:] = 0
    assert "differs" in compare({"rows": wanted}, {"rows": got}, 1, ranked=True).fault


@pytest.mark.parametrize("flat", [False, True])
def test_rows_may_come_in_any_order_only_from_a_ranked_graph(flat):
    wanted = rows()
    got = {name: np.flip(array, 1) for name, array in wanted.items()}
    if flat:
        wanted, got = ({name: np.concatenate(array) for name, array in side.items()} for side in (wanted, got))
        assert compare(wanted, {name: array[::-1] for name, array in got.items()}, 2, ranked=True).fault
    assert compare(wanted, got, 2, ranked=True).fault is None
    assert compare(wanted, got, 2, ranked=False).fault
    assert compare(wanted, {**got, "labels": wanted["labels"]}, 2, ranked=True).fault


@pytest.mark.parametrize(
    "spoil",
    [lambda a: a[::-1], lambda a: a[:1], lambda a: a[[0, 0]], lambda a: a * np.nan],
    ids=["swapped images", "one image", "the first twice", "NaN"],
)
def test_a_spoilt_batch_fails(spoil):
    wanted = rows()
    assert compare(wanted, {name: spoil(array) for name, array in wanted.items()}, 2, ranked=True).fault


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)])
def test_a_quiet_line_of_a_map_is_measured_by_the_map_and_a_quiet_map_by_itself(order):
    line, whole = np.full((2, 2, 8, 16, 16), 5, np.float32)
    line[:, 3, 7] = whole[:, 3] = 0.1
    for maps, differs in ((line.transpose(order), False), (whole.transpose(order), True)):
        assert bool(compare({"maps": maps}, {"maps": maps + 0.001}, 2, ranked=False).fault) == differs
