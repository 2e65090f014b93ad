"""What users' programs call. Add to these lists; never take from them."""

import inspect
import subprocess
import sys
from pathlib import Path

import typer

import sweep
from sweep.cli import app
from sweep.targets import TARGETS
from sweep.transform.flags.registry import (
    GRAPH_FLAGS,
    OPTIONS,
    RUN_KEYS,
    SESSION_KEYS,
    session_flag_name,
)

RELEASED = Path(__file__).parent / "formats" / "public-api.txt"
WITHDRAWN = {"sweep explain --workspace"}  # It did nothing. CHANGELOG.md has the upgrade step.


def commands(command, path):
    for parameter in command.params:
        yield from (f"{path} {option}" for option in parameter.opts if option.startswith("-"))
    for name, child in getattr(command, "commands", {}).items():
        yield f"{path} {name}"
        yield from commands(child, f"{path} {name}")


def surface():
    for name in sweep.__all__:
        yield f"sweep.{name}"
        if inspect.isfunction(function := getattr(sweep, name)):
            for index, found in enumerate(inspect.signature(function).parameters.values()):
                place = "" if found.kind is found.KEYWORD_ONLY else f" #{index}"
                yield from [f"sweep.{name}({found.name}{place})"] * (found.name[0] != "_")
    yield from commands(typer.main.get_command(app), "sweep")
    names = (*GRAPH_FLAGS, *OPTIONS, *map(session_flag_name, SESSION_KEYS))
    yield from (f"flag {name}" for name in names)
    yield from (f"flag ep.{key} on {t.name}" for t in TARGETS.values() for key in t.known_options)
    yield from (f"flag run.{key} on {t.name}" for t in TARGETS.values() for key in t.run_options)
    yield from (f"flag run.{key}" for key in RUN_KEYS)


def test_the_public_surface_is_the_listed_one():
    assert set(surface()) == set(RELEASED.read_text(encoding="utf-8").splitlines()) - WITHDRAWN


def test_help_imports_nothing_heavy():
    program = "import sys, sweep.cli; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert not loaded & {"numpy", "onnx", "onnxruntime", "pandas", "pydantic", "scipy", "plotly"}


def test_reading_results_imports_no_model_library():
    program = "import sys, sweep.results.store; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert not loaded & {"numpy", "onnx", "onnxruntime"}
