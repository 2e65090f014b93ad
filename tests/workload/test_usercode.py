import json
import textwrap
import time
from itertools import islice

import numpy as np
import psutil
import pytest

from sweep.device.deadline import OutOfTime, time_limit
from sweep.errors import UserCodeError
from sweep.workload.usercode import UserFunction, user_workers
from tests.lab import rig


def function(folder, text):
    (folder / "mine.py").write_text(textwrap.dedent(text), encoding="utf-8")
    return UserFunction.read("mine.py:f", folder)


def has_ended(pid):
    try:
        process = psutil.Process(pid)
        return not rig.alive(process) or not psutil.wait_procs([process], 1)[1]
    except psutil.NoSuchProcess:
        return True


def test_a_rude_function_moves_nothing_and_spoils_nothing(tmp_path):
    rig.negated(tmp_path / "m.onnx")
    (tmp_path / "elsewhere").mkdir()
    code = """
        import os, subprocess, sys
        import numpy as np

        with open("loads", "a") as loads:
            loads.write("x")
        os.chdir("elsewhere")
        os.write(1, b"from C")
        subprocess.run([sys.executable, "-c", "print('from a child', open(0).read())"])

        def feeds():
            for n in range(20):
                yield {"x": np.full((4, 8), n + 1, np.float32)}

        def f(sample, original, changed):
            print("from Python")
            return 1.0
    """
    function(tmp_path, code)
    given = ["--samples", "mine.py:feeds", "--accuracy", "mine.py:f=0.5", "-o", "out.onnx"]
    process = rig.start(tmp_path, "optimize", "m.onnx", *given, "--json")
    out, err = process.communicate(timeout=120)
    assert json.loads(out)["accuracy"]["meets"] is True
    assert all(f"from {who}" in str(err) for who in ("C", "a child", "Python"))
    assert (tmp_path / "out.onnx").is_file()
    assert (tmp_path / "loads").read_text() == "xx"  # Once for each function, not for each sample.


def test_the_function_is_blamed(tmp_path):
    mine = function(tmp_path, "import os, sys, time\ndef f(code):\n    exec(code)")
    with user_workers(timeout_s=1):
        for code, message in [
            ("sys.exit(0)", "failed, line 3: SystemExit"),
            ("input()", "EOFError"),
            ("os._exit(3)", "crashed: its process ended with status 3"),
            ("os.abort()", "crashed"),
            ("time.sleep(600)", "did not return within 1 s"),
        ]:
            with pytest.raises(UserCodeError, match=f"mine.py:f.*{message}"):
                mine(code)


def test_the_budget_blames_only_a_function_that_is_stuck(tmp_path, monkeypatch):
    monkeypatch.setattr("sweep.workload.usercode._STUCK_AFTER_S", 0.4)
    mine = function(tmp_path, "from time import sleep as f")
    with user_workers():
        mine(0)
        with time_limit(0), pytest.raises(OutOfTime):
            mine(0)
        mine(0)
        monkeypatch.setattr("sweep.workload.usercode._STUCK_FACTOR", 0)
        with time_limit(0.5), pytest.raises(UserCodeError, match=r"mine\.py:f had not returned"):
            mine(600)


def test_its_processes_rest_between_calls_and_end_with_their_use(tmp_path):
    code = """
        import os, subprocess, sys, threading, time
        ticks = [__file__ + ".1", __file__ + ".2"]
        TICK = "import time\\nwhile open({!r}, 'ab', 0).write(b'.'): time.sleep(0.02)"
        threading.Thread(target=exec, args=[TICK.format(ticks[0]), {}], daemon=True).start()
        child = subprocess.Popen([sys.executable, "-c", TICK.format(ticks[1])])
        log = open(__file__ + ".log", "w")
        def f():
            log.write("unflushed")
            while not all(map(os.path.exists, ticks)):
                time.sleep(0.02)
            return os.getpid(), child.pid
    """

    def ticks_after_a_while():
        time.sleep(0.3)
        return [(tmp_path / f"mine.py.{number}").stat().st_size for number in (1, 2)]

    with user_workers():
        pids = function(tmp_path, code)()
        assert ticks_after_a_while() == ticks_after_a_while()
    assert all(map(has_ended, pids))
    assert (tmp_path / "mine.py.log").read_text() == "unflushed"


def test_an_endless_generator_is_streamed_as_plain_arrays(tmp_path):
    code = """
        import itertools, os
        import numpy as np

        class Tensor:
            def __init__(self, n): self.n = n
            def __array__(self, dtype=None, copy=None): return np.array([self.n])

        def f():
            for n in itertools.count():
                yield {"x": Tensor(n), "pid": os.getpid()}
    """
    items = function(tmp_path, code).items()
    first = list(islice(items, 3))
    items.close()
    assert np.array_equal([item["x"] for item in first], [[0], [1], [2]])
    assert has_ended(first[0]["pid"])


def test_a_cell_blames_its_metric_and_learns_nothing(tmp_path):
    function(tmp_path, "import os\ndef f(*arrays):\n    os._exit(7)")
    feeds = [{"x": np.full((4, 8), n + 1, np.float32)} for n in range(20)]
    limit = f"{tmp_path / 'mine.py'}:f=0.5"
    results = rig.run(tmp_path, rig.negated(tmp_path / "m.onnx"), samples=feeds, accuracy=limit)
    assert "mine.py:f crashed" in results.cells[0].error
    assert not any(trial.origin in ("model", "flag") for trial in results.trials)


def test_the_timeout_of_a_run_binds_the_function(tmp_path):
    function(tmp_path, "import time\ndef f():\n    time.sleep(4)\n    return []")
    model, samples = rig.negated(tmp_path / "m.onnx"), f"{tmp_path / 'mine.py'}:f"
    results = rig.run(tmp_path, model, samples=samples, timeout_s=1)
    assert "mine.py:f did not return within 1 s" in results.cells[0].error
