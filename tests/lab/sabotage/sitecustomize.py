"""Makes real workers misbehave. Python imports it at start-up when it is on PYTHONPATH.

SABOTAGE is JSON. `threads` picks the sessions to hit by their thread count (all if absent), `at`
is `load` or `run`, `after` the runs to let pass first, and `how` what happens. With `once`, the
path of a file, only the first worker is hit. With `crowd`, a folder and a number, workers
are hit only while more than that many sessions are alive. With `builder`, the builder is hit
instead of the workers.
"""

import json
import os
import sys
import time
from pathlib import Path

PLAN = json.loads(os.environ.get("SABOTAGE", "{}"))


def is_crowded():
    import psutil

    folder, room = PLAN["crowd"]
    Path(folder, f"{os.getpid()}.pid").touch()
    return sum(psutil.pid_exists(int(file.stem)) for file in Path(folder).glob("*.pid")) > room


def strike():
    if "crowd" in PLAN and not is_crowded():
        return
    if PLAN["how"] == "crawl":
        time.sleep(0.02)
        return
    if "once" in PLAN:
        if Path(PLAN["once"]).exists():
            return
        Path(PLAN["once"]).touch()
    print("last words of the driver", flush=True)
    how = PLAN["how"]
    if how == "abort":
        os.abort()
    if how == "kill":
        os.kill(os.getpid(), 9)
    if how == "hang":
        time.sleep(3600)
    if how == "sleep":
        import psutil

        supervisor = psutil.Process(int(os.environ["SUPERVISOR"]))
        supervisor.suspend()
        time.sleep(PLAN["seconds"])
        supervisor.resume()
    if how == "memory":
        bytearray(2**50)
    if how == "disk":
        raise OSError(28, "No space left on device")


def install():
    import onnxruntime

    class Sabotaged(onnxruntime.InferenceSession):
        def __init__(self, model, options, *arguments, **keywords):
            threads = options.intra_op_num_threads
            self.chosen = "how" in PLAN and PLAN.get("threads", threads) == threads and threads > 0
            self.runs = 0
            if self.chosen and PLAN["at"] == "load":
                strike()
            super().__init__(model, options, *arguments, **keywords)

        def run(self, *arguments):
            self.runs += 1
            if self.chosen and PLAN["at"] == "run" and self.runs > PLAN.get("after", 0):
                strike()
            return super().run(*arguments)

    onnxruntime.InferenceSession = Sabotaged


PROGRAM = ".variant" if PLAN.get("builder") else "standalone.py"
if PLAN and any(word.endswith(PROGRAM) for word in sys.orig_argv[1:]):
    install()
