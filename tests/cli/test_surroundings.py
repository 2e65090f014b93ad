"""Runs whose streams fail, or whose files have names that are not UTF-8."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from sweep.report.progress import Log
from tests.lab.rig import QUICK_TOML, dense

FULL = Path("/dev/full")
LINUX = sys.platform == "linux"
pytestmark = pytest.mark.skipif(not LINUX, reason="needs Linux's devices and file names")
ODD = os.fsdecode(b"caf\xe9") if LINUX else ""


def catalog(path, source, hypothesis=""):
    hypotheses = f"[hypotheses]\n{hypothesis}\n"
    path.write_text(f'{QUICK_TOML}{hypotheses}[[models]]\nsource = "{source}"', encoding="utf-8")
    return path


def sweep(folder, line, **options):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    command = ["sh", "-c", f'exec "$0" -m sweep {line}', sys.executable]
    return subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE, **options)


@pytest.mark.parametrize(
    "line", ["nightly 2>&- <&-", "run 2>/dev/full", "nightly --log /dev/full", "run"]
)
def test_a_run_outlives_its_stderr_and_its_log(tmp_path, line):
    catalog(tmp_path / "c.toml", dense(tmp_path / "m.onnx").name)
    reader, broken_pipe = os.pipe()
    os.close(reader)
    done = sweep(tmp_path, f"{line} --catalog c.toml --sessions 1 --json", stderr=broken_pipe)
    os.close(broken_pipe)
    results = json.loads(done.stdout)
    assert (done.returncode, results["run"]["complete"]) == (0, True)
    assert results["trials"][0]["status"] == "timed"


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full"])
def test_an_error_keeps_its_status_and_stays_off_stdout(tmp_path, redirection):
    done = sweep(tmp_path, f"results show {redirection}")
    assert (done.returncode, done.stdout) == (2, b"")


def test_a_full_log_still_closes():
    with FULL.open("a", encoding="utf-8") as file:
        Log(file).say("Lost.")
    assert file.closed


def test_names_that_are_not_utf8(cli, tmp_path):
    (folder := tmp_path / ODD).mkdir()
    dense(tmp_path / "m.onnx", 64).rename(folder / f"{ODD}.onnx")
    file, where = catalog(folder / f"{ODD}.toml", ".", 'h = ["opset=21"]'), ("--workspace", folder)
    status, out, _ = cli("run", "--catalog", file, "--sessions", 1, "--json", *where)
    results = json.loads(out)
    assert (status, results["run"]["catalog"]) == (0, r"caf\udce9")
    assert {trial["model"] for trial in results["trials"]} == {r"caf\udce9"}
    assert {trial["status"] for trial in results["trials"]} <= {"timed", "no_op"}
    [report] = folder.glob("results/*/report.html")
    assert r"caf\udce9" in report.read_text(encoding="utf-8")
    assert json.loads(cli("results", "show", "--json", *where)[1]) == results
    assert cli("analyze", folder, "--check-optim", "--json")[0] == 0
