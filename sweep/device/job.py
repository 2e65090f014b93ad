"""What a worker is asked to load."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from sweep.device.runtimes import DEFAULT, Runtime

CPU_PROVIDER = "CPUExecutionProvider"


@dataclass(frozen=True)
class Job:
    model: Path
    """With `components`, the file that holds the pipeline which calls them."""
    inputs: Path | None = None
    runtime: Runtime = DEFAULT
    provider: str = CPU_PROVIDER
    plugin: str | None = None
    adapter: int = 0
    """Which of the plug-in's devices."""
    provider_options: Mapping[str, str] = field(default_factory=dict)
    opt_level: str = "all"
    threads: int | None = None
    disabled: tuple[str, ...] = ()
    config: Mapping[str, str] = field(default_factory=dict)
    mem_pattern: bool = True
    op_libraries: tuple[str, ...] = ()
    save_optimized: Path | None = None
    profile: Path | None = None
    """How the name of the profiler's file begins. Such a session is never the timed one."""
    run_options: Mapping[str, str] = field(default_factory=dict)
    mem_arena: bool = True
    io_binding: str | None = None
    """The memory of the buffers that its runs reuse: `host` or `shared`."""
    compiled_from: Path | None = None
    """The source of `model`, where that is a saved context."""
    components: Mapping[str, "Job"] = field(default_factory=dict)
    timed: tuple[Path, ...] = ()
    """The samples of a pipeline's timed run."""
    script: Path | None = None
    """The original's outputs on those. The pipeline gets them while it is timed."""
    sample_timeout_s: float | None = None

    def with_each(self, change: Callable[["Job"], "Job"]) -> "Job":
        return replace(self, components={n: change(job) for n, job in self.components.items()})

    def to_json(self) -> dict[str, Any]:
        values = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "runtime"}
        values["components"] = {name: job.to_json() for name, job in self.components.items()}
        values["timed"] = [str(file.absolute()) for file in self.timed]
        return {k: str(v.absolute()) if isinstance(v, Path) else v for k, v in values.items()}
