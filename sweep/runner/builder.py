"""Building variants in a worker, so that an optimizer that crashes costs one trial."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnxruntime

import sweep
from sweep import cache
from sweep.files import read_text, write_atomic
from sweep.flags.parse import changes_graph
from sweep.targets import TARGETS, Target
from sweep.worker.runtimes import DEFAULT
from sweep.worker.standalone import serve
from sweep.worker.supervisor import FaultKind, Worker, WorkerFault

if TYPE_CHECKING:
    from sweep.runner.subject import Subject

_TIMEOUT_S = 3600.0
# By its path, since the package may be on the parent's sys.path alone.
_PROGRAM = "import sys; sys.path.append(sys.argv[1]); from sweep.runner.builder import main; main()"


@dataclass(frozen=True)
class Built:
    path: Path
    exact_path: Path
    """Before the precision step."""
    notes: tuple[str, ...] = ()


class Builder:
    def __init__(self, log: Path) -> None:
        self._log = log
        self._worker: Worker | None = None

    def build(self, subject: "Subject", flags: Sequence[str], pin: bool) -> Built:
        model = subject.file.path
        if not pin and not any(map(changes_graph, flags)):
            return Built(model, model)
        path, exact_path, notes = self._ask(
            "build",
            model=str(model),
            flags=flags,
            content=subject.content,
            shapes=subject.inputs.shapes if pin else None,
            calibration=str(subject.inputs_file),
            own_inputs=subject.own_inputs,
        )
        return Built(Path(path), Path(exact_path), tuple(notes))

    def applicable(self, subject: "Subject", target: Target) -> list[str]:
        """The flags that change what the target would run."""
        model, dims = str(subject.file.path), subject.inputs.dims

        def make(folder: Path) -> None:
            flags = self._ask("applicable", model=model, target=target.name, dims=dims)
            write_atomic(folder / "flags.txt", "\n".join(flags))

        key = cache.key(
            subject.content, target.name, dims, sweep.__version__, onnxruntime.__version__
        )
        return read_text(cache.entry("applicable", key, make) / "flags.txt").split()

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker = None

    def _ask(self, operation: str, **arguments: Any) -> Any:
        if self._worker is None:
            root = str(Path(__file__).parents[2])
            self._worker = Worker(DEFAULT, self._log, ["-c", _PROGRAM, root])
        try:
            return self._worker.ask(operation, _TIMEOUT_S, **arguments)
        except WorkerFault as fault:
            if fault.kind is not FaultKind.FAILED:
                self.close()
            raise


def _operations() -> Mapping[str, Callable[..., Any]]:
    def build(model: str, flags: list[str], calibration: str, **rest: Any) -> list[Any]:
        from sweep.build.variant import build_variant

        made = build_variant(Path(model), flags, calibration=[Path(calibration)], **rest)
        return [str(made.path), str(made.exact_path), made.notes]

    def applicable(model: str, target: str, dims: dict[str, int]) -> list[str]:
        from sweep.analysis.check_optim import applicable_flags

        return applicable_flags(Path(model), TARGETS[target], dims)

    return {"build": build, "applicable": applicable}


def main() -> None:
    serve(_operations)
