"""Find the ONNX Runtime settings that make a model fastest on a device, and remember them.

The names in `__all__` are the public API. Every submodule is private.
"""

import importlib
import os
from typing import Any

from sweep.errors import SweepError

__version__ = "0.2.0"
__all__ = ["SweepError", "analyze", "compare", "explain", "load_results", "optimize", "run", "tune"]

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Imported on first use, so that `sweep --help` loads none of the heavy packages.
_HOMES = {
    "analyze": "sweep.analysis.analyze",
    "compare": "sweep.lab.api",
    "explain": "sweep.lab.explain",
    "load_results": "sweep.results.history",
    "optimize": "sweep.lab.optimize",
    "run": "sweep.lab.api",
    "tune": "sweep.lab.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sweep' has no attribute '{name}'")
    return getattr(importlib.import_module(_HOMES[name]), name)
