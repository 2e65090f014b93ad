"""What the stages of one cell share: its device, its workers, its clock and its samples."""

import json
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from sweep.check.inspector import Inspector
from sweep.files import safe_name, write_atomic
from sweep.flags.settings import session_settings
from sweep.report.progress import Progress
from sweep.results.records import Status, Trial
from sweep.results.store import LOGS_FOLDER, SAMPLES_FOLDER
from sweep.runner.builder import Builder
from sweep.runner.task import CellTask
from sweep.targets import TARGETS
from sweep.targets.detect import Connection, detect
from sweep.targets.device import State
from sweep.timing.session import Arm
from sweep.worker.job import Job

_EMULATOR_RECOVERY_S = 0.2


@dataclass(frozen=True)
class Checked:
    """A trial after its checks. It can be timed if it has an arm."""

    trial: Trial
    arm: Arm | None = None
    portable: Job | None = None
    """The session to ship: the arm's may load a context compiled for this device alone."""
    binding: Connection | None = None
    identity: str | None = None
    """Equal for two trials that would run the same graph with the same options."""
    cycles: int | None = None
    check_s: float = 0.0
    cure: tuple[str, ...] = ()
    """For a trial that an optimizer breaks: the flags that hold it off."""


def bind(task: CellTask, flags: Sequence[str]) -> Connection:
    settings = session_settings(flags)
    target = TARGETS[task.target]
    return detect(target, settings.runtime, settings.provider_options, task.options.ep_library)


def with_settings(job: Job, flags: Sequence[str]) -> Job:
    settings = session_settings(flags)
    return replace(
        job,
        provider_options={**job.provider_options, **settings.provider_options},
        opt_level=settings.opt_level,
        threads=settings.threads,
        disabled=settings.disabled,
        config=settings.config,
    )


class Bench:
    def __init__(self, task: CellTask, folder: Path, progress: Progress) -> None:
        self.started = time.monotonic()
        self.task, self.folder, self.progress = task, folder, progress
        self.target, self.protocol = TARGETS[task.target], task.options.protocol
        self.binding = bind(task, task.baseline)
        self.name = f"{safe_name(task.model.name)}.{task.target}"
        self.builder = Builder(self.log("build"))
        self.inspector = Inspector(self.log("check"), self.protocol.timeout_s)
        self.samples: dict[str, list[list[float]]] = {}
        self.notes: list[str] = []
        self.warnings: list[str] = []

    @property
    def emulated(self) -> bool:
        return self.binding.device.state is State.EMULATED

    @property
    def preflight(self) -> bool:
        """Everything is checked, and nothing is timed."""
        return self.emulated and not self.task.options.time_emulated

    @property
    def recovery_s(self) -> float:
        return _EMULATOR_RECOVERY_S if self.emulated else self.target.recovery_s

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self.started

    @property
    def timed_s(self) -> float:
        return sum(sum(map(sum, sessions)) for sessions in self.samples.values()) / 1000

    def log(self, name: str) -> Path:
        return self.folder / LOGS_FOLDER / self.name / f"{safe_name(name)}.log"

    def stage(self, doing: str) -> None:
        self.progress.stage(f"{self.task.model.name} on {self.task.target}: {doing}")

    def trial(self, hypothesis: str, status: Status, **fields: Any) -> Trial:
        model, target = self.task.key
        fields = {"emulated": self.emulated, **fields}
        return Trial(model=model, target=target, hypothesis=hypothesis, status=status, **fields)

    def quiet(self) -> None:
        """End every process but those to be timed."""
        self.builder.close()
        self.inspector.close()

    def save_samples(self) -> None:
        if self.samples:
            rounded = {
                name: [[float(f"{ms:.5g}") for ms in session] for session in sessions]
                for name, sessions in self.samples.items()
            }
            text = json.dumps({"format": 1, "hypotheses": rounded}, separators=(",", ":"))
            write_atomic(self.folder / SAMPLES_FOLDER / f"{self.name}.json", text)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.quiet()
        logs = self.log("check").parent
        with suppress(OSError):
            for log in logs.iterdir():
                if not log.stat().st_size:
                    log.unlink()
            logs.rmdir()
            logs.parent.rmdir()
