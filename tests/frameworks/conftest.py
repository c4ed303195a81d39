import os
import shutil
from pathlib import Path

import pytest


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
