"""Runtimes: the Python environments in which workers run, each with one ONNX Runtime."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from packaging.version import VERSION_PATTERN, Version

from sweep import cache
from sweep.destinations import data_folder
from sweep.device.system import PYTHON_PATHS
from sweep.documents import Record, parse, read_versioned, write_json
from sweep.errors import SweepError, spelling, unknown
from sweep.files import writing

_FORMAT = 1
_WHEELS_ONLY = "--only-binary=:all:"


class Runtime(Record):
    format: int = _FORMAT
    name: str
    python: str
    requirements: tuple[str, ...] = ()
    """What sweep installed; empty for an interpreter that the user registered."""
    ep_library: str | None = None
    """A build of the plug-in to use instead of the wheel's, or `winml` for Windows ML's."""


DEFAULT = Runtime(name="default", python=sys.executable)


def _home() -> Path:
    return data_folder() / "runtimes"


def _file(name: str) -> Path:
    if not re.fullmatch(r"[a-z0-9][a-z0-9_.]{0,39}", spelling(name)):
        raise SweepError(f"'{name}' cannot name a runtime. Use letters, digits, '.', '-' and '_'.")
    return _home() / f"runtime-{spelling(name)}.json"


def environment_folder(name: str) -> Path:
    return _file(name).with_suffix(".venv")


def list_runtimes() -> list[Runtime]:
    files = sorted(_home().glob("runtime-*.json"))
    return [DEFAULT, *(parse(Runtime, read_versioned(file, _FORMAT), file) for file in files)]


def find_runtime(name: str) -> Runtime | None:
    return next((r for r in list_runtimes() if spelling(r.name) == spelling(name)), None)


def get_runtime(name: str) -> Runtime:
    if found := find_runtime(name):
        return found
    known = (runtime.name for runtime in list_runtimes())
    raise SweepError(f"{unknown('runtime', name, known)} `sweep runtime add` makes one.")


def register(runtime: Runtime) -> None:
    write_json(_file(runtime.name), runtime)


def remove_runtime(name: str) -> None:
    """Forget a runtime, and delete its environment if sweep built it."""
    if (runtime := get_runtime(name)) == DEFAULT:
        raise SweepError("The default runtime is sweep's own environment, and cannot be removed.")
    _file(name).unlink()
    if runtime.requirements:
        shutil.rmtree(environment_folder(name), ignore_errors=True)


def names_runtime(flag: str) -> bool:
    return flag.startswith("runtime=")


def is_release(version: str | None) -> bool:
    """A library of the user's own has a hash for a version."""
    return bool(re.fullmatch(VERSION_PATTERN, version or "", re.VERBOSE | re.IGNORECASE))


def list_releases(package: str, early: bool = False) -> list[Version]:
    """Those that pip, as the user has set it up, has a wheel of for this Python. Oldest first."""
    with cache.scratch() as folder:
        try:
            _, pip = _new_environment(folder / "venv", sys.executable)
            said = _call(*pip, "index", "versions", _WHEELS_ONLY, *["--pre"] * early, "--", package)
        except subprocess.CalledProcessError as error:
            raise SweepError(
                f"Cannot list the releases of {package}: {_last_words(error)}. Check that pip "
                "reaches its index."
            ) from error
    listed = "".join(re.findall(r"^Available versions:(.*)", said, re.MULTILINE))
    return sorted(Version(text) for text in listed.replace(",", " ").split() if is_release(text))


def build_environment(name: str, python: str, requirements: Sequence[str]) -> str:
    """Make a venv from `python` and install into it. Returns its interpreter."""
    with writing(folder := environment_folder(name)):
        folder.mkdir(parents=True, exist_ok=True)
    try:
        interpreter, pip = _new_environment(folder, python)
        _call(*pip, "install", _WHEELS_ONLY, "--no-compile", "--", *requirements)
    except subprocess.CalledProcessError as error:
        raise SweepError(
            f"Cannot install {' '.join(requirements)}: {_last_words(error)}. Check the "
            "requirement, and that it has a wheel for this Python."
        ) from error
    return interpreter


def _new_environment(folder: Path, python: str) -> tuple[str, list[str]]:
    """Its interpreter, and the pip that acts on it. Giving it a pip of its own takes seconds."""
    # The Microsoft Store's Python redirects AppData, and a venv must be started where it really is.
    folder = folder.resolve()
    interpreter = str(folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python"))
    if python == sys.executable and find_spec("pip"):
        _call(python, "-m", "venv", "--without-pip", str(folder))
        return interpreter, [python, "-m", "pip", "--python", interpreter]
    _call(python, "-m", "venv", str(folder))
    return interpreter, [interpreter, "-m", "pip"]


def _call(*command: str) -> str:
    # With our packages on its path, pip would take them for installed.
    environment = {k: v for k, v in os.environ.items() if k not in PYTHON_PATHS}
    return subprocess.check_output(
        command, stderr=subprocess.PIPE, env=environment, encoding="utf-8", errors="replace"
    )


def _last_words(error: subprocess.CalledProcessError) -> str:
    lines = error.stderr.strip().splitlines() or [f"status {error.returncode}"]
    return str(next((line for line in lines[::-1] if line.startswith("ERROR")), lines[-1]))
