"""Calling a Python function in a process of its own, so that a crash or a hang costs one call."""

import importlib
import pickle
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

from sweep import cache
from sweep.device.runtimes import DEFAULT
from sweep.device.standalone import serve
from sweep.device.supervisor import FaultKind, Worker, WorkerFault
from sweep.files import writing

P = ParamSpec("P")
T = TypeVar("T")

# By its path, since the package may be on the parent's sys.path alone.
_PROGRAM = "import sys; sys.path.append(sys.argv[1]); from sweep.device.calls import main; main()"


class Caller:
    """A worker that starts when needed. It imports `module` first, outside any call's timeout."""

    def __init__(self, module: str, log: Path, timeout_s: float) -> None:
        self._module, self._log, self._timeout_s = module, log, timeout_s
        self._worker: Worker | None = None

    def started(self) -> Worker:
        if self._worker is None:
            program = ["-u", "-c", _PROGRAM, str(Path(__file__).parents[2]), self._module]
            self._worker = Worker(DEFAULT, self._log, program)
        return self._worker

    def call(self, function: Callable[P, T], *arguments: P.args, **keywords: P.kwargs) -> T:
        """Run one of sweep's functions there. Whatever it raises becomes a WorkerFault."""
        try:
            with cache.scratch() as folder:
                _write(file := folder / "call", (function, arguments, keywords))
                self.started().ask("call", self._timeout_s, path=str(file))
                return cast(T, _read(file))
        except BaseException as error:
            if not (isinstance(error, WorkerFault) and error.kind is FaultKind.FAILED):
                self.close()
            raise

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = None


def _write(file: Path, value: object) -> None:
    """Not through the pipe: a language model's logits are slow to spell as JSON."""
    with writing(file), file.open("wb") as stream:
        pickle.dump(value, stream, pickle.HIGHEST_PROTOCOL)


def _read(file: Path) -> Any:
    with file.open("rb") as stream:
        return pickle.load(stream)  # From our own process, in a folder made for this call.


def _call(path: str) -> None:
    function, arguments, keywords = _read(file := Path(path))
    _write(file, function(*arguments, **keywords))


def _operations() -> Mapping[str, Callable[..., Any]]:
    importlib.import_module(sys.argv[2])
    return {"call": _call}


def main() -> None:
    serve(_operations)
