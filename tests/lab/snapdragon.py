"""A flaky Snapdragon, played against the real loop.

It takes the place of the worker processes and of the clock, and of nothing else. Models are really
built and run, in this process and on the CPU; latencies are drawn from a seed; and a minute of
patience passes at once. So a run costs a fraction of a second, and repeats exactly.
"""

import functools
import inspect
import random
import shutil
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import psutil

from sweep.device import calls, deadline, standalone
from sweep.device.job import CPU_PROVIDER
from sweep.device.supervisor import FaultKind, Worker, one_line
from sweep.errors import MachineError
from sweep.evaluate import retry
from sweep.evaluate.timing import measurement, timer
from sweep.lab import local, loop
from sweep.targets import detect, qnn
from sweep.workload import npz
from tests.lab import rig

SSR = "NPU crashed. SSR detected. QNN_COMMON_ERROR_SYSTEM_COMMUNICATION"
BUSY = "Failed to create context from binary. Error code: 5005"
KINDS = ("restart", "busy", "flap", "fallback", "garble", "crash", "hang", "kill", "throttle")
_SECONDS = {"starting": 0.5, "load": 0.5}


@dataclass(frozen=True)
class Spell:
    """A passing condition, which strikes every flag alike.

    restart: every session on the device fails with an ordinary error.
    busy: half of the sessions cannot be created, by chance. flap: every second one cannot.
    fallback: the NPU compiles no node, but loads a saved context. garble: its outputs are wrong.
    crash, hang: so does every worker on the device. kill: every worker is killed as it starts.
    throttle: runs take three times as long.
    """

    kind: str
    start_s: float
    length_s: float


def on_npu(job):
    return job.get("provider") == qnn.PROVIDER


def with_threads(job, count):
    return job.get("threads") == count


def is_quantized(job):
    return b"QuantizeLinear" in Path(job["model"]).read_bytes()


def is_timing(threads):
    """For `once`: a session with so many threads, or the baseline's if None, is being timed."""
    return lambda operation, job: operation == "time" and with_threads(job, threads)


