"""The original's calls to each component. They calibrate it, and give its sizes and its share."""

import shutil
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from pathlib import Path
from statistics import fmean, median_low
from typing import Any

import numpy as np

from sweep import cache
from sweep.device.job import Job
from sweep.device.supervisor import TIMEOUT_S, FaultKind, Worker, WorkerFault
from sweep.documents import Record, parse, read_json, write_json
from sweep.evaluate.accuracy.running import remember
from sweep.evaluate.cached import key_of
from sweep.evaluate.inspector import Inspector
from sweep.evaluate.outputs import FLOAT32
from sweep.evaluate.reference import Reference
from sweep.evaluate.rows import Outputs
from sweep.evaluate.setup import Model, Recording, Usage
from sweep.evaluate.whole.original import blaming
from sweep.workload import npz
from sweep.workload.pipelines.layout import Layout
from sweep.workload.samples.store import place_of

_VERSION = 2  # Raise it when a cached recording would no longer be made the same way.
_MOST_CALLS, _MOST_BYTES = 80, 256 * 2**20
"""Kept of each component. The first two are kept whatever their size."""
_TO_TIME = 8, 2, 8.0
_TO_CALIBRATE = 64, 8, 45.0
"""The most samples, the fewest, and the seconds after which the fewest will do."""
_QUICK_MS, _TOGETHER = 100.0, 4
"""Where a sample takes less than this, so many are timed, and otherwise one."""
_SLOWEST, _SHORTEST_TIMEOUT_S = 30, 30.0
"""A sample that takes so many times the longest recorded one has hung."""
_IDLE = {"session.intra_op.allow_spinning": "0"}
"""Or the threads of the sessions that wait take the cores of the one that runs."""
_SUMMARY, _ANSWER = "summary.json", "answer.npz"


class _Summary(Record):
    """Its files are named from its own folder, which moves when it is whole."""

    components: dict[str, Usage]
    timed: tuple[str, ...]
    ms: float
    longest_s: float
    work: list[str]
    optimized: bool


@dataclass(frozen=True)
class _Run:
    sample: Path
    folder: Path
    found: dict[str, Any]
    """As the worker's `record` returns it."""


def record(model: Model, inspector: Inspector) -> Recording:
    workload = model.workload
    assert workload
    files = workload.files.items()
    jobs = {
        name: Job(file.path, config=_IDLE, op_libraries=model.op_libraries) for name, file in files
    }
    job = Job(workload.program, components=jobs)
    key = cache.key(key_of(job), model.samples.key, _VERSION)
    folder = cache.entry("calls", key, partial(_write, model, inspector, job))
    found = parse(_Summary, read_json(folder / _SUMMARY), folder)
    job = replace(
        job if found.optimized else job.with_each(unoptimized),
        timed=tuple(folder / name for name in found.timed),
        sample_timeout_s=_timeout_s(found.longest_s, inspector.timeout_s),
    )
    usage = {
        name: replace(own, kept=tuple(map(folder.joinpath, own.kept)), typical=folder / own.typical)
        for name, own in sorted(found.components.items(), key=lambda item: -item[1].ms)
    }
    return Recording(job, usage, folder / _ANSWER, tuple(found.work), found.ms, found.longest_s)


def unoptimized(job: Job) -> Job:
    return replace(job, opt_level="disable")


