import gc
import os
import shutil
import stat
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from truebox.scratch import Scratch, sweep

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX users and processes")
HOLD = """
from truebox.scratch import Scratch
with Scratch() as folder:
    (folder / "frame.png").write_text("pixels")
    print(folder, flush=True)
    input()
"""


@contextmanager
def held_by_another_process(parent):
    """Yields the folder, and kills its process without warning afterwards."""
    environment = {**os.environ, "TMPDIR": str(parent)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD], env=environment, text=True, **pipes) as process:
        try:
            yield Path(process.stdout.readline().strip())
        finally:
            process.kill()
            process.wait()


@pytest.fixture
def abandoned(tmp_path):
    with held_by_another_process(tmp_path) as folder:
        pass
    assert (folder / "frame.png").exists()
    return folder


def test_a_folder_starts_empty_and_leaves_nothing(tmp_path):
    with Scratch(tmp_path) as folder:
        assert list(folder.iterdir()) == []
        (folder / "model.onnx").touch()
    Scratch(tmp_path)
    gc.collect()
    assert list(tmp_path.iterdir()) == []


@posix
def test_other_users_cannot_enter(tmp_path):
    with Scratch(tmp_path):
        assert [stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()] == [0o700]


def test_what_a_killed_process_left_goes_when_the_next_folder_is_made(tmp_path, abandoned):
    Scratch(tmp_path).close()
    assert list(tmp_path.iterdir()) == []


def test_folders_in_use_are_kept(tmp_path):
    with held_by_another_process(tmp_path) as theirs, Scratch(tmp_path) as ours:
        sweep(tmp_path)
        assert (theirs / "frame.png").exists() and ours.exists()


@posix
def test_lookalikes_copies_and_links_are_kept(tmp_path, abandoned):
    (tmp_path / "truebox-notes/files").mkdir(parents=True)
    (tmp_path / "truebox-notes/owner").write_text("me")
    (tmp_path / "truebox-0.1.tar.gz").touch()
    shutil.copytree(abandoned.parent, tmp_path / "truebox-rescued")
    moved = shutil.move(abandoned.parent, tmp_path / "elsewhere")
    abandoned.parent.symlink_to(moved)
    before = sorted(tmp_path.rglob("*"))
    sweep(tmp_path)
    assert sorted(tmp_path.rglob("*")) == before


@posix
@pytest.mark.parametrize(("function", "value"), [("os.getuid", -2), ("platform.node", "another-host")])
def test_folders_of_other_users_and_hosts_are_kept(tmp_path, abandoned, monkeypatch, function, value):
    monkeypatch.setattr(function, lambda: value)
    sweep(tmp_path)
    assert (abandoned / "frame.png").exists()


@posix
def test_a_forked_child_leaves_the_folder_and_its_lock_alone(tmp_path):
    script = """
import os, sys
from truebox.scratch import Scratch, sweep
with Scratch() as folder:
    if not os.fork():
        sys.exit()
    os.wait()
    sweep()
    assert folder.exists()
"""
    subprocess.run([sys.executable, "-c", script], env={**os.environ, "TMPDIR": str(tmp_path)}, check=True)