class Snapdragon:
    def __init__(self, monkeypatch, folder, seed=0, target="qnn_npu"):
        self.target, self.rng, self.now_s = target, random.Random(seed), 0.0
        self.spells = []
        self.struck = []
        """The kinds that met a worker."""
        self.harm = lambda job: None
        """The kind of fault that a job brings on itself."""
        self.latency_ms = lambda job: 10.0
        self.before = lambda operation, job: None
        """Hears of every request, and may change the world first."""
        self.adapters = [{"kind": "npu"}]
        self._loads = 0
        monkeypatch.setenv("SWEEP_CACHE_DIR", str(folder / "cache"))
        monkeypatch.setattr(measurement, "_neighbour_effects", {})
        monkeypatch.setattr(detect, "_started", set())
        monkeypatch.setattr(retry, "_stalled", {})
        fresh = functools.cache(detect.ask_runtime.__wrapped__)
        monkeypatch.setattr(detect, "ask_runtime", fresh)
        monkeypatch.setattr(timer, "random", SimpleNamespace(Random=lambda: self.rng))
        for module in (deadline, retry, local, loop):
            monkeypatch.setattr(module, "time", self)
        monkeypatch.setattr(calls, "Worker", _python_worker)
        monkeypatch.setattr(Worker, "__init__", _create)
        monkeypatch.setattr(Worker, "ready", lambda worker: self._ready(worker))
        monkeypatch.setattr(Worker, "ask", lambda *given, **named: self._ask(*given, **named))
        monkeypatch.setattr(Worker, "logged", lambda worker, *_: "\n".join(worker.lines))
        for name in ("suspend", "resume", "close"):
            monkeypatch.setattr(Worker, name, lambda worker: None)

    def monotonic(self):
        return self.now_s

    def sleep(self, seconds):
        self.now_s += seconds

    def strike(self, kind, length_s, after_s=0.0):
        self.spells.append(Spell(kind, self.now_s + after_s, length_s))

    def log(self, line):
        """As the provider of the worker that is being asked."""
        self._asked.lines.append(line)

    def clear_up(self):
        self.spells = []
        self.sleep(3600)

    def once(self, when, action):
        """Act before the first request for which `when(operation, job)` holds."""
        earlier, done = self.before, []

        def before(operation, job):
            earlier(operation, job)
            if not done and when(operation, job):
                done.append(operation)
                action()

        self.before = before
        return done

    def run(self, folder, models, **options):
        usual = {"targets": self.target, "baseline": (), "sessions": 3, "threshold": 0.03}
        return rig.run(folder, models, **usual | options)

    def _weather(self):
        return {s.kind for s in self.spells if 0 <= self.now_s - s.start_s < s.length_s}

    def _spend(self, seconds):
        left_s = deadline.time_left_s()
        self.sleep(max(0, min(seconds, left_s)))
        if seconds >= left_s:
            raise deadline.OutOfTime

    def _fail(self, worker, kind, fault, reason, operation):
        self.struck.append(kind)
        raise worker._fault(fault, reason, operation)

    def _ready(self, worker):
        if not worker.started:
            self.before("starting", {})
            self._spend(_SECONDS["starting"])
            if "kill" in self._weather():
                self._fail(worker, "kill", FaultKind.CRASHED, "It was killed.", "starting")
            worker.started = True
        return psutil.Process()

    def _ask(self, worker, operation, timeout_s, **arguments):
        self._ready(worker)
        if job := arguments.get("job"):
            worker.job = job
            worker._files = [Path(file) for file in (job["model"], job["inputs"]) if file]
        self._asked = worker
        self.before(operation, worker.job)
        self._spend(_SECONDS.get(operation, 0.01))
        on_device = worker.job and (self.target == "cpu" or on_npu(worker.job))
        kinds = {*self._weather(), self.harm(worker.job)} if on_device else set()
        if self.target == "cpu":
            kinds -= {"fallback", "garble"}
        self._misbehave(worker, kinds, operation, timeout_s)
        try:
            return getattr(self, f"_{operation}")(worker, kinds, **arguments)
        except (MachineError, deadline.OutOfTime):
            raise
        except Exception as error:  # noqa: BLE001 - a worker replies with whatever is raised.
            raise worker._fault(FaultKind.FAILED, one_line(str(error)), operation) from None

    def _misbehave(self, worker, kinds, operation, timeout_s):
        if "hang" in kinds:
            self.struck.append("hang")
            self._spend(timeout_s)
            raise worker._fault(FaultKind.TIMEOUT, "No answer.", operation)
        if "crash" in kinds:
            self._fail(worker, "crash", FaultKind.CRASHED, "It crashed.", operation)
        if "restart" in kinds:
            self._fail(worker, "restart", FaultKind.FAILED, SSR, operation)
        if operation == "load" and "busy" in kinds and self.rng.random() < 0.5:
            self._fail(worker, "busy", FaultKind.FAILED, BUSY, operation)
        if operation == "load" and "flap" in kinds:
            self._loads += 1
            if self._loads % 2:
                self._fail(worker, "flap", FaultKind.FAILED, BUSY, operation)

    def _call(self, worker, kinds, path):
        return calls._call(path)

    def _describe(self, worker, kinds, provider, plugin):
        offer = worker.operations.describe(CPU_PROVIDER, None)
        npu = {"plugin": {"provider": "2.7.0"}, "adapters": self.adapters}
        return offer | npu if provider == qnn.PROVIDER else offer

    def _load(self, worker, kinds, job):
        config = {key: value for key, value in job["config"].items() if not key.startswith("ep.")}
        plain = {"provider": CPU_PROVIDER, "plugin": None, "provider_options": {}, "threads": 1}
        loaded = worker.operations.load(job | plain | {"config": config})
        if "fallback" in kinds and Path(job["model"]).name != "context.onnx":
            self.struck.append("fallback")
            return loaded
        if context := job["config"].get("ep.context_file_path"):
            shutil.copyfile(job["model"], context)
        return loaded | {"parts": [(job["provider"], nodes) for _, nodes in loaded["parts"]]}

    def _save_outputs(self, worker, kinds, **arguments):
        worker.operations.save_outputs(**arguments)
        if "garble" in kinds:
            self.struck.append("garble")
            outputs = npz.load_saved(file := Path(arguments["path"]))
            npz.save({name: array + 100 for name, array in outputs.items()}, file)
        return self.latency_ms(worker.job)

    def _time(self, worker, kinds, lead_in, count, limit_s, pace_s=0):
        self.struck += kinds & {"throttle"}
        run_ms = self.latency_ms(worker.job) * (3 if "throttle" in kinds else 1)
        samples = [run_ms * self.rng.lognormvariate(0, 0.01) for _ in range(count)]
        self._spend((lead_in + count) * run_ms / 1000)
        return {"samples_ms": samples, "cpu_ms": sum(samples)}


_RealWorker = type("Worker", (), {k: v for k, v in vars(Worker).items() if inspect.isfunction(v)})


def _python_worker(runtime, log, program):
    """The user's functions keep a process of their own."""
    return (_RealWorker if program[-1] == "sweep.workload.usercode" else Worker)(
        runtime, log, program
    )


def _create(worker, runtime, log, program=()):
    worker.log, worker.lines, worker.slept, worker._files = log, [], False, []
    worker.started, worker.job, worker.operations = False, {}, standalone.Operations()
