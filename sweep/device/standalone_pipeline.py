"""The worker's side of a workload: its sessions, and the pipeline that calls them.

Like `standalone.py`, which loads it, it imports nothing of sweep's.
"""

import copy
import hashlib
import json
import math
import os
import pickle
import random
import sys
import time
import traceback
import types
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

PICKLED, TEXT, TOKENS = "sweep.pickled", "text", "tokens"
_MOST_VALUES = 2**25
"""In the calls that are held of one component at once."""


class Call(NamedTuple):
    component: str
    start: float
    end: float


class Session:
    """What a pipeline has in place of ONNX Runtime's session."""

    def __init__(self, name: str, host: Any, pipeline: "Pipeline") -> None:
        self._name, self._host, self._pipeline = name, host, pipeline
        self.get_inputs, self.get_outputs = host.session.get_inputs, host.session.get_outputs
        self.get_modelmeta = host.session.get_modelmeta
        self.keep: Callable[[Mapping[str, Any]], None] | None = None
        """While calls are recorded, it takes one that is worth more than a random one."""

    def run(self, output_names: Any, input_feed: Any, run_options: Any = None) -> Any:
        pipeline = self._pipeline
        start = pipeline.clock()
        outputs = self._host.session.run(
            output_names, input_feed, run_options or self._host.run_options
        )
        pipeline.calls.append(Call(self._name, start, pipeline.clock()))
        if pipeline.watch:
            outputs = pipeline.untimed(pipeline.watch, self._name, input_feed, outputs)
        return outputs


class Sessions(dict[str, Session]):
    def __missing__(self, name: str) -> Session:
        raise LookupError(f"there is no session {name!r}, only {', '.join(map(repr, self))}")


