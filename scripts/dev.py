"""Set up .venv, then run sweep or its checks. Needs only Python 3.11 or newer.

python scripts/dev.py run [ARGUMENT...]     `sweep run`; alone, a demo of `sweep tune`
python scripts/dev.py test [ARGUMENT...]    ruff, mypy, the import rules and pytest
python scripts/dev.py bench [NAME ...]      a benchmark; alone, their list
"""

import ast
import hashlib
import os
import platform
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PROGRAMS = VENV / ("Scripts" if os.name == "nt" else "bin")
PYTHON = PROGRAMS / ("python.exe" if os.name == "nt" else "python")

# A hybrid, whose risky flag is skipped, and which has gained from exact changes. In a
# workspace of its own, so that what it learns stays out of the checkout's knowledge.
DEMO = (
    "tune zoo:mobilevit-demo "
    "--hypothesis h_highdimRTR --hypothesis h_self_attention_fusion --hypothesis h_one_thread"
)


def call(*command: object, cwd: Path | None = ROOT) -> None:
    if status := subprocess.call([str(word) for word in command], cwd=cwd):
        sys.exit(status)


def has_qnn_wheel() -> bool:
    if sys.platform == "win32":
        return True
    library, version = platform.libc_ver()
    new_enough = library == "glibc" and tuple(map(int, version.split(".")[:2])) >= (2, 35)
    return new_enough and platform.machine() in ("x86_64", "aarch64")


def set_up() -> None:
    """Install once, and again when pyproject.toml changes."""
    stamp = VENV / "installed.txt"
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if stamp.is_file() and stamp.read_text(encoding="utf-8") == wanted:
        return
    print(f"Installing into {VENV}. This takes a minute or two, once.", file=sys.stderr)
    if not PYTHON.exists():
        call(sys.executable, "-m", "venv", VENV)
    extras = "dev,dask,qnn" if has_qnn_wheel() else "dev,dask"
    call(PYTHON, "-m", "pip", "install", "--quiet", "--editable", f".[{extras}]")
    stamp.write_text(wanted, encoding="utf-8")


def test(arguments: list[str]) -> None:
    call(PYTHON, "-m", "ruff", "check")
    call(PYTHON, "-m", "ruff", "format", "--check")
    call(PYTHON, "-m", "mypy")
    call(PROGRAMS / "lint-imports")
    # Where Python may not keep bytecode, each of the tests' workers would compile sweep anew.
    call(PYTHON, "-m", "compileall", "-q", "sweep")
    call(PYTHON, "-m", "pytest", "--quiet", "--numprocesses=2", "--dist=worksteal", *arguments)


def benchmarks() -> dict[str, Path]:
    return {file.stem: file for file in sorted((ROOT / "scripts" / "bench").glob("[a-z]*.py"))}


def list_of_benchmarks() -> str:
    sources = {name: file.read_text(encoding="utf-8") for name, file in benchmarks().items()}
    abouts = {name: ast.get_docstring(ast.parse(text)) for name, text in sources.items()}
    return "\n".join(f"{name:13}{about.splitlines()[0]}" for name, about in abouts.items())


def main() -> None:
    task, *arguments = sys.argv[1:] or [""]
    if task not in ("run", "test", "bench"):
        sys.exit(__doc__)
    if sys.version_info < (3, 11):  # noqa: UP036 - this script is what an older Python meets.
        sys.exit(f"sweep needs Python 3.11 or newer, and this is {platform.python_version()}.")
    if task == "bench" and not arguments:
        print(list_of_benchmarks())
        return
    if task == "bench" and arguments[0] not in benchmarks():
        sys.exit(f"There is no benchmark '{arguments[0]}'. Choose from:\n{list_of_benchmarks()}")
    set_up()
    if task == "bench":
        call(PYTHON, benchmarks()[arguments[0]], *arguments[1:], cwd=None)
    elif task == "run" and not arguments:
        call(PYTHON, "-m", "sweep", *DEMO.split(), "--workspace", ROOT / "results" / "demo")
    elif task == "run":
        call(PYTHON, "-m", "sweep", "run", *arguments, cwd=None)
    else:
        test(arguments)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
