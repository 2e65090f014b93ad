"""What a scheduler of the operating system is asked to do."""

import datetime
import os
import re
import subprocess
from dataclasses import dataclass
from typing import Protocol

from sweep.errors import MachineError, SweepError

_TIMEOUT_S = 60
_NOT_TEXT = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class ScheduledJob:
    name: str
    command: tuple[str, ...]
    at: datetime.time | None  # None: it runs only when started.
    logged_on: bool  # Only while the user is logged on, and in that session.

    def __post_init__(self) -> None:
        for argument in filter(_NOT_TEXT.search, self.command):
            raise SweepError(f"{argument!a} holds a character that no scheduler takes. Rename it.")


class Scheduler(Protocol):
    """A module with these functions."""

    def render(self, job: ScheduledJob) -> str:
        """The job's entry, as text to read or to install by hand."""

    def register(self, job: ScheduledJob) -> tuple[str, ...]:
        """Add the job, or replace one of its name. Returns what the user should know."""

    def start(self, name: str) -> None:
        """Run the job now, without waiting for it."""

    def status(self, name: str) -> str | None:
        """The scheduler's own account of the job; None if it has no such job."""

    def unregister(self, name: str) -> None:
        """Remove the job."""


def attempt(*command: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="oem" if os.name == "nt" else "utf-8",
            errors="replace",
            timeout=_TIMEOUT_S,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        problem = error.strerror if isinstance(error, OSError) else "it does not answer"
        raise MachineError(
            f"Cannot run {command[0]}: {problem}. Use --print, and add the job by hand."
        ) from error


def call(*command: str, fix: str) -> str:
    """The command's output. If it fails, the error quotes it and ends with `fix`."""
    done = attempt(*command)
    if done.returncode:
        said = " ".join((done.stderr or done.stdout).split()) or f"exit status {done.returncode}"
        raise MachineError(f"{command[0]} failed: {said.rstrip('.')}. {fix}")
    return done.stdout
