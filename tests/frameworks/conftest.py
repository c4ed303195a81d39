import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.frameworks.helpers import SIDE

if os.environ.get("TRUEBOX_TEST_TORCH") or os.environ.get("TRUEBOX_TEST_PADDLE"):
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # they are installed uncompiled, and each child would compile them


def _interpreter(variable, framework):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} does not name an interpreter with {framework}: run `make test-frameworks`")
    found = shutil.which(os.environ[variable])
    assert found, f"{variable} names no interpreter"
    return str(Path(found).absolute())


@pytest.fixture(scope="session")
def torch_python():
    return _interpreter("TRUEBOX_TEST_TORCH", "PyTorch")


@pytest.fixture(scope="session")
def paddle_python():
    return _interpreter("TRUEBOX_TEST_PADDLE", "Paddle")


@pytest.fixture(scope="session")
def save(torch_python, tmp_path_factory):
    """Writes small untrained PyTorch models, by name, into a new folder."""

    def save(*names):
        folder = tmp_path_factory.mktemp("saved")
        quiet = {"YOLO_OFFLINE": "true", "YOLO_CONFIG_DIR": str(tmp_path_factory.mktemp("settings"))}
        subprocess.run([torch_python, SIDE / "checkpoints.py", folder, *names], check=True, env=os.environ | quiet)
        return folder

    return save


@pytest.fixture(scope="module")
def few(photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("few")
    for path in sorted(photos.iterdir())[:4]:
        shutil.copy(path, folder)
    return folder


@pytest.fixture
def output(tmp_path):
    return tmp_path / "model.onnx"


@pytest.fixture
def export(cli, torch_python, photos, output):
    def export(source, *more, images=photos):
        return cli("export", source, "--python", torch_python, "--images", images, "-o", output, "--json", *more)

    return export
