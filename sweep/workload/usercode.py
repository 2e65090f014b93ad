"""`FILE.py:FUNCTION`: a function of the user's, for samples or for a metric.

It runs in a worker of its own, which the time budget binds, and whose folder, output, children
and death are not ours. Only plain values come back from there.
"""

import atexit
import gc
import io
import pickle
import re
import sys
import time
import traceback
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, Self

from sweep import cache
from sweep.device.calls import Caller
from sweep.device.deadline import OutOfTime, time_limit
from sweep.device.supervisor import TIMEOUT_S, FaultKind, WorkerFault
from sweep.errors import MachineError, UserCodeError, printable, unknown
from sweep.files import at_home, read_text

PICKLED = "sweep.pickled"
HOW_TO_YIELD = "Yield a dict of arrays by input name for each sample."
_ADDRESS = re.compile(r"(.+\.py)\s*:\s*(\w+)", re.IGNORECASE)
_STUCK_AFTER_S, _STUCK_FACTOR = 3.0, 10
"""The end of the budget is blamed on a call this long, and this much longer than any before."""
_CLEAN_UP_S = 5.0
_MOST_PRINTED_BYTES = 2**16


@dataclass(frozen=True)
class UserFunction:
    """It carries its file's text, so that it runs on a machine that lacks the file."""

    file: str
    name: str
    text: str

    @classmethod
    def read(cls, address: str, base: Path | None = None) -> Self | None:
        """None if the address is not of the form `FILE.py:FUNCTION`."""
        if not (match := _ADDRESS.fullmatch(address.strip())):
            return None
        file = (base or Path()).absolute() / at_home(match[1].replace("\\", "/"))
        return cls(str(file), match[2], read_text(file))

    def __str__(self) -> str:
        return f"{Path(self.file).name}:{self.name}"

    def __call__(self, *arguments: object) -> Any:
        """Raises UserCodeError. Outside `user_workers`, each call starts a worker."""
        if (scope := _scope.get()) is None:
            with user_workers():
                return self(*arguments)
        if self not in scope.hosts:
            scope.hosts[self] = scope.stack.enter_context(_hosting(self, scope.timeout_s))
        return scope.hosts[self].ask(_Guest.call, *arguments)

    def items(self, pack: bool = False) -> Iterator[Any]:
        """What it yields, one at a time, plain or `packed`. The worker ends with the iterator."""
        scope = _scope.get()
        with _hosting(self, scope.timeout_s if scope else TIMEOUT_S) as host:
            while found := host.ask(_Guest.next_item, pack):
                yield found[0]

    def blamed(self, how: str, or_else: str = "") -> UserCodeError:
        return UserCodeError(f"{self} {how}. Correct {self.file}{or_else}.")

    def stuck(self, waited_s: float, longest_s: float, on: str = "") -> UserCodeError | None:
        """Where the budget has ended during a call: the error, if that call is to blame."""
        if waited_s < max(_STUCK_AFTER_S, _STUCK_FACTOR * longest_s):
            return None
        how = f"had not returned after {waited_s:.0f} s{on}, when the time budget ran out"
        return self.blamed(how, ", or raise --budget")


def series(samples: object, origin: str) -> Iterator[object]:
    """A lone sample is iterable too, by its names or its letters."""
    if isinstance(samples, Mapping | str) or not isinstance(samples, Iterable):
        kind = type(samples).__name__
        raise UserCodeError(f"{origin} gave a {kind}, not a series of samples. {HOW_TO_YIELD}")
    return iter(samples)


def packed(sample: object) -> dict[str, Any]:
    """A sample for the user's own pipeline, as arrays. Only that pipeline's worker unpacks it."""
    import numpy as np

    if isinstance(sample, dict) and all(
        type(name) is str and type(array) is np.ndarray and not array.dtype.hasobject
        for name, array in sample.items()
    ):
        return sample
    try:
        _Pickler(stream := io.BytesIO()).dump(sample)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise UserCodeError(
            f"A sample cannot be handed to the pipeline's process: {error}. Use plain values and "
            "arrays, or classes of a module that can be imported."
        ) from error
    return {PICKLED: np.frombuffer(stream.getvalue(), np.uint8)}


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        if getattr(value, "__module__", None) == "__main__":
            raise TypeError(f"{type(value).__name__} is defined in the program that was started")
        return NotImplemented


@contextmanager
def user_workers(timeout_s: float = TIMEOUT_S) -> Iterator[None]:
    """In here a function keeps its worker, suspended between calls, so its file runs once."""
    with ExitStack() as stack:
        stack.callback(_scope.reset, _scope.set(_Scope(timeout_s, stack)))
        yield


@dataclass(frozen=True)
class _Scope:
    timeout_s: float
    stack: ExitStack
    hosts: dict[UserFunction, "_Host"] = field(default_factory=dict)


_scope: ContextVar[_Scope | None] = ContextVar("user_workers", default=None)


