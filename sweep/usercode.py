"""`FILE.py:FUNCTION`: a function of the user's, for samples or for a metric. The file is run."""

import re
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

from sweep.errors import SweepError, unknown
from sweep.files import read_text

_ADDRESS = re.compile(r"(.+\.py)\s*:\s*(\w+)", re.IGNORECASE)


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
        file = (base or Path()).absolute() / Path(match[1].replace("\\", "/")).expanduser()
        return cls(str(file), match[2], read_text(file))

    def __str__(self) -> str:
        return f"{Path(self.file).name}:{self.name}"

    def __call__(self, *arguments: object) -> Any:
        with self.running():
            return _load(self)(*arguments)

    @contextmanager
    def running(self) -> Iterator[None]:
        """The code can import its neighbours, prints to stderr, and has its faults named."""
        sys.path.insert(0, folder := str(Path(self.file).parent))
        try:
            with redirect_stdout(sys.stderr):
                yield
        except SweepError:
            raise
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f", line {frame.lineno}" for frame in frames if frame.filename == self.file]
            raise SweepError(
                f"{self} failed{lines[-1] if lines else ''}: {type(error).__name__}: {error}. "
                f"Correct {self.file}."
            ) from error
        finally:
            sys.path.remove(folder)


@cache
def _load(function: UserFunction) -> Callable[..., Any]:
    module = types.ModuleType(f"sweep_user_{abs(hash(function))}")
    module.__file__ = function.file
    sys.modules[module.__name__] = module  # Dataclasses look their module up.
    exec(compile(function.text, function.file, "exec"), vars(module))
    functions: dict[str, Callable[..., Any]] = {
        name: value for name, value in vars(module).items() if callable(value)
    }
    if function.name not in functions:
        raise SweepError(f"{function.file}: {unknown('function', function.name, functions)}")
    return functions[function.name]
