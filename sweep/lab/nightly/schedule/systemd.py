"""A user's timer and service of systemd."""

import os
import re
from pathlib import Path

from sweep.errors import SweepError
from sweep.files import write_atomic, writing
from sweep.lab.nightly.schedule.scheduler import ScheduledJob, attempt, call

_SYSTEMCTL = ("systemctl", "--user", "--no-pager")
_FIX = "Log in to a session with systemd, or use --print and add the job by hand."

# The colon keeps systemd from expanding $NAME. A night that sticks must not block the next.
_SERVICE = """\
[Unit]
Description=Added by sweep schedule install

[Service]
Type=oneshot
ExecStart=:{command}
TimeoutStartSec=23h
"""
# Not Persistent: a missed night would be timed while someone works.
_TIMER = """\
[Unit]
Description=Added by sweep schedule install

[Timer]
OnCalendar=*-*-* {at:%H:%M}:00

[Install]
WantedBy=timers.target
"""


def units(job: ScheduledJob) -> dict[str, str]:
    """The text of each unit, by file name."""
    program = Path(job.command[0]).as_posix()
    if re.search(r"""["'\\]""", program):
        raise SweepError(
            f"systemd cannot run {program}. Install sweep at a path without quotes or backslashes."
        )
    command = " ".join(map(_quote, (program, *job.command[1:])))
    service = {f"{job.name}.service": _SERVICE.format(command=command)}
    return service if job.at is None else service | {f"{job.name}.timer": _TIMER.format(at=job.at)}


def render(job: ScheduledJob) -> str:
    return "\n".join(f"# {name}\n{text}" for name, text in units(job).items())


def register(job: ScheduledJob) -> tuple[str, ...]:
    files = units(job)
    call(*_SYSTEMCTL, "daemon-reload", fix=_FIX)  # Without a manager, leave no files behind.
    for name, text in files.items():
        write_atomic(_folder() / name, text)
    call(*_SYSTEMCTL, "daemon-reload", fix=_FIX)
    if job.at is not None:
        call(*_SYSTEMCTL, "enable", f"{job.name}.timer", fix=_FIX)
        call(*_SYSTEMCTL, "restart", f"{job.name}.timer", fix=_FIX)
    return ("To run while you are logged out, it needs `loginctl enable-linger` once.",)


def start(name: str) -> None:
    call(*_SYSTEMCTL, "start", "--no-block", f"{name}.service", fix=_FIX)


def status(name: str) -> str | None:
    if not (_folder() / f"{name}.service").exists():
        return None
    done = attempt(*_SYSTEMCTL, "status", "--full", "--lines=0", f"{name}.timer", f"{name}.service")
    return done.stdout or done.stderr  # Its exit status is not 0 for a service that is at rest.


def unregister(name: str) -> None:
    timer, service = (_folder() / f"{name}.{kind}" for kind in ("timer", "service"))
    if timer.exists():
        call(*_SYSTEMCTL, "disable", "--now", timer.name, fix=_FIX)
    with writing(_folder()):
        timer.unlink(missing_ok=True)
        service.unlink(missing_ok=True)
    call(*_SYSTEMCTL, "daemon-reload", fix=_FIX)


def _folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "systemd" / "user"


def _quote(argument: str) -> str:
    if re.fullmatch(r"[A-Za-z0-9_./-]+", argument):
        return argument
    return '"' + re.sub(r'(["\\])', r"\\\1", argument).replace("%", "%%") + '"'
