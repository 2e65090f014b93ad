"""What a worker is asked to load."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from sweep.device.runtimes import DEFAULT, Runtime

CPU_PROVIDER = "CPUExecutionProvider"


@dataclass(frozen=True)
class Job:
    model: Path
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

    def to_json(self) -> dict[str, Any]:
        values = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "runtime"}
        return {k: str(v.absolute()) if isinstance(v, Path) else v for k, v in values.items()}
