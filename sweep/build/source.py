"""What, beside its inputs, decides the bytes of a variant."""

import functools
from importlib.metadata import version
from pathlib import Path

import onnxruntime

from sweep import cache
from sweep.files import read_text

PACKAGE = Path(__file__).parents[1]
_SOURCES = ("build/**/*.py", "flags/**/*.py", "graph/**/*.py", "models/shapes.py")


@functools.cache
def builder_key(package: Path = PACKAGE) -> str:
    """A digest of the code that builds variants, so that a changed builder reuses nothing."""
    files = sorted(file for pattern in _SOURCES for file in package.glob(pattern))
    libraries = onnxruntime.__version__, version("onnx"), version("onnx-ir")
    return cache.key([read_text(file) for file in files], libraries)
