"""Each fault is real, and costs at most the trial or the cell in progress."""

import os
import signal
import time
from contextlib import suppress

import filelock
import onnxruntime
import psutil
import pytest

import sweep
from sweep import cache
from sweep.results.store import read_results
from tests.lab import rig

pytestmark = pytest.mark.usefixtures("in_process")

TWO = '[hypotheses]\nh_bad = ["threads=3"]\nh_fine = ["threads=2"]\n[[models]]\nsource = "m.onnx"\n'


@pytest.fixture
def catalog(tmp_path):
    rig.dense(tmp_path / "m.onnx")
    return rig.catalog(tmp_path, TWO)


@pytest.mark.parametrize(
    ("how", "at", "after", "status"),
    [
        ("abort", "load", 0, "crashed"),
        ("kill", "run", 0, "crashed"),
        ("kill", "run", 8, "crashed"),
        ("memory", "load", 0, "failed"),
        ("hang", "load", 0, "timeout"),
        ("hang", "run", 8, "timeout"),
    ],
)
def test_a_repeated_fault_costs_one_trial(catalog, tmp_path, monkeypatch, how, at, after, status):
    rig.sabotage(monkeypatch, threads=3, how=how, at=at, after=after)
    results = sweep.run(catalog, sessions=1, timeout_s=1, workspace=tmp_path)
    trials = rig.by_name(results)
    assert (trials["h_bad"].status, trials["h_bad"].confirmed) == (status, True)
    assert "last words of the driver" in trials["h_bad"].log_tail
    assert trials["h_fine"].status == "timed"
    assert any(c.status == "confirmed" and "threads=3" in c.summary for c in results.learned)


@pytest.mark.parametrize("after", [0, 8])
def test_a_fault_that_does_not_repeat_costs_nothing(catalog, tmp_path, monkeypatch, after):
    once = tmp_path / "struck"
    rig.sabotage(monkeypatch, threads=3, how="kill", at="run", after=after, once=str(once))
    results = sweep.run(catalog, sessions=1, workspace=tmp_path)
    assert once.exists()
    assert {trial.status for trial in results.trials} == {"timed"}


def test_a_target_that_keeps_failing_is_given_up(cpu, tmp_path):
    models = [rig.dense(tmp_path / f"{name}.onnx") for name in "abc"]
    cpu.harm = lambda job: "crash" if job["threads"] else None
    results = rig.run(tmp_path, models, flags="threads=2")
    baselines = [trial for trial in results.trials if trial.hypothesis == "baseline"]
    assert [trial.status for trial in baselines] == ["crashed", "crashed", "unavailable"]
    assert all(cell.error for cell in results.cells)


def test_a_full_disk_is_no_fault_of_a_flag(catalog, cli, tmp_path, monkeypatch):
    rig.sabotage(monkeypatch, threads=3, how="disk", at="run")
    status, _, err = cli("run", "--catalog", catalog)
    (folder,) = tmp_path.glob("results/*")
    assert status == 1
    assert "Free some disk space" in err
    assert read_results(folder).trials == ()
    assert not list(tmp_path.glob("ep_knowledge/*.json"))


def test_a_workspace_that_takes_no_writes_is_found_first(catalog, cli, tmp_path):
    (tmp_path / "results").write_text("in the way", encoding="utf-8")
    status, _, err = cli("run", "--catalog", catalog)
    assert status == 1
    assert "Cannot write" in err


def test_damaged_knowledge_stops_the_run_and_stays(catalog, cli, tmp_path):
    file = tmp_path / "ep_knowledge" / "cpu.json"
    file.parent.mkdir()
    file.write_text('{"format": 1,\n "findings": [', encoding="utf-8")
    status, _, err = cli("run", "--catalog", catalog)
    assert status == 2
    assert "cpu.json, line 2" in err
    assert file.read_text(encoding="utf-8").endswith("[")


