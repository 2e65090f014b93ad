"""Building in a process of its own, so that an optimizer that crashes costs one trial."""

import base64
import pickle
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

from sweep.worker.runtimes import DEFAULT
from sweep.worker.standalone import serve
from sweep.worker.supervisor import FaultKind, Worker, WorkerFault

P = ParamSpec("P")
T = TypeVar("T")

# By its path, since the package may be on the parent's sys.path alone.
_PROGRAM = "import sys; sys.path.append(sys.argv[1]); from sweep.build.builder import main; main()"


class Builder:
    def __init__(self, log: Path, timeout_s: float) -> None:
        self._log, self._timeout_s = log, timeout_s
        self._worker: Worker | None = None

    def call(self, function: Callable[P, T], *arguments: P.args, **keywords: P.kwargs) -> T:
        """Run one of sweep's functions there. Whatever it raises becomes a WorkerFault."""
        if self._worker is None:
            root = str(Path(__file__).parents[2])
            self._worker = Worker(DEFAULT, self._log, ["-c", _PROGRAM, root])
        try:
            request = _encode((function, arguments, keywords))
            return cast(T, _decode(self._worker.ask("build", self._timeout_s, request=request)))
        except BaseException as error:
            if not (isinstance(error, WorkerFault) and error.kind is FaultKind.FAILED):
                self.close()
            raise

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = None


def _encode(value: object) -> str:
    return base64.b64encode(pickle.dumps(value)).decode("ascii")


def _decode(text: str) -> Any:
    return pickle.loads(base64.b64decode(text))  # From our own process, over a private pipe.


def _operations() -> Mapping[str, Callable[..., Any]]:
    import sweep.build.variant  # noqa: F401 - now, so that no build's timeout pays for it.

    def build(request: str) -> str:
        function, arguments, keywords = _decode(request)
        return _encode(function(*arguments, **keywords))

    return {"build": build}


def main() -> None:
    serve(_operations)