class Recorder:
    """What the calls of one sample come to. Each is as likely as any other to be drawn."""

    def __init__(self, most: int, seed: str = "", with_outputs: bool = False) -> None:
        self.offered: dict[str, list[Any]] = defaultdict(list)
        self.drawn: dict[str, list[Any]] = defaultdict(list)
        self.sizes: dict[str, set[int]] = defaultdict(set)
        """Two kinds at most, which is enough to tell that they differ."""
        self.values, self._calls, self.work = Counter[str](), Counter[str](), hashlib.sha256()
        self.rows: dict[str, list[int]] = defaultdict(list)
        """Of each call whose first output is a sequence."""
        self.returned: list[tuple[str, Any]] = []
        self._most, self._random, self._with_outputs = most, random.Random(seed), with_outputs

    def see(self, name: str, feed: Mapping[str, Any], outputs: Any) -> Any:
        shapes = sorted((key, np.shape(value)) for key, value in feed.items())
        self.work.update(sizes := ascii((name, shapes)).encode("ascii"))
        if len(self.sizes[name]) < 2:
            self.sizes[name].add(zlib.crc32(sizes))
        self.values[name] += (values := sum(math.prod(shape) for _, shape in shapes))
        if len(shape := list(getattr(outputs[0], "shape", ()))) == 3:
            self.rows[name].append(shape[0] * shape[1])
        place, drawn = self._random.randint(0, self._calls[name]), self.drawn[name]
        self._calls[name] += 1
        most = min(self._most, max(2, _MOST_VALUES // (values or 1)))
        if len(drawn) < most:
            drawn.insert(place, _copy(feed))
        elif place < len(drawn):
            drawn[place] = _copy(feed)
        del drawn[most:]
        self.returned += [(name, copy.deepcopy(outputs))] if self._with_outputs else []
        return outputs


class Pipeline:
    def __init__(self, job: dict[str, Any], new_host: Callable[[], Any]) -> None:
        self.program = json.loads(Path(job["model"]).read_text(encoding="utf-8"))
        self.host, self.job, self.sessions = new_host(), job, Sessions()
        self.calls: list[Call] = []
        self.watch: Callable[[str, Any, Any], Any] | None = None
        """It sees each call, and gives the outputs that the pipeline gets."""
        self.paused_s, loads, folder = 0.0, [], Path.cwd()
        for name, own in job["components"].items():
            loads.append((host := new_host()).load(own | {"inputs": None}))
            self.sessions[name] = Session(name, host, self)
        os.chdir(folder)  # A provider may have needed another.
        self.loaded = {
            "create_ms": sum(each["create_ms"] for each in loads),
            "parts": [part for each in loads for part in each["parts"] or ()],
        }
        self.function = self._blamed(self._import)
        self.host.timed = self._timed_run
        self.timed = [self.host.read_arrays(file) for file in job["timed"]]
        self.script = pickle.loads(Path(job["script"]).read_bytes()) if job["script"] else None
        self.phases: list[dict[str, Any]] = []

    def clock(self) -> float:
        """It stands still for what only sweep does."""
        return time.perf_counter() - self.paused_s

    def untimed(self, work: Callable[..., Any], *arguments: Any) -> Any:
        start = time.perf_counter()
        result = work(*arguments)
        self.paused_s += time.perf_counter() - start
        return result

    def _import(self) -> Any:
        file = Path(self.program["file"])
        sys.path[:] = [*self.program["folders"], *sys.path, *self.program["path"]]
        taken = file.stem in sys.modules or file.stem in sys.stdlib_module_names
        module = types.ModuleType(f"user_{file.stem}" if taken else file.stem)
        module.__file__, sys.modules[module.__name__], sys.argv[:] = str(file), module, [str(file)]
        exec(compile(self.program["text"], str(file), "exec"), vars(module))
        return getattr(module, self.program["name"])

    def _blamed(self, work: Callable[[], Any]) -> Any:
        try:
            return work()
        except BaseException as error:  # sys.exit too is the function's fault.
            if not self.program["folders"]:  # Only a user's function has any.
                raise
            frames = traceback.extract_tb(error.__traceback__)
            own = [f"line {f.lineno}: " for f in frames if f.filename == self.program["file"]]
            raise RuntimeError(f"{''.join(own[-1:])}{type(error).__name__}: {error}") from error

    def _prepare(self, arrays: Mapping[str, Any]) -> Any:
        """A sample of its own for each run, which it may change, and the same random numbers."""
        random.seed(0)
        np.random.seed(0)
        self.calls = []
        return pickle.loads(arrays[PICKLED]) if PICKLED in arrays else copy.deepcopy(arrays)

    def _run(self, arrays: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Its answer, and where its time went."""
        sample = self._blamed(lambda: self.untimed(self._prepare, arrays))
        start, settings = self.clock(), self.program["settings"]
        answer = self._blamed(lambda: self.function(self.sessions, sample, **settings))
        return answer, self.untimed(self._phases, answer, start, self.clock())

    def _phases(self, answer: Any, start: float, end: float) -> dict[str, Any]:
        found: dict[str, Any] = {"ms": (end - start) * 1000, "components": {}, "calls": {}}
        for name, began, ended in self.calls:
            found["components"][name] = found["components"].get(name, 0) + (ended - began) * 1000
            found["calls"][name] = found["calls"].get(name, 0) + 1
        if self.program["generates"]:  # Each of the last calls has picked a token.
            found["tokens"] = len(answer[TOKENS])
            found["first_token_ms"] = (self.calls[-found["tokens"]].end - start) * 1000
        return found

    def save_outputs(self, path: str, inputs: str | None = None, **_: object) -> float:
        answer, phases = self._run(self.host.read_arrays(inputs) if inputs else self.timed[0])
        self.host.save_arrays(path, _arrays(answer))
        return float(phases["ms"])

    def record(self, inputs: str, folder: str, most: int) -> dict[str, Any]:
        """Run a sample. Save its answer, and up to `most` calls of each component, the best first.

        Returns where its time went, what it asked of each component, and the names of those files.
        """
        self.watch = (seen := Recorder(most, seed=Path(inputs).name)).see
        for name, session in self.sessions.items():
            session.keep = seen.offered[name].append
        answer, phases = self._run(self.host.read_arrays(inputs))
        self.host.save_arrays(str(Path(folder, "answer.npz")), _arrays(answer))
        kept: dict[str, list[str]] = {name: [] for name in self.sessions}
        for number, name in enumerate(kept):
            for place, feed in enumerate([*seen.offered[name], *seen.drawn[name]][:most]):
                kept[name].append(f"{number}-{place}.npz")
                self.host.save_arrays(str(Path(folder, kept[name][-1])), _copy(feed))
        return phases | {
            "kept": kept,
            "offered": {name: len(seen.offered[name]) for name in kept},
            "sizes": {name: sorted(seen.sizes[name]) for name in kept},
            "tokens_a_call": {n: sorted(rows)[len(rows) // 2] for n, rows in seen.rows.items()},
            "values": seen.values,
            "work": seen.work.hexdigest(),
        }

    def rehearse(self, answer: str, script: str | None = None) -> dict[str, Any]:
        """Run the timed samples. Save the first one's answer, and if asked what each call gave.

        Returns the time of a sample, and a digest of the work of each.
        """
        answers, runs_ms, works, returned = [], [], [], []
        for sample in self.timed:
            self.watch = (seen := Recorder(0, with_outputs=bool(script))).see
            found, phases = self._run(sample)
            answers.append(_arrays(found))
            runs_ms.append(phases["ms"])
            works.append(seen.work.hexdigest())
            returned.append(seen.returned)
        self.host.save_arrays(answer, answers[0])
        if script:
            Path(script).write_bytes(pickle.dumps(returned))
        return {"work": works, "ms": sum(runs_ms) / len(runs_ms)}

    def _timed_run(self) -> None:
        for number, sample in enumerate(self.timed):
            self.watch = _following(self.script[number]) if self.script else None
            self.phases.append(self._run(sample)[1])

    def time(self, lead_in: int, count: int, limit_s: float, pace_s: float) -> dict[str, Any]:
        """A run is one sample. They are timed in whole turns, and each gets its turn's mean."""
        self.phases, each = [], len(self.timed)
        lead_in, turns = (-(-runs // each) for runs in (lead_in, count))
        reply: dict[str, Any] = self.host.time(lead_in, turns, limit_s, pace_s * each, self.clock)
        runs_ms = [ms / each for ms in reply["samples_ms"] for _ in range(each)]
        return reply | {"samples_ms": runs_ms, "phases": self.phases[lead_in * each :]}


def _following(script: Sequence[tuple[str, Any]]) -> Callable[[str, Any, Any], Any]:
    """With the original's outputs, the pipeline makes the original's calls."""
    steps = iter(script)

    def replaced(name: str, _feed: Any, outputs: Any) -> Any:
        wanted, theirs = next(steps, (None, None))
        return copy.deepcopy(theirs) if wanted == name else outputs

    return replaced


def _copy(feed: Mapping[str, Any]) -> dict[str, Any]:
    arrays = {n: np.array(v.numpy() if hasattr(v, "numpy") else v) for n, v in feed.items()}
    return {name: a.astype(str) if a.dtype.hasobject else a for name, a in arrays.items()}


def _arrays(answer: Any) -> dict[str, Any]:
    how = "where a text or a dict of arrays is needed"
    if isinstance(answer, str):
        return {TEXT: np.array(answer)}
    if not (isinstance(answer, Mapping) and answer):
        raise TypeError(f"it returned {answer!r:.60}, {how}")
    found = {}
    for name, value in answer.items():
        try:
            found[str(name)] = array = np.asarray(value)
        except ValueError:
            raise TypeError(f"it returned rows of different lengths as {name!r}, {how}") from None
        if array.dtype.hasobject and not all(isinstance(each, str) for each in array.flat):
            raise TypeError(f"it returned {value!r:.60} as {name!r}, {how}")
    return _copy(found)
