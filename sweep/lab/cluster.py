"""Sending cells to the workers of a Dask cluster, one cell at a time on a machine.

A cell runs whole on one machine, so no comparison spans two devices.
"""

import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import sweep
from sweep.errors import MachineError, SweepError
from sweep.evaluate.status import Status
from sweep.lab.local import Bench
from sweep.lab.remote import Capabilities, capabilities, pack, run_remotely, unzip
from sweep.results.cells import CellResult
from sweep.results.champions import clear_folders
from sweep.results.store import file_name
from sweep.study.result import left_by_budget, not_run
from sweep.study.task import Budget, CellTask
from sweep.targets import TARGETS
from sweep.targets.device import State

_CONNECT_TIMEOUT_S = 20
_WAIT_FOR_WORKER_S = 60.0
_MAX_ATTEMPTS = 3
_POLL_S = 0.2


def run_on_cluster(address: str, bench: Bench, tasks: Sequence[CellTask]) -> Iterator[CellResult]:
    with _connect(address) as client:
        cluster = _Cluster(client, bench)
        cluster.wait_for_workers()
        wanted = [task for task in tasks if not bench.order.any_target or cluster.hosts(task)]
        bench.progress.start(len(wanted))
        yield from cluster.run(wanted)


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise SweepError(
            "--scheduler needs Dask. Install sweep with its `dask` extra, "
            "which on Windows ARM64 takes Python 3.12 or newer."
        ) from error
    try:
        return Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise SweepError(
            f"Cannot reach the Dask scheduler {address}: {error}. Check the address and its TLS."
        ) from error


class _Cluster:
    def __init__(self, client: Any, bench: Bench) -> None:
        self.client, self.bench = client, bench
        self.progress, self.folder = bench.progress, bench.recorder.folder
        self.workers: dict[str, Capabilities] = {}
        self.asked: dict[str, Any] = {}
        self.running: dict[str, tuple[CellTask, Any]] = {}
        self.attempts: Counter[tuple[str, str]] = Counter()
        self.best: dict[str, State] = {}
        """The best state in which each target has been seen: an emulator replaces no device."""
        self.last_change = time.monotonic()

    def wait_for_workers(self) -> None:
        while self._refresh() or not self.workers:
            if time.monotonic() - self.last_change > _WAIT_FOR_WORKER_S and not self.asked:
                raise SweepError(
                    f"The Dask cluster has no worker with sweep {sweep.__version__}. "
                    "Start one with `dask worker ADDRESS --nthreads 1`."
                )
            time.sleep(_POLL_S)

    def _submit(self, function: Any, worker: str, *arguments: Any) -> Any:
        return self.client.submit(function, *arguments, workers=[worker], pure=False)

    def _refresh(self) -> bool:
        """Forget lost workers and ask new ones what they have. True while an answer is due."""
        try:
            alive = set(self.client.nthreads())
        except OSError as error:
            raise MachineError(
                "The Dask scheduler is gone. Restart it, and use --resume."
            ) from error
        if set(self.workers) - alive:
            self.last_change = time.monotonic()
        self.workers = {w: has for w, has in self.workers.items() if w in alive}
        self.asked = {w: future for w, future in self.asked.items() if w in alive}
        for worker in alive - {*self.workers, *self.asked}:
            self.asked[worker] = self._submit(capabilities, worker)
        for worker in [w for w, future in self.asked.items() if future.done()]:
            self.workers[worker] = self._read_answer(worker, self.asked.pop(worker))
        return bool(self.asked)

    def _read_answer(self, worker: str, future: Any) -> Capabilities:
        has: Capabilities | None = future.result() if future.status == "finished" else None
        if has is None or has.version != sweep.__version__:
            self.progress.say(f"Ignoring {worker}: it does not have sweep {sweep.__version__}.")
            return Capabilities("", worker, {})
        for target, state in has.targets.items():
            self.best[target] = min(state, self.best.get(target, state), key=list(State).index)
        return has

    def hosts(self, task: CellTask) -> list[str]:
        best = self.best.get(task.target, State.ABSENT)
        offering = (w for w, has in self.workers.items() if has.targets.get(task.target) is best)
        return [] if best is State.ABSENT else list(offering)

    def run(self, tasks: Sequence[CellTask]) -> Iterator[CellResult]:
        waiting = deque(tasks)
        while waiting or self.running:
            self._refresh()
            yield from self._collect(waiting)
            for task in list(waiting):
                if result := self._dispatch(task, waiting):
                    waiting.remove(task)
                    yield result
            time.sleep(_POLL_S)

    def _dispatch(self, task: CellTask, waiting: deque[CellTask]) -> CellResult | None:
        """Start the task on a free machine. Returns its result if it cannot run at all."""
        left_s, hosts = self.bench.left_s, self.hosts(task)
        if left_s <= 0:
            return left_by_budget(task)
        if not hosts:
            return self._without_host(task)
        busy = {self.workers[worker].machine for worker in self.running if worker in self.workers}
        worker = next((w for w in hosts if self.workers[w].machine not in busy), None)
        if worker is None:
            return None
        machines = len({has.machine for has in self.workers.values()})
        budget = Budget(min(left_s, left_s * machines / len(waiting)), left_s)
        try:
            packed = pack(self.bench.with_knowledge(replace(task, budget=budget)))
        except SweepError as error:
            return not_run(task, Status.FAILED, str(error), error=True)
        self.progress.stage(f"{task.model.name} on {task.target}: sent to {worker}")
        self.running[worker] = task, self._submit(run_remotely, worker, packed)
        waiting.remove(task)
        return None

    def _without_host(self, task: CellTask) -> CellResult | None:
        was_there = self.best.get(task.target, State.ABSENT) is not State.ABSENT
        if self.asked or (was_there and time.monotonic() - self.last_change < _WAIT_FOR_WORKER_S):
            return None
        reason = f"No worker of the cluster has {task.target}. {TARGETS[task.target].how_to_get}"
        error = was_there or task.required or task.options.require_device
        return not_run(task, Status.UNAVAILABLE, reason, error=error)

    def _collect(self, waiting: deque[CellTask]) -> Iterator[CellResult]:
        for worker, (task, future) in list(self.running.items()):
            if worker in self.workers and not future.done():
                continue
            del self.running[worker]
            problem = "it was lost"
            if worker in self.workers:
                try:
                    text, files = future.result(timeout=_WAIT_FOR_WORKER_S * 10)
                except Exception as error:  # noqa: BLE001 - a remote fault can be of any type.
                    problem = str(error)
                else:
                    result = CellResult.model_validate_json(text)
                    if result.champions:
                        clear_folders(self.folder, file_name(*result.key))
                    unzip(files, self.folder)
                    yield result
                    continue
            with suppress(OSError):
                future.cancel()
            self.attempts[task.key] += 1
            if self.attempts[task.key] < _MAX_ATTEMPTS:
                self.progress.say(f"{task.model.name} runs again, since {worker} failed: {problem}")
                waiting.appendleft(task)
            else:
                reason = f"{task.model.name} failed on {_MAX_ATTEMPTS} Dask workers: {problem}"
                yield not_run(task, Status.FAILED, reason, error=True)
