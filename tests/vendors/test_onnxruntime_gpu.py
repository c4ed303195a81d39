"""The real onnxruntime-gpu wheel where it cannot use a GPU: it would run on the CPU, and say nothing."""

import json
import os
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

from truebox.demo import MODEL
from truebox.targets.nvidia.facts import ask_driver

OURS = Path(sysconfig.get_path("purelib"))
STAND_INS = Path(__file__).parents[1] / "nvidia/stand_ins"
DRIVER = """
#include <stdlib.h>
#include <string.h>
int cuInit(unsigned flags) { return getenv("CUDA_VISIBLE_DEVICES") ? 100 : 0; }
int cuDriverGetVersion(int *version) { *version = VERSION; return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char *name, int size, int device) { strncpy(name, "Stand-in 5080", size); return 0; }
int cuDeviceGetAttribute(int *value, int which, int device) { *value = which == 75 ? 12 : 0; return 0; }
"""


@pytest.fixture
def environment(vendors, tmp_path):
    """This environment with other wheels of ONNX Runtime. The folder is the last one's, as after pip."""
    if ask_driver()[0]:
        pytest.skip("this machine has a driver")

    def environment(*wheels, uninstalled=False):
        venv.create(tmp_path / "venv", symlinks=True)
        (site,) = tmp_path.glob("venv/lib/*/site-packages")
        homes = [{"cpu": OURS, "gpu": vendors / "onnxruntime-gpu"}[wheel] for wheel in wheels]
        entries = [path for path in OURS.iterdir() if not path.name.startswith("onnxruntime")]
        entries += [path for home in homes for path in home.glob("onnxruntime*.dist-info")]
        for path in entries + [homes[-1] / "onnxruntime"] * (not uninstalled):
            (site / path.name).symlink_to(path)
        (site / "onnxruntime").mkdir(exist_ok=True)

        def python(*arguments, **variables):
            command = [tmp_path / "venv/bin/python", *arguments]
            return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)

        return python

    return environment


def doctor(python, **variables):
    found = json.loads(python("-m", "truebox", "doctor", "--json", **variables).stdout)
    row = next(row for row in found["runtimes"] if row["runtime"] == "onnxruntime-cuda")
    assert not row["available"]
    return f"{row['problem']} {row['cure']}"


@pytest.mark.parametrize(
    ("wheels", "reason"),
    [(["gpu"], "no NVIDIA driver"), (["gpu", "cpu"], "both installed"), (["cpu", "gpu"], "both installed")],
)
def test_it_exits_4_and_doctor_names_the_reason(environment, photos, tmp_path, wheels, reason):
    python, bundle = environment(*wheels), tmp_path / "m.truebox"
    done = python("-m", "truebox", "build", MODEL, "--images", photos, "-o", bundle, "--runtime", "onnxruntime-cuda")
    assert (done.returncode, done.stdout, bundle.exists()) == (4, "", False)
    assert reason in done.stderr and "onnxruntime_src" not in done.stderr
    said = doctor(python)
    assert reason in said and ("pip uninstall -y onnxruntime onnxruntime-gpu" in said) == (len(wheels) == 2)


@pytest.mark.parametrize(
    ("version", "variables", "reason"),
    [
        (13000, {}, "has Stand-in 5080 (sm_120), which onnxruntime-cuda cannot use. onnxruntime-gpu needs CUDA 13's"),
        (12080, {}, "built for CUDA 13.0, and the driver runs CUDA 12.8 at most"),
        (13000, {"CUDA_VISIBLE_DEVICES": "-1"}, "hides every GPU"),
    ],
)
def test_with_a_driver_that_the_wheel_cannot_use(environment, library, tmp_path, version, variables, reason):
    library(tmp_path / "libcuda.so.1", DRIVER.replace("VERSION", str(version)))
    assert reason in doctor(environment("gpu"), LD_LIBRARY_PATH=str(tmp_path), **variables)


def test_what_is_left_when_one_of_two_wheels_is_uninstalled(environment):
    assert "pip uninstall -y onnxruntime onnxruntime-gpu" in doctor(environment("gpu", uninstalled=True))


def test_the_providers_options_and_the_calls_are_the_real_ones(environment, vendors):
    script = f"""
import inspect, sys, truebox, onnxruntime as ort
sys.path.append({str(STAND_INS)!r})
from planted_provider import OPTIONS
for function, arguments in (
    (ort.preload_dlls, 0), (ort.OrtValue.ortvalue_from_numpy, 3), (ort.OrtValue.update_inplace, 2),
    (ort.IOBinding.bind_output, 4), (ort.InferenceSession.get_provider_graph_assignment_info, 1),
):
    inspect.signature(function).bind(*range(arguments))
print(ort.cuda_version, *OPTIONS)
"""
    cuda, *options = environment("gpu")("-c", script).stdout.split()
    binary = (vendors / "onnxruntime-gpu/onnxruntime/capi/libonnxruntime_providers_cuda.so").read_bytes()
    assert cuda == "13.0" and options and all(f"{option}\0".encode() in binary for option in options)