@contextmanager
def _hosting(function: UserFunction, timeout_s: float) -> Iterator["_Host"]:
    with cache.scratch() as folder, closing(_Host(function, folder / "log", timeout_s)) as host:
        yield host


class _Host:
    """Our side of a function's worker."""

    def __init__(self, function: UserFunction, log: Path, timeout_s: float) -> None:
        self._function, self._timeout_s = function, timeout_s
        self._caller = Caller(__name__, log, timeout_s)
        self._loaded, self._longest_s = False, 0.0

    def ask(self, method: Callable[..., Any], *arguments: object) -> Any:
        if not self._loaded:
            self._timed(_Guest.load, sys.path)
            self._loaded, self._longest_s = True, 0.0
        return self._timed(method, *arguments)

    def close(self) -> None:
        with closing(self._caller), suppress(UserCodeError, MachineError, OutOfTime):
            if self._loaded:
                with time_limit(_CLEAN_UP_S):
                    self._timed(_Guest.unload)

    def _timed(self, method: Callable[..., Any], *arguments: object) -> Any:
        worker, start = self._caller.started(), time.monotonic()
        loaded, self._loaded = self._loaded, False  # Unless the worker survives this call.
        try:
            with worker.awake():
                start = time.monotonic()
                result = self._caller.call(_serve, self._function, method, *arguments)
        except OutOfTime:
            if error := self._function.stuck(time.monotonic() - start, self._longest_s):
                raise error from None
            raise
        except WorkerFault as fault:
            raise self._explained(fault) from fault
        finally:
            if printed := worker.newly_logged(_MOST_PRINTED_BYTES):
                print(printable(printed), file=sys.stderr)  # noqa: T201 - the user's own output.
        self._loaded, self._longest_s = loaded, max(self._longest_s, time.monotonic() - start)
        if isinstance(result, UserCodeError):
            raise result
        return result

    def _explained(self, fault: WorkerFault) -> Exception:
        if fault.starting or fault.kind is FaultKind.FAILED:  # Its own errors come as results.
            return MachineError(f"Cannot run {self._function}: {fault.reason} Try `sweep doctor`.")
        if fault.kind is FaultKind.TIMEOUT:
            return self._function.blamed(f"did not return within {self._timeout_s:g} s")
        return self._function.blamed(f"crashed: its process {fault.ending}")


class _Guest:
    """The worker's side: one function, loaded once."""

    def load(self, function: UserFunction, search_path: list[str]) -> None:
        file = Path(function.file)
        sys.path[:], sys.argv[:] = [str(file.parent), *search_path], [function.file]
        # Under its own name where that is free: a process pool imports it by name.
        taken = file.stem in sys.modules or file.stem in sys.stdlib_module_names
        self.module = types.ModuleType(f"user_{file.stem}" if taken else file.stem)
        self.module.__file__ = function.file
        sys.modules[self.module.__name__] = self.module
        exec(compile(function.text, function.file, "exec"), vars(self.module))
        known = [name for name, value in vars(self.module).items() if callable(value)]
        if function.name not in known:
            raise UserCodeError(f"{file}: {unknown('function', function.name, known)}")
        self.items: Iterator[object] | None = None

    def call(self, function: UserFunction, *arguments: object) -> object:
        return _plain(getattr(self.module, function.name)(*arguments))

    def next_item(self, function: UserFunction, pack: bool) -> list[object]:
        """Empty at the end."""
        if self.items is None:
            self.items = series(getattr(self.module, function.name)(), str(function))
        return [packed(item) if pack else _plain(item) for item in islice(self.items, 1)]

    def unload(self, function: UserFunction) -> None:
        """As at the end of a program, so that the files that it writes are whole."""
        self.items = None
        atexit._run_exitfuncs()
        vars(self.module).clear()
        gc.collect()


_guest = _Guest()


def _serve(function: UserFunction, method: Callable[..., object], *arguments: object) -> object:
    try:
        return method(_guest, function, *arguments)
    except UserCodeError as error:
        return error
    except BaseException as error:  # noqa: BLE001 - sys.exit too is the function's fault.
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == function.file]
        return UserCodeError(
            f"{function} failed{lines[-1] if lines else ''}: {type(error).__name__}: {error}. "
            f"Correct {function.file}."
        )


@dataclass(frozen=True)
class _Foreign:
    """Stands for an object that is no array, and whose class only the worker may know."""

    text: str

    def __repr__(self) -> str:
        return self.text


def _plain(value: object) -> object:
    """Builtins and NumPy arrays, so that we import nothing of the user's to read it."""
    import numpy as np  # Stored results are read without it.

    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return (tuple if isinstance(value, tuple) else list)(map(_plain, value))
    array = np.asarray(value)
    if not array.dtype.hasobject:
        return array
    is_text = all(isinstance(item, str) for item in array.flat)
    return array.astype(np.str_) if is_text else _Foreign(repr(value))