def test_a_damaged_cache_is_built_again(cpu, tmp_path):
    model = rig.foldable(tmp_path / "m.onnx")
    first = rig.run(tmp_path, model, sessions=1, flags="constant_folding")
    for file in cache.root().glob("entries/*/*.*"):
        file.write_bytes(file.read_bytes()[:-7] + b"damaged")
    second = rig.run(tmp_path, model, sessions=1, flags="constant_folding")
    assert [t.status for t in second.trials] == [t.status for t in first.trials]
    assert second.trials[0].status == "timed"


def wait_for(condition, process):
    while not (found := condition()):
        assert process.poll() is None, process.communicate()
        time.sleep(0.02)
    return found


def finished_cells(folder):
    return [
        cell for file in folder.glob("results/*/results.json") for cell in read_results(file).cells
    ]


def family(process, word):
    """The processes with this word in their command. On Windows each has a launcher too."""
    root, found = psutil.Process(process.pid), []
    for member in (root, *root.children(recursive=True)):
        with suppress(psutil.Error):
            found += [member] * any(part.endswith(word) for part in member.cmdline()[1:3])
    return found


def timing_workers(process):
    """The workers, once there are as many as a session has."""
    workers = family(process, "standalone.py")
    return workers if len(workers) >= 3 * len(family(process, "-m")) else None


@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM", "SIGINT"])
def test_resume_repeats_no_finished_cell_and_no_worker_is_left(cli, tmp_path, name):
    if os.name == "nt" and name != "SIGKILL":
        pytest.skip("Windows delivers these through a console alone")
    for model in "ab":
        rig.dense(tmp_path / f"{model}.onnx")
    text = '[hypotheses]\nh = ["threads=2"]\n[[models]]\nsource = "?.onnx"'
    path = rig.catalog(tmp_path, text)
    # A shell's background job would hand on that it ignores SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    process = rig.start(tmp_path, "run", "--catalog", path)
    (done,) = wait_for(lambda: finished_cells(tmp_path), process)
    workers = wait_for(lambda: timing_workers(process), process)
    process.kill() if name == "SIGKILL" else process.send_signal(getattr(signal, name))
    _, err = process.communicate()
    assert name == "SIGKILL" or process.returncode == 130
    assert "Traceback" not in err
    psutil.wait_procs(workers, timeout=5 if any(map(rig.alive, workers)) else 0)
    assert not any(map(rig.alive, workers))

    assert "have changed" in cli("run", "--catalog", path, "--resume", "--iterations", 7)[2]
    original = (tmp_path / "a.onnx").read_bytes()
    rig.dense(tmp_path / "a.onnx", width=8)
    assert "a.onnx has changed" in cli("run", "--catalog", path, "--resume")[2]
    (tmp_path / "a.onnx").write_bytes(original)
    assert cli("run", "--catalog", path, "--resume")[0] == 0
    first, second = finished_cells(tmp_path)
    assert (first, second.model) == (done, "b")


def test_a_second_sweep_waits_for_the_first(catalog, tmp_path):
    from sweep.device.host import exclusive

    with exclusive(print):
        process = rig.start(tmp_path, "run", "--catalog", catalog, "--sessions", 1)
        assert "Waiting" in process.stderr.readline()
        assert not list(tmp_path.glob("results/*"))
    process.communicate()
    assert process.returncode == 0


@pytest.mark.parametrize(
    "command",
    [
        ["run", "--catalog", "mine.toml"],
        ["nightly", "--catalog", "mine.toml"],
        ["compare", "m.onnx", "m.onnx"],
    ],
)
def test_no_worker_starts_before_the_machines_lock_is_held(cpu, catalog, cli, command):
    held = []

    def try_the_lock(_operation, _job):
        with (
            suppress(filelock.Timeout),
            filelock.FileLock(os.environ["SWEEP_LOCK_FILE"], blocking=False),
        ):
            return held.append(False)
        return held.append(True)

    cpu.before = try_the_lock
    assert cli(*command, "--sessions", 1)[0] == 0
    assert set(held) == {True}


