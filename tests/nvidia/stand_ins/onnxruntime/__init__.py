"""Loads the real ONNX Runtime in its own place, and gives it the stand-in's CUDA provider."""

import sys
from importlib import machinery, util
from pathlib import Path

from planted_provider import patches

_elsewhere = [entry for entry in sys.path if Path(entry).resolve() != Path(__file__).resolve().parents[1]]
_spec = machinery.PathFinder.find_spec(__name__, _elsewhere)
_real = sys.modules[__name__] = util.module_from_spec(_spec)
_spec.loader.exec_module(_real)
vars(_real).update(patches(_real))
