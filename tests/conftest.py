import os
from pathlib import Path

import pytest
from hypothesis import settings

import truebox  # noqa: F401  (turns the runtimes' telemetry off before a test imports one)

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    """The folder of real models and images."""
    folder = os.environ.get("TRUEBOX_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("TRUEBOX_TEST_DATA does not name a folder of real models and images")
    return Path(folder).resolve()