def test_a_session_that_slept_is_repeated_and_blames_nobody(catalog, tmp_path, monkeypatch):
    """To sweep, the sleep is a stop of its own that lasts longer than its timeout."""
    nap = {"how": "sleep", "seconds": 2.5, "once": str(tmp_path / "slept")}
    rig.sabotage(monkeypatch, threads=2, at="run", after=8, **nap)
    first = (
        "import os, sweep.device.supervisor as s; s._SLEPT_AFTER_S = 2; "
        "os.environ['SUPERVISOR'] = str(os.getpid())"
    )
    options = "--hypothesis", "h_fine", "--sessions", 1, "--timeout", 2
    process = rig.start(tmp_path, "run", "--catalog", catalog, *options, first=first)
    process.communicate()
    (cell,) = finished_cells(tmp_path)
    assert process.returncode == 0
    assert any("slept" in note for note in cell.notes)
    assert not any("after a fault" in note for note in cell.notes)


def test_the_budget_ends_a_session_that_hangs(catalog, tmp_path, monkeypatch):
    rig.sabotage(monkeypatch, how="hang", at="load")
    results = sweep.run(catalog, budget="2s", timeout_s=20, workspace=tmp_path)
    assert set(results.cells[0].left_by_budget) == {"baseline", "h_bad", "h_fine"}
    assert {(trial.status, trial.origin) for trial in results.trials} == {("skipped", None)}
    assert not any(
        rig.alive(child) and "standalone.py" in str(child.cmdline())
        for child in psutil.Process().children()
    )


def test_the_timeout_binds_the_builder_and_blames_no_flag(tmp_path, monkeypatch):
    monkeypatch.setenv("SWEEP_CACHE_DIR", str(tmp_path / "cache"))
    rig.sabotage(monkeypatch, builder=True, how="hang", at="load")
    model = rig.negated(tmp_path / "m.onnx")
    results = rig.run(tmp_path, model, flags="constant_folding", sessions=1, timeout_s=1)
    trial = rig.by_name(results)["h_flags"]
    assert (trial.status, trial.origin, results.learned) == ("timeout", "sweep", ())
    assert "No answer for 1 s while building" in trial.reason


def test_a_limit_on_file_size_is_no_fault_of_a_flag(tmp_path, monkeypatch):
    pytest.importorskip("resource", reason="needs a limit on file size")
    monkeypatch.setenv("SWEEP_CACHE_DIR", str(tmp_path / "cache"))
    graph = """g (float[1, 500] x) => (float[1, 500] y) {
        w = MatMul(a, b) y = MatMul(x, w)
    }"""
    rig.save(tmp_path / "m.onnx", graph, a=(500, 1), b=(1, 500))  # Folded, it is 1 MB.
    path = rig.catalog(
        tmp_path, '[hypotheses]\nh = ["constant_folding"]\n[[models]]\nsource = "m.onnx"'
    )
    first = "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (500_000, 500_000))"
    process = rig.start(tmp_path, "run", "--catalog", path, first=first)
    _, err = process.communicate()
    assert (process.returncode, finished_cells(tmp_path)) == (1, [])
    assert "Cannot write" in err and "Traceback" not in err
    assert not list(tmp_path.glob("ep_knowledge/*.json"))


@pytest.mark.parametrize("flags", [(), "constant_folding", "precision=w8a8", "precision=fp16"])
def test_operator_libraries_reach_every_session(cpu, tmp_path, monkeypatch, flags):
    (library := tmp_path / "ops.dll").touch()
    lacking = []

    class Options(onnxruntime.SessionOptions):
        def register_custom_ops_library(self, path):
            self.library = path

    class Session(onnxruntime.InferenceSession):
        def __init__(self, model, options, *arguments, **keywords):
            lacking.append(getattr(options, "library", None) != str(library))
            super().__init__(model, options, *arguments, **keywords)

    monkeypatch.setattr(onnxruntime, "SessionOptions", Options)
    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    built = cpu.once(lambda operation, _: operation == "call", lambda: None)
    model = rig.negated(tmp_path / "m.onnx")
    results = cpu.run(tmp_path, model, flags=flags, op_libraries=library, sessions=1)
    assert built and set(lacking) == {False}
    assert {trial.status for trial in results.trials} <= {"timed", "no_op"}
