"""Starting, asking, suspending and ending a worker. A crash or a hang becomes a `WorkerFault`."""

import json
import os
import queue
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from enum import StrEnum
from pathlib import Path
from typing import IO, Any, Self

import psutil

from sweep import cache
from sweep.device import standalone, system
from sweep.device.deadline import OutOfTime, time_left_s
from sweep.device.runtimes import Runtime
from sweep.errors import MachineError, printable
from sweep.files import writing

TIMEOUT_S = 600.0
"""How long one request may take, unless the user says otherwise."""
_START_TIMEOUT_S = 180.0
_TICK_S = 0.25
_SLEPT_AFTER_S = 5.0
_NOT_TEXT = rb"[\0\r]|\x1b\0?\[[0-9;\0]*m"  # With the codes of colours.
_TAIL_BYTES = 2000
_DISK_FULL = re.compile(r"No space left|not enough space on the disk|Disk quota exceeded", re.I)
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(?:cc|h|cpp):\d+:?(?: .*?\)(?: const)?)? "
    r"|\w+: Assertion `.*?` failed: |\S+\\(?=\w+\.cpp\()|\\\w+\.pyd!\w+: \(caller: \w+\)"
)


class FaultKind(StrEnum):
    FAILED = "failed"
    CRASHED = "crashed"
    TIMEOUT = "timeout"


class WorkerFault(Exception):
    ending = ""
    """How the process of a crash ended."""

    def __init__(self, kind: FaultKind, reason: str, log_tail: str = "", operation: str = ""):
        super().__init__(reason)
        self.kind, self.reason, self.log_tail, self.operation = kind, reason, log_tail, operation

    @property
    def starting(self) -> bool:
        """The worker had not been told what to load."""
        return self.operation == "starting"

    @property
    def loading(self) -> bool:
        return self.operation in ("starting", "load")


