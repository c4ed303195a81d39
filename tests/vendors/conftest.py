"""NVIDIA's real packages, on a machine that need have no GPU. `make test-vendors` installs them."""

import os
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def vendors():
    if not (folder := os.environ.get("TRUEBOX_TEST_VENDORS")):
        pytest.skip("these need NVIDIA's own packages: run `make test-vendors`")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def library():
    """Compiles C into a shared library."""

    def library(path, source):
        command = ["gcc", "-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-o", path, "-x", "c", "-"]
        subprocess.run(command, input=source, text=True, check=True)

    return library
