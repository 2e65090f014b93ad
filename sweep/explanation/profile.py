"""Profiling sessions, which are never the timed ones, and reading what they write."""

import json
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from onnx import GraphProto

from sweep import cache
from sweep.device.job import Job
from sweep.device.supervisor import Worker
from sweep.evaluate.inspector import Inspector
from sweep.explanation.subject import Lineage, before_placing
from sweep.graph.load import read_graph
from sweep.targets import Target

WARMUP_RUNS = 1
_RUNS_A_TURN = 2
_FEWEST_TURNS, _MOST_TURNS = 2, 12
_MOST_EVENTS = 40_000  # Each takes a kilobyte of the file, and the time to parse it.
_KERNEL = "_kernel_time"
_OPTIMIZED, _CYCLES = "optimized.onnx", "cycles.csv"


@dataclass(frozen=True)
class ProfiledNode:
    """A node of the graph that runs, and its time."""

    name: str
    op: str
    provider: str
    time_us: float


@dataclass(frozen=True)
class Profile:
    kernels: tuple[ProfiledNode, ...]
    """In the order in which they ran."""
    lineage: Lineage
    runs: int

    @property
    def total_us(self) -> float:
        return sum(kernel.time_us for kernel in self.kernels)


def profile(
    inspector: Inspector,
    target: Target,
    subjects: Sequence[tuple[GraphProto, Job]],
    budget_s: float,
) -> list[Profile]:
    """Of working copies, each with its model as given.

    On the CPU they take turns, so that a drift of the machine touches all alike.
    """
    if target.accelerator and subjects[1:]:  # It may have room for one session only.
        return [found for one in subjects for found in profile(inspector, target, [one], budget_s)]
    folders = [Path(mkdtemp(dir=job.model.parent)) for _, job in subjects]
    jobs = [_profiling(job, target, at) for (_, job), at in zip(subjects, folders, strict=True)]
    nodes = max(len(given.node) for given, _ in subjects) or 1
    turns = max(_FEWEST_TURNS, min(_MOST_TURNS, _MOST_EVENTS // nodes // _RUNS_A_TURN))
    recorded, profiles = _record(inspector, jobs, turns, budget_s), []
    for (given, job), folder, runs in zip(subjects, folders, recorded, strict=True):
        if target.tracer:
            cycles = target.tracer.cycles(folder / _CYCLES)
            runs = with_partitions_opened(runs, job.provider, cycles)
            lineage = before_placing(inspector, given, job)
        else:
            lineage = Lineage(given, read_graph(folder / _OPTIMIZED))
        profiles.append(Profile(_shortest(runs[WARMUP_RUNS:]), lineage, len(runs) - WARMUP_RUNS))
    return profiles


def time_by_operator(inspector: Inspector, job: Job) -> dict[str, float]:
    """The share of each operator of the graph that runs, from a glance."""
    with cache.scratch() as folder:
        (runs,) = _record(inspector, [replace(job, profile=folder / "profile")], 1, 1.0)
    times_us: dict[str, float] = defaultdict(float)
    for kernel in _shortest(runs[WARMUP_RUNS:]):
        times_us[kernel.op] += kernel.time_us
    return {op: time_us / (sum(times_us.values()) or 1) for op, time_us in times_us.items()}


def _profiling(job: Job, target: Target, folder: Path) -> Job:
    job = replace(job, profile=folder / "profile")
    if target.tracer is None:
        return replace(job, save_optimized=folder / _OPTIMIZED)
    options = target.tracer.cycle_options(folder / _CYCLES)
    return replace(job, provider_options={**job.provider_options, **options})


def _record(
    inspector: Inspector, jobs: Sequence[Job], turns: int, budget_s: float
) -> list[list[list[ProfiledNode]]]:
    """For each job, its runs."""
    with ExitStack() as stack:
        workers = [stack.enter_context(Worker(job.runtime, inspector.log)) for job in jobs]

        def ask(worker: Worker, operation: str, **arguments: Any) -> Any:
            worker.resume()
            answer = worker.ask(operation, inspector.timeout_s, **arguments)
            worker.suspend()
            return answer

        for worker, job in zip(workers, jobs, strict=True):
            ask(worker, "load", job=job.to_json())
            ask(worker, "time", lead_in=WARMUP_RUNS, count=0, limit_s=0)
        end = time.monotonic() + budget_s
        for turn in range(turns):
            if turn >= _FEWEST_TURNS and time.monotonic() > end:
                break
            for worker in workers:
                ask(worker, "time", lead_in=0, count=_RUNS_A_TURN, limit_s=budget_s / _FEWEST_TURNS)
        files = [Path(ask(worker, "end_profile")) for worker in workers]
    texts = (file.read_text(encoding="utf-8", errors="replace") for file in files)
    return [list(kernels_by_run(json.loads(text))) for text in texts]


def kernels_by_run(events: Sequence[dict[str, Any]]) -> Iterator[list[ProfiledNode]]:
    """From ONNX Runtime's trace. What runs inside an If or a Loop counts under that node."""
    run: list[tuple[int, ProfiledNode]] = []
    for event in events:  # Each is written when it ends.
        if event["name"] == "model_run":
            yield [kernel for _, kernel in run]
            run = []
        elif event["name"].endswith(_KERNEL):
            about, name = event["args"], event["name"].removesuffix(_KERNEL)
            while run and run[-1][0] > event["ts"]:
                run.pop()
            kernel = ProfiledNode(name, about["op_name"], about["provider"], event["dur"])
            run.append((event["ts"], kernel))


def with_partitions_opened(
    runs: Sequence[Sequence[ProfiledNode]],
    provider: str,
    blocks: Sequence[Sequence[tuple[str, int]]],
) -> list[list[ProfiledNode]]:
    """Share out each partition's time by its nodes' cycles: a block each time that one ran."""
    if sum(kernel.provider == provider for run in runs for kernel in run) != len(blocks):
        return [list(run) for run in runs]
    pending = iter(blocks)

    def opened(kernel: ProfiledNode) -> list[ProfiledNode]:
        block = next(pending) if kernel.provider == provider else ()
        if not (total := sum(cycles for _, cycles in block)):
            return [kernel]
        return [ProfiledNode(name, "", provider, kernel.time_us * n / total) for name, n in block]

    return [[part for kernel in run for part in opened(kernel)] for run in runs]


def _shortest(runs: Sequence[Sequence[ProfiledNode]]) -> tuple[ProfiledNode, ...]:
    """Other programs only ever add to a node's time, and to a long node's in most runs."""
    times_us: dict[ProfiledNode, list[float]] = defaultdict(lambda: [0.0] * len(runs))
    for number, run in enumerate(runs):
        for kernel in run:
            untimed = ProfiledNode(kernel.name, kernel.op, kernel.provider, 0)
            times_us[untimed][number] += kernel.time_us
    return tuple(replace(kernel, time_us=min(each)) for kernel, each in times_us.items())