class Worker:
    """One process. It starts at once; the first request waits until it is ready."""

    def __init__(self, runtime: Runtime, log: Path, program: Sequence[str] = ()) -> None:
        self.log = log
        self.slept = False
        """The clock jumped while we waited for it, as when the machine sleeps."""
        self._process: psutil.Process | None = None
        self._files: list[Path] = []
        self._closed = False
        self._replies: queue.SimpleQueue[dict[str, Any] | None] = queue.SimpleQueue()
        with writing(log):
            log.parent.mkdir(parents=True, exist_ok=True)
            stream = log.open("ab")
        with stream:
            self._log_start = stream.tell()
            self._child = _spawn(runtime, program or [standalone.__file__], stream)
        threading.Thread(target=self._read, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def ready(self) -> psutil.Process:
        """The interpreter's process: on Windows, a venv's python.exe only launches it."""
        if self._process is None:
            pid = self._reply("starting", _START_TIMEOUT_S)
            try:
                self._process = psutil.Process(pid)
            except psutil.NoSuchProcess:
                raise self._crash("starting") from None
            system.end_with_us(pid)
        return self._process

    def ask(self, operation: str, timeout_s: float, **arguments: Any) -> Any:
        self.ready()
        if job := arguments.get("job"):
            jobs = job, *job["components"].values()
            self._files = [Path(j[key]) for j in jobs for key in ("model", "inputs") if j[key]]
        line = json.dumps({"operation": operation, "arguments": arguments}) + "\n"
        assert self._child.stdin
        with suppress(OSError):  # A dead worker shows in the missing reply.
            self._child.stdin.write(line.encode("ascii"))
            self._child.stdin.flush()
        return self._reply(operation, timeout_s)

    def suspend(self) -> None:
        """Idle ONNX Runtime threads spin, and would take the next worker's cores."""
        with suppress(psutil.Error):
            self.ready().suspend()

    def resume(self) -> None:
        with suppress(psutil.Error):
            self.ready().resume()

    @contextmanager
    def awake(self) -> Iterator[None]:
        """From the end of this until the next, it is suspended with all that it has started."""
        self.ready()
        self._control_group("resume")
        try:
            yield
        finally:
            self._control_group("suspend")

    def _control_group(self, action: system.Action) -> None:
        if not self._closed:  # Afterwards its number may be another's.
            system.control_group(self._child.pid, action)

    def close(self) -> None:
        self._control_group("kill")
        self._closed = True
        if self._process:
            with suppress(psutil.Error):
                self._process.kill()
                if self._process.pid != self._child.pid:
                    self._process.wait(10)
        self._child.kill()
        with suppress(subprocess.TimeoutExpired):  # A driver can hold a process that is killed.
            self._child.wait(30)
        with suppress(OSError):
            assert self._child.stdin
            self._child.stdin.close()

    def _read(self) -> None:
        assert self._child.stdout
        with self._child.stdout as lines, suppress(OSError, ValueError):
            for line in lines:
                if line.startswith(standalone.REPLY_MARK):
                    self._replies.put(json.loads(line.removeprefix(standalone.REPLY_MARK)))
        self._replies.put(None)

    def _reply(self, operation: str, timeout_s: float) -> Any:
        # Counting ticks, not reading a clock: a machine that slept has not hung.
        for _ in range(int(timeout_s / _TICK_S) + 1):
            if time_left_s() <= 0:
                self.close()
                raise OutOfTime
            before, ended = time.time(), self._child.poll() is not None
            try:
                reply = self._replies.get(timeout=_TICK_S)
            except queue.Empty:
                if not ended:
                    continue
                reply = None  # A process that it forked holds the pipe open.
            finally:
                self.slept |= time.time() - before > _SLEPT_AFTER_S
            if reply is None:
                raise self._crash(operation)
            if "error" not in reply:
                return reply["result"]
            if reply["kind"] == MachineError.__name__:
                raise MachineError(reply["error"])
            if _DISK_FULL.search(reply["error"]):
                raise MachineError(f"The disk is full: {reply['error']}. Free some disk space.")
            raise self._fault(FaultKind.FAILED, one_line(reply["error"]), operation)
        self.close()
        reason = f"No answer for {timeout_s:.0f} s while {_doing(operation)}."
        raise self._fault(FaultKind.TIMEOUT, reason, operation)

    def _crash(self, operation: str) -> WorkerFault:
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(5)
        self.close()
        ending = _ending(self._child.returncode)
        reason = f"The worker {ending} while {_doing(operation)}."
        fault = self._fault(FaultKind.CRASHED, reason, operation)
        fault.ending = ending.rstrip(",")
        return fault

    def _fault(self, kind: FaultKind, reason: str, operation: str) -> WorkerFault:
        cache.require_whole(*self._files)  # Or a model would be blamed for a file that we lost.
        return WorkerFault(kind, reason, self.logged(_TAIL_BYTES), operation)

    def logged(self, most_bytes: int = 2**24) -> str:
        """The end of what has come into its log since it started."""
        tail = b""
        with suppress(OSError), self.log.open("rb") as log:
            log.seek(max(self._log_start, self.log.stat().st_size - most_bytes))
            tail = log.read()
        return _log_text(tail).strip()

    def newly_logged(self, most_bytes: int) -> str:
        """As `logged`, but each part only once."""
        text = self.logged(most_bytes)
        with suppress(OSError):
            self._log_start = self.log.stat().st_size
        return text


def _spawn(runtime: Runtime, program: Sequence[str], log: IO[bytes]) -> "subprocess.Popen[bytes]":
    environment = os.environ | {
        "ORT_DISABLE_TELEMETRY": "1",
        "PYTHONUTF8": "1",
        "PYTHONSAFEPATH": "1",
        "PYTHONFAULTHANDLER": "1",
    }
    if runtime.python != sys.executable:  # Our packages must not shadow the runtime's.
        environment = {k: v for k, v in environment.items() if k not in system.PYTHON_PATHS}
    try:
        child = subprocess.Popen(
            [runtime.python, *program],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=environment,
            **system.OWN_GROUP,
        )
    except OSError as error:
        reason = f"Cannot start {runtime.python}: {error.strerror}."
        raise WorkerFault(FaultKind.FAILED, reason, operation="starting") from error
    system.end_with_us(child.pid)
    return child


def _doing(operation: str) -> str:
    words = {"load": "creating the session", "time": "running", "save_outputs": "running"}
    return words.get(operation, "starting" if operation in ("starting", "describe") else "building")


def _ending(code: int | None) -> str:
    if code is None or code >= 0:
        return (
            f"ended with status {code:#x}" if code and code > 255 else f"ended with status {code}"
        )
    hint = " (killed, or out of memory)" if code == -9 else ""
    return f"ended on signal {-code}, {signal.strsignal(-code)}{hint},"


def one_line(message: str) -> str:
    """ONNX Runtime's message, without its status code and the places in its source."""
    return " ".join(_NOISE.sub("", message).split())[:500]


def _log_text(written: bytes) -> str:
    """DirectML's build logs in UTF-16 and Python in UTF-8, to the same file."""
    return re.sub(_NOT_TEXT, b"", written).decode("utf-8", "replace")


def tidy_logs(folder: Path) -> None:
    """Drop the empty ones. In the others, providers have quoted a model's names as they are."""
    with suppress(OSError):
        for log in folder.glob("*.log"):
            if text := printable(_log_text(log.read_bytes())):
                log.write_text(text, encoding="utf-8")
            else:
                log.unlink()
        folder.rmdir()
        folder.parent.rmdir()
