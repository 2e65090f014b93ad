"""What a list of flags asks of the session, as opposed to the graph."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from sweep.device.job import Job
from sweep.targets import Target
from sweep.transform.flags.parse import RAW
from sweep.transform.flags.registry import GRAPH_FLAGS, OFF, SESSION_FLAGS


@dataclass(frozen=True)
class Settings:
    opt_level: str = "all"
    threads: int | None = None
    disabled: tuple[str, ...] = ()
    """Optimizers to hold off, by ONNX Runtime's names."""
    config: dict[str, str] = field(default_factory=dict)
    provider_options: dict[str, str] = field(default_factory=dict)
    runtime: str | None = None
    run_options: dict[str, str] = field(default_factory=dict)
    mem_arena: bool = True
    mem_pattern: bool = True
    io_binding: str | None = None


def session_settings(flags: Iterable[str]) -> Settings:
    """The settings of parsed flags."""
    pairs = [(name, value) for name, _, value in (flag.partition("=") for flag in flags)]
    values = dict(pairs)
    known = {key: values[name] for name, key in SESSION_FLAGS.items() if name in values}

    def under(*prefixes: str) -> dict[str, str]:
        return {n.removeprefix(p): v for p in prefixes for n, v in pairs if n.startswith(p)}

    return Settings(
        opt_level=values.get("opt_level", "all"),
        threads=int(values["threads"]) if "threads" in values else None,
        disabled=tuple(sorted({name for pair in pairs for name in _held_off(*pair)})),
        config=known | under(f"{RAW}session."),
        provider_options=under("ep.", f"{RAW}ep."),
        runtime=values.get("runtime"),
        run_options=under("run.", f"{RAW}run."),
        mem_arena=values.get("mem_arena") != "0",
        mem_pattern=values.get("mem_pattern") != "0",
        io_binding=values.get("io_binding"),
    )


def with_settings(job: Job, flags: Iterable[str], target: Target) -> Job:
    """A default session of the target, as these flags change it."""
    asked, shared = session_settings(flags), target.shared_memory_option
    implied = {shared: "1"} if shared and asked.io_binding == "shared" else {}
    return replace(
        job,
        provider_options={**job.provider_options, **implied, **asked.provider_options},
        opt_level=asked.opt_level,
        threads=asked.threads,
        disabled=asked.disabled,
        config=asked.config,
        run_options=asked.run_options,
        mem_arena=asked.mem_arena,
        mem_pattern=job.mem_pattern and asked.mem_pattern,
        io_binding=asked.io_binding,
    )


def _held_off(name: str, value: str) -> tuple[str, ...]:
    if name == "disable":
        return (value,)
    return GRAPH_FLAGS[name.removeprefix(OFF)].ort_names if name.startswith(OFF) else ()
