import os

import pytest

from tests.pipeline.fragile import RECIPE
from truebox.plan import Plan
from truebox.targets import machine


@pytest.mark.parametrize(
    ("membership", "files", "quota"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 2.5),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/a/b", {"a/b/cpu.max": "400000 100000", "a/cpu.max": "200000 100000", "c/cpu.max": "1 100000"}, 2),
        ("0::/hidden/by/the/container", {"cpu.max": "50000 100000"}, 0.5),
        ("4:memory:/m\n3:cpu,cpuacct:/a", {"cpu/a/cpu.cfs_quota_us": "300000", "cpu/a/cpu.cfs_period_us": "100000"}, 3),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
        ("", {}, None),
    ],
)
def test_the_tightest_quota_above_the_process_counts(tmp_path, membership, files, quota):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text and text + "\n")
    assert machine.cgroup_quota(tmp_path, tmp_path / "membership") == quota


@pytest.mark.parametrize(("quota", "cores"), [(None, 8), (2.5, 2), (0.5, 1), (64, 8)])
def test_cores_follow_affinity_and_quota(monkeypatch, quota, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.setattr(machine, "cgroup_quota", lambda: quota)
    assert machine.cores() == cores


def test_a_plan_shares_the_cores_that_there_are():
    plan = Plan(recipe=RECIPE)
    assert (plan.share(8), plan.but(threads=2).share(8), plan.but(threads=4).share(2)) == ((1, 8), (4, 2), (1, 2))