def _write(model: Model, inspector: Inspector, job: Job, folder: Path) -> None:
    assert model.workload
    layout, samples = model.workload.layout, model.samples
    with cache.scratch() as scratch, ExitStack() as stack:
        with blaming(layout, None):
            try:
                worker, optimized = stack.enter_context(inspector.loaded(job)), True
            except WorkerFault as fault:
                # An optimizer's fault is for the baseline's check to name.
                if fault.kind is FaultKind.TIMEOUT:
                    raise
                job, optimized = job.with_each(unoptimized), False
                worker = stack.enter_context(inspector.loaded(job))
        recorder = _Recorder(layout, worker, job, inspector.timeout_s, scratch)
        probes = list(recorder.runs(samples.reported, *_TO_TIME, calls=0))
        recorder.require_repeatable(probes[0])
        count = min(len(samples.calibration), _TO_CALIBRATE[0])
        kept, runs = _Kept(folder, count), []
        for run in recorder.runs(samples.calibration, *_TO_CALIBRATE, -(-_MOST_CALLS // count)):
            kept.add(run)
            runs.append(run)
        if not kept.files:
            raise layout.function.blamed("has called no model. It has to call `sessions[STEM].run`")
        everything = [*probes, *runs]
        timed = _most_typical(probes, everything)
        names = [f"timed-{number}.npz" for number in range(len(timed))]
        for run, name in zip(timed, names, strict=True):
            answer = npz.load_saved(run.folder / _ANSWER)
            npz.save({**npz.load_saved(run.sample), **following(layout, answer)}, folder / name)
        shutil.copyfile(timed[0].folder / _ANSWER, folder / _ANSWER)
    summary = _Summary(
        components={name: _usage(name, kept, everything) for name in kept.files},
        timed=tuple(names),
        ms=fmean(run.found["ms"] for run in everything),
        longest_s=recorder.longest_s,
        work=[run.found["work"] for run in timed],
        optimized=optimized,
    )
    write_json(folder / _SUMMARY, summary)


def _usage(name: str, kept: "_Kept", runs: Sequence[_Run]) -> Usage:
    ms = fmean(run.found["components"].get(name, 0) for run in runs)
    tokens = [count for run in runs if (count := run.found["tokens_a_call"].get(name))]
    return Usage(
        calls=fmean(run.found["calls"].get(name, 0) for run in runs),
        ms=ms,
        share=ms / fmean(run.found["ms"] for run in runs),
        kept=tuple(map(Path, kept.files[name])),
        typical=Path(kept.typical(name)),
        alike=len({size for run in runs for size in run.found["sizes"][name]}) == 1,
        tokens=median_low(tokens) if tokens else None,
    )


def following(layout: Layout, answer: Outputs) -> Outputs:
    """What a sample needs for a model to be fed the tokens of this answer."""
    return {"follow": answer["tokens"], "start": answer["start"]} if layout.generates else {}


@dataclass
class _Recorder:
    layout: Layout
    worker: Worker
    job: Job
    timeout_s: float
    scratch: Path
    longest_s: float = 0.0

    def runs(
        self, samples: Sequence[Path], most: int, fewest: int, seconds: float, calls: int
    ) -> Iterator[_Run]:
        start = time.monotonic()
        for count, sample in enumerate(samples[:most]):
            if count >= fewest and time.monotonic() - start > seconds:
                return
            yield (run := self._run(sample, calls))
            remember(self.job, sample, npz.load_saved(run.folder / _ANSWER))

    def _run(self, sample: Path, calls: int) -> _Run:
        folder, start = Path(tempfile.mkdtemp(dir=self.scratch)), time.monotonic()
        timeout_s = _timeout_s(self.longest_s, self.timeout_s) if self.longest_s else self.timeout_s
        with blaming(self.layout, sample, self.longest_s):
            asked = {"inputs": str(sample), "folder": str(folder), "most": calls}
            found = self.worker.ask("record", timeout_s, **asked)
        self.longest_s = max(self.longest_s, time.monotonic() - start)
        return _Run(sample, folder, found)

    def require_repeatable(self, first: _Run) -> None:
        """The second run's times stand, since the first has warmed the sessions up."""
        again = self._run(first.sample, 0)
        old, new = (npz.load_saved(run.folder / _ANSWER) for run in (first, again))
        first.found.update(again.found)
        if Reference(old, FLOAT32.tolerance).violation(new):
            raise self.layout.function.blamed(
                f"gives two answers for {place_of(first.sample)}, so no change could be judged. "
                "Seed its random numbers, and keep no state and no time in its answer"
            )


def _timeout_s(longest_s: float, asked_s: float) -> float:
    return max(_SHORTEST_TIMEOUT_S, _SLOWEST * longest_s) if asked_s == TIMEOUT_S else asked_s


class _Kept:
    """The calls that there is room for. Each sample adds its part of that room."""

    def __init__(self, folder: Path, samples: int) -> None:
        self.files: dict[str, list[str]] = defaultdict(list)
        self._drawn: dict[str, list[tuple[int, str]]] = defaultdict(list)
        self._bytes: Counter[str] = Counter()
        self._folder, self._samples, self._seen = folder, samples, 0

    def add(self, run: _Run) -> None:
        self._seen += 1
        for component, files in run.found["kept"].items():
            room, is_first = _MOST_BYTES * self._seen / self._samples, component not in self.files
            for place, file in enumerate(run.folder / name for name in files):
                size, name = file.stat().st_size, f"{self._seen}-{file.name}"
                if self._bytes[component] + size <= room or (is_first and place < 2):
                    self._bytes[component] += size
                    self.files[component].append(name)
                    if place >= run.found["offered"][component]:
                        self._drawn[component].append((size, name))
                    shutil.move(file, self._folder / name)
                else:
                    file.unlink()

    def typical(self, component: str) -> str:
        """One of median size, among those that were drawn at random."""
        drawn = sorted(self._drawn[component])
        return drawn[len(drawn) // 2][1] if drawn else self.files[component][-1]


def _most_typical(probes: Sequence[_Run], runs: Sequence[_Run]) -> list[_Run]:
    """A few samples that together ask of each component what the mean one does.

    It goes by the calls and their sizes, and not by their times, so that every night has the same.
    """
    names = sorted({name for run in runs for name in run.found["calls"]})

    def work(some: Sequence[_Run]) -> np.ndarray:
        rows = [
            [r.found[key].get(n, 0) for n in names for key in ("calls", "values")] for r in some
        ]
        return np.asarray(np.mean(rows, axis=0) + 1e-9)

    usual, is_quick = work(runs), fmean(run.found["ms"] for run in runs) < _QUICK_MS
    choices = map(list, combinations(probes, min(len(probes), _TOGETHER) if is_quick else 1))
    return min(choices, key=lambda some: float(np.abs(work(some) / usual - 1).sum()))
