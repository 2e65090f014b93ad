"""Compiling a variant once: its EPContext model, and the compiler's cycle estimate."""

import json
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sweep import cache
from sweep.device.job import CPU_PROVIDER, Job
from sweep.device.supervisor import FaultKind, WorkerFault
from sweep.evaluate.cached import cached_json
from sweep.evaluate.inspector import Inspector
from sweep.evaluate.placement import Part
from sweep.files import write_atomic
from sweep.graph.hashing import content_hash
from sweep.targets.detect import Connection

_CONTEXT, _FACTS, _SECONDS = "context.onnx", "facts.json", "seconds.json"
_COMPILES = "Each session compiles the model, and its time to start includes that."


@dataclass(frozen=True)
class Way:
    """One way to start a session on a provider that compiles."""

    job: Job
    parts: list[Part] | None = None
    """Where the source's nodes went, if the job loads a context."""
    note: str | None = None


def _key(job: Job, connection: Connection) -> str:
    """Nothing else invalidates a context, and an older SDK rejects a newer one's."""
    late = connection.target.load_time_options
    options = {k: v for k, v in job.provider_options.items() if k not in late}
    session = job.opt_level, job.disabled, job.config, job.op_libraries
    device = connection.device.name, connection.device.versions
    return cache.key(content_hash(job.model), job.provider, options, session, device)


def before_compiling(job: Job) -> Job:
    """A CPU session that stops where a compiling provider takes its nodes: after `basic`."""
    return replace(
        job.with_each(lambda own: own if own.provider == CPU_PROVIDER else before_compiling(own)),
        provider=CPU_PROVIDER,
        plugin=None,
        provider_options={},
        opt_level="disable" if job.opt_level == "disable" else "basic",
        config={k: v for k, v in job.config.items() if k != "session.disable_cpu_ep_fallback"},
        io_binding=None,
    )


def compile_once(
    inspector: Inspector, job: Job, connection: Connection, afresh: bool = False
) -> list[Way]:
    """The ways to start the job: from its cached context, and each next one if that is refused.

    Only the job as it was where no context can be saved, as when the provider takes no node.
    """

    def make(folder: Path) -> None:
        saving = {
            "ep.context_enable": "1",
            "ep.context_embed_mode": "0",
            "ep.context_file_path": str(folder / _CONTEXT),
        }
        start = time.perf_counter()
        parts = inspector.inspect(replace(job, config={**job.config, **saving}), ()).parts
        write_atomic(folder / _SECONDS, json.dumps(time.perf_counter() - start))
        write_atomic(folder / _FACTS, json.dumps(parts or [], default=vars))

    key = _key(job, connection)
    if afresh and (stale := cache.lookup("context", key)):
        cache.discard(stale)
    try:
        folder = cache.entry("context", key, make)
    except WorkerFault as fault:
        if fault.kind is not FaultKind.FAILED:
            raise
        return [Way(job, note=f"No context could be saved: {fault.reason} {_COMPILES}")]
    parts = _parts(json.loads((folder / _FACTS).read_text(encoding="utf-8")))
    if not (folder / _CONTEXT).is_file() or not any(part.on_target for part in parts):
        return [Way(job)]
    loading = replace(job, model=folder / _CONTEXT, compiled_from=job.model)
    rescue = connection.target.context_rescue
    ways = [Way(loading, parts)]
    if not rescue.keys() <= job.provider_options.keys():
        rescued = replace(loading, provider_options={**rescue, **job.provider_options})
        flags = ", ".join(f"ep.{key}={value}" for key, value in rescue.items())
        ways.append(
            Way(rescued, parts, f"Its saved context was refused, so it is loaded with {flags}.")
        )
    return [*ways, Way(job, note=f"Its saved context was refused. {_COMPILES}")]


def compile_seconds(job: Job) -> float | None:
    """How long the context that it loads took to compile, if the cache still knows."""
    file = job.model.with_name(_SECONDS)
    return float(file.read_text(encoding="utf-8")) if job.compiled_from and file.is_file() else None


def compile_to_estimate(
    inspector: Inspector, job: Job, connection: Connection
) -> tuple[int, list[Part]] | None:
    """The compiler's cycles, and where the nodes went."""
    estimator = connection.target.cycles
    if estimator is None:
        return None

    def estimate() -> tuple[int | None, list[Part]]:
        with cache.scratch() as scratch:
            file = scratch / "profile.csv"
            options = {**job.provider_options, **estimator.options(file)}
            parts = inspector.inspect(replace(job, provider_options=options), ()).parts
            return estimator.read(file), parts or []

    try:
        cycles, saved = cached_json("estimate", _key(job, connection), estimate)
    except WorkerFault:
        return None  # The estimate is for another chip, whose refusal says nothing of ours.
    return (cycles, _parts(saved)) if cycles else None


def _parts(saved: list[dict[str, Any]]) -> list[Part]:
    return [Part(part["on_target"], tuple(map(tuple, part["nodes"]))) for part in saved]
