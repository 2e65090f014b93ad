"""The manual's `sh`, `python` and `toml` blocks work, and its links lead somewhere."""

import re
import runpy
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import typer

from sweep.cli import app
from sweep.study.catalog import read_catalog
from tests.lab import rig
from tests.lab.snapdragon import Snapdragon, is_quantized
from tests.workload.samples.reading import WORDS, write_tokenizer

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
WALKTHROUGH = ROOT / "docs" / "walkthrough.md"
ENCODER = """g (int64[batch, sequence] input_ids) => (float[batch, sequence, 64] y) {
    e = Gather(words, input_ids) q = MatMul(e, wq) k = MatMul(e, wk) v = MatMul(e, wv)
    t = Transpose<perm = [0, 2, 1]>(k) s = MatMul(q, t) p = Softmax(s) a = MatMul(p, v)
    y = Add(a, e)
}"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in block.splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("sweep ")]


@pytest.mark.parametrize(
    "page", [p for p in PAGES if commands(p) and p != WALKTHROUGH], ids=lambda page: page.name
)
def test_commands_run(cli, tmp_path, page):
    rig.convolutions(tmp_path / "model.onnx")
    np.savez(tmp_path / "real.npz", x=np.linspace(-1, 1, 256, dtype="f").reshape(1, 4, 8, 8))
    for arguments in commands(page):
        status, _, err = cli(*arguments)
        assert status == 0, (arguments, err)


@pytest.fixture
def tiny_hub_model(monkeypatch, tmp_path):
    """A stand-in for the walk-through's model, in the cache of a hub client that is offline."""
    constants = pytest.importorskip("huggingface_hub.constants", reason="needs huggingface_hub")
    repo, commit = tmp_path / "hub" / "models--Xenova--all-MiniLM-L6-v2", "c0ffee00" * 5
    weights = dict.fromkeys(("wq", "wk", "wv"), (64, 64)) | {"words": (len(WORDS), 64)}
    rig.save(repo / "snapshots" / commit / "onnx" / "model.onnx", ENCODER, **weights)
    write_tokenizer(repo / "snapshots" / commit / "tokenizer.json")
    (repo / "refs").mkdir()
    (repo / "refs" / "main").write_text(commit, encoding="utf-8")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(repo.parent))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


def test_the_walkthrough_works_as_written(tiny_hub_model, cli, monkeypatch, tmp_path):
    machine = Snapdragon(monkeypatch, tmp_path, target="cpu")
    machine.adapters = []
    machine.latency_ms = lambda job: (
        10.0 * (0.5 if is_quantized(job) else 1) * (2 if job["opt_level"] == "disable" else 1)
    )
    words = np.random.default_rng(0).choice(WORDS[3:], (200, 7))
    (tmp_path / "sentences.txt").write_text("\n".join(map(" ".join, words)), encoding="utf-8")
    (tmp_path / "catalog").mkdir()
    (tmp_path / "catalog" / "mine.toml").write_text(*blocks(WALKTHROUGH, "toml"), encoding="utf-8")

    said = ""
    for line in "".join(blocks(WALKTHROUGH, "sh")).splitlines():
        program, *arguments = shlex.split(line)
        if program == "python":
            folder = re.search(r"ship this folder\n (.+)", said)[1]
            command = [sys.executable, *(word.replace("FOLDER", folder) for word in arguments)]
            out = subprocess.check_output(command, text=True)
            assert out.startswith("median ")
        else:
            status, out, err = cli(*arguments)
            assert status == 0, (line, err)
        said += out
    assert "The limit is cosine=0.99" in " ".join(said.split())
    assert "h_no_opt is skipped" in said
    assert "h_one_thread is skipped" in said


def test_the_demo_shows_a_confirmed_win_and_the_pruned_flag(cli, monkeypatch, tmp_path):
    machine = Snapdragon(monkeypatch, tmp_path, target="cpu")
    machine.adapters, machine.latency_ms = [], lambda job: 1.0 if job["threads"] == 1 else 2.0
    status, out, _ = cli(*runpy.run_path(ROOT / "scripts" / "dev.py")["DEMO"].split())
    said = " ".join(out.split())
    assert (status, "budget" in said) == (0, False)
    assert "Skipped h_highdimRTR" in said
    assert re.search(r"use the flags of this folder .* as fast as the original \(95%", said)


def test_the_python_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (example,) = blocks(ROOT / "docs" / "commands.md", "python")
    exec(example)
    assert "baseline planned" in capsys.readouterr().out


def test_the_example_catalog_reads(tmp_path):
    (tmp_path / "app.py").touch()
    (example,) = blocks(ROOT / "docs" / "catalogs.md", "toml")
    (tmp_path / "c.toml").write_text(example, encoding="utf-8")
    catalog = read_catalog(tmp_path / "c.toml")
    assert [model.name for model in catalog.models] == ["mobilevit-small", "encoder", "read_page"]


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), (file, anchor)


def test_every_command_is_listed():
    text = (ROOT / "docs" / "commands.md").read_text(encoding="utf-8")
    listed = set(re.findall(r"`sweep ([a-z]+)", text.partition("\n## ")[0]))
    assert listed == set(typer.main.get_command(app).commands)


def test_the_benchmarks_are_those_that_the_manual_names():
    command = [sys.executable, ROOT / "scripts" / "dev.py", "bench"]
    listed = re.findall(r"^\w+", subprocess.check_output(command, text=True), re.M)
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    assert set(listed) == set(re.findall(r"dev\.py bench ([a-z_]+)", text))


def test_every_layer_is_in_the_architecture():
    text = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    packages = text.partition("## Packages")[2].partition("\n## ")[0]
    table = "".join(re.findall(r"^\| (`.*?) \|", packages, re.M))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    layers = project["tool"]["importlinter"]["contracts"][0]["layers"]
    assert re.findall(r"`(\w+)", table) == re.findall(r"\w+", " ".join(layers))
