"""Telling whether two trials would run the same, so that the second need not be timed."""

from collections.abc import Sequence
from dataclasses import replace

from sweep import cache
from sweep.device.job import Job
from sweep.device.supervisor import WorkerFault
from sweep.errors import ModelError
from sweep.evaluate.cached import cached_json
from sweep.evaluate.candidate import Candidate, Rejection
from sweep.evaluate.compiled import before_compiling
from sweep.evaluate.inspector import Inspector
from sweep.evaluate.setup import Setup
from sweep.evaluate.status import Status
from sweep.graph.hashing import computation_hash
from sweep.transform.flags.parse import is_precision


def same_as(
    setup: Setup, inspector: Inspector, new: Candidate, passed: Sequence[Candidate]
) -> Rejection | None:
    """The no-op that an unchecked candidate is, if one that has passed runs just as it would."""
    job = new.portable
    alike = [each for each in passed if _run_options(each.portable) == _run_options(job)]
    for each in alike:
        if (each.portable.model, _optimization(each.portable)) == (job.model, _optimization(job)):
            return _no_op("It changes nothing in this model", new, each)
    if setup.target.bakes_fusions:
        # The later optimizers act on what falls back to the CPU, so they count where anything does.
        alike = [
            each
            for each in alike
            if _optimization(each.portable) == _optimization(job)
            or not (each.facts.placement and each.facts.placement.fallback_ops)
        ]
    alike = [each for each in alike if _precision(each) == _precision(new)]  # Hashing takes time.
    if not alike or setup.model.traits.precompiled or not (ours := _graph(setup, inspector, job)):
        return None
    twin = next((each for each in alike if _graph(setup, inspector, each.portable) == ours), None)
    return _no_op("The session would run the same graph", new, twin) if twin else None


def _no_op(why: str, new: Candidate, twin: Candidate) -> Rejection:
    job = new.job if twin.job == twin.portable else twin.job
    written = replace(twin, hypothesis=new.hypothesis, job=job, portable=new.portable)
    return Rejection(Status.NO_OP, f"{why}: same as {twin.name}.", same_as=twin.name, twin=written)


def _precision(candidate: Candidate) -> list[str]:
    return [flag for flag in candidate.matched if is_precision(flag)]


def _graph(setup: Setup, inspector: Inspector, job: Job) -> str | None:
    """A hash of the graph after the session's optimization.

    None where that cannot be had. Then the trial is checked and timed, which is never wrong.
    """
    session = before_compiling(job) if setup.target.bakes_fusions else job

    def optimize() -> str:
        with cache.scratch() as scratch:
            inspector.inspect(replace(session, save_optimized=scratch / "g.onnx"), ())
            return computation_hash(scratch / "g.onnx")

    # The model's path stands for its content, since it lies in the cache.
    key = replace(session, inputs=None), setup.connection.device
    try:
        return str(cached_json("optimized", key, optimize))
    except (WorkerFault, ModelError):
        return None


def _optimization(job: Job) -> object:
    return job.opt_level, job.disabled, job.config


def _run_options(job: Job) -> object:
    """What acts on a session beyond its graph."""
    config = {k: v for k, v in job.config.items() if not k.startswith("optimization.")}
    memory = job.mem_arena, job.mem_pattern, job.io_binding
    return job.runtime.name, job.threads, config, job.provider_options, job.run_options, memory
