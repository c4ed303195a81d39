import math
from types import SimpleNamespace

import pytest

from truebox.builder import search
from truebox.builder.benchmark import Benchmark, Speed


def steady(rate):
    return Speed(rate, 1000 / rate)


def test_a_race_compares_within_rounds_so_that_drift_cancels(monkeypatch):
    laps = map(steady, (100, 120, 50, 60, 200, 100))
    monkeypatch.setattr(Benchmark, "_lap", lambda self, running: next(laps))
    first, second = Benchmark([], False, 1, 1).race(["a", "b"], range(3), math.inf)
    assert (first.images_per_second, second.images_per_second) == (100, 120)


@pytest.mark.parametrize(
    ("first_round", "rate", "rounds"),
    [
        pytest.param((Speed(20, 10), steady(40)), 40, 4, id="the leader stalls"),
        pytest.param((steady(20), steady(40)), 40, 4, id="the leader stalls in both measures"),
        pytest.param((steady(100), Speed(30, 8)), 125, 4, id="a faster one stalls"),
        pytest.param((steady(100), steady(40)), 40, 1, id="far behind"),
    ],
)
def test_one_stalled_round_does_not_decide_the_lead(monkeypatch, first_round, rate, rounds):
    laps, warmed = {"leader": [], "new": []}, []

    def lap(self, running):
        assert running in warmed
        true = steady(100 if running == "leader" else rate)
        laps[running].append(true if laps[running] else first_round[running == "new"])
        return laps[running][-1]

    monkeypatch.setattr(Benchmark, "_lap", lap)
    monkeypatch.setattr(Benchmark, "warm_up", lambda self, running, used=False: warmed.append(running))
    monkeypatch.setattr(search, "Isolated", lambda compiled, worker: compiled)
    timer = SimpleNamespace(
        _benchmark=Benchmark([], False, 1, 1), _spare=SimpleNamespace(holding=None), deadline=math.inf
    )
    timed = search.Search._time(timer, "new", SimpleNamespace(compiled="leader", timed=steady(100)))
    assert timed.images_per_second == pytest.approx(rate) and len(laps["new"]) == rounds
