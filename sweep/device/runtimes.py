"""Runtimes: the Python environments in which workers run, each with one ONNX Runtime."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from sweep.destinations import data_folder
from sweep.documents import Record, parse, read_versioned, write_json
from sweep.errors import SweepError, spelling, unknown
from sweep.files import writing

_FORMAT = 1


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


def build_environment(name: str, python: str, requirements: Sequence[str]) -> str:
    """Make a venv from `python` and install into it. Returns its interpreter."""
    with writing(folder := environment_folder(name)):
        folder.mkdir(parents=True, exist_ok=True)
    # The Microsoft Store's Python redirects AppData, and a venv must be started where it really is.
    folder = folder.resolve()
    interpreter = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    install = [str(interpreter), "-m", "pip", "install", "--only-binary=:all:", "--"]
    for command in ([python, "-m", "venv", str(folder)], [*install, *requirements]):
        try:
            subprocess.run(
                command, check=True, capture_output=True, encoding="utf-8", errors="replace"
            )
        except subprocess.CalledProcessError as error:
            last = (error.stderr.strip().splitlines() or [f"status {error.returncode}"])[-1]
            raise SweepError(
                f"Cannot install {' '.join(requirements)}: {last}. Check the requirement, and "
                "that it has a wheel for this Python."
            ) from error
    return str(interpreter)
