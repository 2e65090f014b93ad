"""A journal on disk: a line of JSON for each observation, so that a kill costs one at most."""

import json
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from sweep.files import write_atomic, writing
from sweep.study.journal import Journal, faults
from sweep.study.observations import OUTCOMES, Observation, Score

_KINDS = {kind.__name__: kind for kind in OUTCOMES}


class JournalFile:
    def __init__(self, path: Path, setting: str, scoring: str) -> None:
        """Observations hold in one `setting`, and scores under one way of `scoring` too."""
        self._path, self._heading = path, {"setting": setting, "scoring": scoring}

    def resume(self) -> Journal:
        """What still holds. A failure that was not the configuration's own is forgotten."""
        kept = [each for each in self._read() if all(f.confirmed for f in faults(each))]
        lines = json.dumps(self._heading), *map(_line, kept)
        write_atomic(self._path, "".join(f"{line}\n" for line in lines))
        return Journal.of(kept)

    def append(self, observation: Observation) -> None:
        with writing(self._path), self._path.open("a", encoding="utf-8") as file:
            file.write(f"{_line(observation)}\n")
            file.flush()
            os.fsync(file.fileno())

    def _read(self) -> list[Observation]:
        found: list[Observation] = []
        # The last line is cut short where the process died while writing it.
        with suppress(FileNotFoundError, ValueError), self._path.open(encoding="utf-8") as lines:
            heading = json.loads(next(lines, ""))
            for line in lines if heading["setting"] == self._heading["setting"] else ():
                kind, *parts = json.loads(line)
                observation = Observation(*_adapter(kind).validate_python(parts))
                if heading == self._heading or not isinstance(observation.request, Score):
                    found.append(observation)
        return found


def _line(observation: Observation) -> str:
    kind, parts = type(observation.request).__name__, tuple(vars(observation).values())
    return json.dumps([kind, *_adapter(kind).dump_python(parts)], default=os.fspath)


@cache
def _adapter(kind: str) -> TypeAdapter[Any]:
    return TypeAdapter(tuple[_KINDS[kind], OUTCOMES[_KINDS[kind]], float])  # type: ignore[valid-type]
