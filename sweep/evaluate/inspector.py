"""Loading a configuration once, untimed, to see its graph, its placement and its outputs."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import psutil

from sweep import cache
from sweep.device.job import CPU_PROVIDER, Job
from sweep.device.runtimes import Runtime
from sweep.device.supervisor import TIMEOUT_S, FaultKind, Worker, WorkerFault
from sweep.errors import ModelError
from sweep.evaluate.cached import NOISE_VERSION, per_file
from sweep.evaluate.placement import Part, read_parts
from sweep.evaluate.rows import Outputs
from sweep.files import require_space, write_atomic
from sweep.graph import walk
from sweep.graph.hashing import content_hash
from sweep.graph.limits import GraphError
from sweep.graph.load import read_graph
from sweep.workload import npz
from sweep.workload.snapshot import copy_model

_MIN_FREE_BYTES = 16 * 2**20
_NO_FALLBACK = "session.disable_cpu_ep_fallback"


@dataclass(frozen=True)
class Inspection:
    parts: list[Part] | None
    """None where the runtime is too old to tell."""
    outputs: Sequence[Outputs]
    run_ms: float
    memory_bytes: int


class Inspector:
    """Shares one worker a runtime among CPU sessions. Close it before anything is timed."""

    def __init__(self, log: Path, timeout_s: float = TIMEOUT_S) -> None:
        self.log, self.timeout_s = log, timeout_s
        self._shared: dict[Runtime, Worker] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        while self._shared:
            self._shared.popitem()[1].close()

    def inspect(
        self, job: Job, jitters: Sequence[float] = (0.0,), exact: Sequence[str] = ()
    ) -> Inspection:
        """Load the job, and run it once for each jitter of its inputs, but for the `exact` ones."""
        if not jitters or (fixed := repeatable(job)) is job:
            return self._inspect(job, jitters, exact)
        # Only the values come from the copy. The model itself must load and run, and is placed.
        real = self._inspect(job, (0.0,), ())
        return replace(real, outputs=self._inspect(fixed, jitters, exact).outputs)

    def _inspect(self, job: Job, jitters: Sequence[float], exact: Sequence[str]) -> Inspection:
        outputs, runs_ms = [], []
        with cache.scratch() as folder, self._worker(job) as worker:
            parts = worker.ask("load", self.timeout_s, job=job.to_json())["parts"]
            for jitter in jitters:
                file = folder / "outputs.npz"
                run_ms = worker.ask(
                    "save_outputs", self.timeout_s, path=str(file), jitter=jitter, exact=list(exact)
                )
                runs_ms.append(run_ms)
                outputs.append(npz.load_saved(file))
            memory = memory_of(worker)
        placed = None if parts is None else read_parts(parts, job.provider)
        return Inspection(placed, outputs, min(runs_ms, default=0), memory)

    def outputs_on(self, job: Job, samples: Iterable[Path | Outputs]) -> Generator[Outputs]:
        """The outputs for each sample, saved or not, from one session. Close it to stop early."""
        with cache.scratch() as folder, self.loaded(job) as worker:
            file = folder / "outputs.npz"
            for sample in samples:
                feed = sample if isinstance(sample, Path) else folder / "inputs.npz"
                if not isinstance(sample, Path):
                    npz.save(sample, feed)
                timeout_s = job.sample_timeout_s or self.timeout_s
                worker.ask("save_outputs", timeout_s, path=str(file), inputs=str(feed))
                worker.suspend()  # Or its idle threads spin on the cores that score its outputs.
                try:
                    yield npz.load_saved(file)
                finally:
                    worker.resume()

    @contextmanager
    def running(self, job: Job) -> Iterator[Callable[[Path | Outputs], Outputs]]:
        """As `outputs_on`, for samples that are not known beforehand. The first loads the job."""
        asked: list[Path | Outputs] = []
        with closing(self.outputs_on(job, iter(asked.pop, None))) as outputs:

            def run(sample: Path | Outputs) -> Outputs:
                asked.append(sample)
                return next(outputs)

            yield run

    @contextmanager
    def loaded(self, job: Job) -> Iterator[Worker]:
        """A worker that has the job, with any noise in it fixed."""
        with self._worker(job := repeatable(job)) as worker:
            worker.ask("load", self.timeout_s, job=job.to_json())
            yield worker

    @contextmanager
    def _worker(self, job: Job) -> Iterator[Worker]:
        # An accelerator's provider keeps memory and state for as long as its process lives, and
        # some session options, such as flushing denormals, act only in a process's first session.
        keep = job.provider == CPU_PROVIDER and not (job.config or job.components)
        worker = self._shared.pop(job.runtime, None) if keep else None
        worker = worker or Worker(job.runtime, self.log)
        healthy = False
        try:
            yield worker
            healthy = True
        except GeneratorExit:
            healthy = True
            raise
        except WorkerFault as fault:
            healthy = fault.kind is FaultKind.FAILED
            require_space(cache.root(), _MIN_FREE_BYTES)  # A full disk is no fault of the model.
            raise
        finally:
            if keep and healthy:
                self._shared[job.runtime] = worker
            else:
                worker.close()


def memory_of(worker: Worker) -> int:
    with suppress(psutil.Error):
        return int(worker.ready().memory_info().rss)
    return 0


def repeatable(job: Job) -> Job:
    """The job itself, or if its model draws random numbers, that on a copy with fixed noise."""
    if job.components:
        return job if (fixed := job.with_each(repeatable)) == job else fixed
    source = job.compiled_from or job.model
    try:
        found = _fixed(source)
    except (ModelError, GraphError):  # The session will say if it cannot run either.
        return job
    if found is None:
        return job
    key, graph = found
    name = f"{key}.onnx"

    def make(folder: Path) -> None:
        copy_model(source, folder)  # The graph refers to the weights in its files.
        write_atomic(folder / name, graph)

    config = {entry: value for entry, value in job.config.items() if entry != _NO_FALLBACK}
    model = cache.entry("noise", key, make) / name
    return replace(job, model=model, compiled_from=None, config=config)


@per_file
def _fixed(model: Path) -> tuple[str, bytes] | None:
    if not any(map(walk.may_draw, walk.all_nodes(light := read_graph(model)))):
        return None
    from sweep.transform import noise  # onnx-ir is slow to import.

    if (fixed := noise.with_fixed_noise(light)) is None:
        return None
    return cache.key(content_hash(model), model.name, NOISE_VERSION), fixed.SerializeToString()


def inputs_of(job: Job) -> Outputs:
    return npz.load_saved(job.inputs) if job.inputs else {}


@contextmanager
def fed(job: Job, inputs: Outputs) -> Iterator[Job]:
    """The job on other inputs."""
    with cache.scratch() as folder:
        npz.save(inputs, file := folder / "inputs.npz")
        yield replace(job, inputs=file)
