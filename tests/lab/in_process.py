"""Workers that serve in the test's own process, since starting one is most of what a test costs.

The operations, the clock and ONNX Runtime are the real ones. A plug-in, another runtime, a
function of the user's and a sabotaged worker still get a process.
"""

import gc
import json
import os
import sys

import psutil
import pytest

from sweep.device import calls, deadline, standalone
from sweep.device.runtimes import DEFAULT
from sweep.device.supervisor import FaultKind, Worker, one_line
from sweep.errors import MachineError
from sweep.evaluate import inspector
from sweep.evaluate.timing import session
from sweep.transform import variant


class InProcess(Worker):
    def __init__(self, log, operations):
        self.log, self.slept, self._files, self._operations = log, False, [], operations

    def ready(self):
        return psutil.Process()

    def ask(self, operation, timeout_s, **arguments):
        job = arguments.get("job")
        if job and any(each["plugin"] for each in (job, *job["components"].values())):
            self.__class__ = Worker
            self.__init__(DEFAULT, self.log)
            return self.ask(operation, timeout_s, **arguments)
        if deadline.time_left_s() <= 0:
            raise deadline.OutOfTime
        try:
            return _as_sent(self._operations[operation](**_as_sent(arguments)))
        except MachineError:
            raise
        except Exception as error:  # noqa: BLE001 - a worker replies with whatever is raised.
            raise self._fault(FaultKind.FAILED, one_line(str(error)), operation) from None
        finally:
            gc.enable()  # Timing turns it off.

    def logged(self, most_bytes=0):
        return ""

    def close(self):
        """There is no process to end, or to suspend."""

    suspend = resume = close


def _as_sent(message):
    return json.loads(json.dumps(message))


def _worker(runtime, log, program=()):
    sabotage = json.loads(os.environ.get("SABOTAGE", "{}"))
    if variant.__name__ in program and not sabotage.get("builder"):
        return InProcess(log, {"call": calls._call})
    if program or sabotage or runtime != DEFAULT:
        return Worker(runtime, log, program)
    return InProcess(log, standalone.Operations().operations())


@pytest.fixture
def real_workers():
    """For a test that needs every worker to be a process, in a file that uses `in_process`."""


@pytest.fixture
def in_process(request, monkeypatch):
    if {"real_workers", "chip", "cpu"}.isdisjoint(request.fixturenames):
        for module in (calls, inspector, session):
            monkeypatch.setattr(module, "Worker", _worker)
        for name in ("path", "argv"):  # Loading a pipeline changes both.
            monkeypatch.setattr(sys, name, [*getattr(sys, name)])
