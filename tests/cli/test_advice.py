"""Every command and option that a message names exists, for each command that can print it."""

import ast
import re
from pathlib import Path

import pytest
import typer

import sweep
from sweep.cli import app

PACKAGE = Path(sweep.__file__).parent
OPTION = re.compile(r"(?<![\w(-])--[a-z][a-z-]*[a-z](?![\w-])")
COMMAND = re.compile(r"`(sweep [^`]*)`|^[# ]*(sweep [a-z]+ -.*)", re.MULTILINE)
FOREIGN = re.compile(r"`(?!sweep |-)[^`]*`")
"""Another program's command."""

BUDGETED = ("tune", "run", "nightly")
SWEEPS = (*BUDGETED, "compare")
PRINTED_BY = {
    "": (*SWEEPS, "optimize", "explain", "bisect"),
    # Where options are declared, and the commands of other programs.
    **dict.fromkeys(("cli/", "device/runtimes.py", "lab/nightly/schedule/systemd.py"), ()),
    **dict.fromkeys(("cli/commands.py --dim", "cli/sweeps.py", "lab/cluster.py"), ("run",)),
    **dict.fromkeys(("lab/local.py", "lab/resume.py", "report/answer.py"), BUDGETED),
    **dict.fromkeys(("report/conclusion.py", "report/shipping.py"), BUDGETED),
    **dict.fromkeys(("device/energy.py", "evaluate/timing/energy.py"), ("tune", "run")),
    **dict.fromkeys(("lab/explain.py", "report/explanation.py", "study/causes.py"), ("explain",)),
    **dict.fromkeys(("lab/bisect/", "lab/nightly/inquiry.py"), ("bisect",)),
    **dict.fromkeys(("lab/optimize.py", "lab/apply.py", "study/readme.py"), ("optimize",)),
    **dict.fromkeys(("cli/sweeps.py --keep-days", "cli/sweeps.py --log"), ("nightly",)),
    "cli/schedule.py": ("schedule install",),
    "evaluate/accuracy/limits.py": (*SWEEPS, "optimize"),
    "evaluate/whole/original.py --resume": BUDGETED,
    "knowledge/curate.py --reason": ("knowledge retract",),
    "knowledge/text.py": ("knowledge list",),
    "lab/nightly/accept.py": ("accept",),
    "lab/nightly/night.py": ("nightly",),
    "lab/nightly/standards.py": ("accept",),
    "lab/nightly/schedule/": ("schedule install",),
    "lab/nightly/schedule/__init__.py --json": ("doctor",),
    "lab/nightly/schedule/__init__.py --log": ("nightly",),
    "lab/nightly/schedule/__init__.py --output": ("doctor",),
    **dict.fromkeys(("lab/order.py", "lab/remote.py"), ("run",)),
    "lab/request.py": ("tune", "run"),
    "lab/selftest/": ("run",),
    "study/result.py": SWEEPS,
    "targets/setup.py": ("runtime add",),
    "workload/usercode.py --budget": BUDGETED,
    "workload/pipelines/": (*SWEEPS, "optimize", "explain"),
}
"""The commands that a module's advice is for, by the longest start of `FILE OPTION`."""


def commands(command=None, path=()):
    command = command or typer.main.get_command(app)
    yield " ".join(path), {"--help", *(name for each in command.params for name in each.opts)}
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, (*path, name))


OPTIONS = dict(commands())


def texts(node):
    """Those of a syntax tree, without its docstrings. `X` stands for what is filled in."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif isinstance(node, ast.JoinedStr):
        yield "".join(p.value if isinstance(p, ast.Constant) else "X" for p in node.values)
        yield from (t for p in node.values if not isinstance(p, ast.Constant) for t in texts(p))
    elif isinstance(node, ast.List) and node.elts and [*texts(node.elts[0])] == ["sweep"]:
        words = (each.value if isinstance(each, ast.Constant) else "X" for each in node.elts)
        yield f"`{' '.join(words)}`"
    else:
        yield from (text for child in ast.iter_child_nodes(node) for text in texts(child))


def problems(file, text):
    for found in COMMAND.finditer(text):
        line = found[1] or found[2]
        words = re.match(r"sweep((?: [a-z]+\b){0,2})", line)[1].split()
        is_group = any(name.startswith(f"{''.join(words[:1])} ") for name in OPTIONS)
        name = " ".join(words[: 1 + is_group])
        if name not in OPTIONS or not OPTIONS[name] >= set(OPTION.findall(line)):
            yield f"{file}: `{line}` does not parse"
    for option in OPTION.findall(FOREIGN.sub("", COMMAND.sub("", text))):
        row = max((start for start in PRINTED_BY if f"{file} {option}".startswith(start)), key=len)
        if lacking := [name for name in PRINTED_BY[row] if option not in OPTIONS[name]]:
            yield f"{file} {option}: not in {', '.join(lacking)}"


def test_advice_can_be_followed():
    found = set()
    for file in PACKAGE.rglob("*.py"):
        for text in texts(ast.parse(file.read_text(encoding="utf-8"))):
            found.update(problems(file.relative_to(PACKAGE).as_posix(), text))
    for file in (*PACKAGE.rglob("*.j2"), *PACKAGE.rglob("*.md.jinja")):
        text = re.sub("</?code>", "`", file.read_text(encoding="utf-8"))
        found.update(p for each in COMMAND.finditer(text) for p in problems(file.name, each[0]))
    assert not found, "\n".join(sorted(found))


@pytest.mark.parametrize(
    "text",
    ["Raise --sessions.", "Run `sweep tune --warmup 9`.", "See `sweep results lst`.", "`sweep go`"],
)
def test_impossible_advice_is_noticed(text):
    assert list(problems("report/shipping.py", text))
