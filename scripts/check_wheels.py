"""Check that sweep and each of its extras install on Windows ARM64 from wheels alone.

python scripts/check_wheels.py [PYTHON_VERSION...]      by default 3.11, 3.12 and 3.13

pip's --platform chooses wheels, but pip still reads markers such as `sys_platform == "win32"`
as the machine that it runs on. So each wheel is fetched without its dependencies, and these
are followed here, with the markers of Windows ARM64.
"""

import subprocess
import sys
import tempfile
import tomllib
import zipfile
from collections.abc import Iterable, Iterator
from email.parser import BytesHeaderParser
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

PYPROJECT = Path(__file__).resolve().parents[1] / "pyproject.toml"


def needed(texts: Iterable[str], python: str, extras: Iterable[str] = ()) -> Iterator[Requirement]:
    windows = {
        "os_name": "nt",
        "sys_platform": "win32",
        "platform_system": "Windows",
        "platform_machine": "ARM64",
        "python_version": python,
        "python_full_version": f"{python}.9",
    }
    for requirement in map(Requirement, texts):
        marker, requirement.marker = requirement.marker, None
        if not marker or any(marker.evaluate(windows | {"extra": e}) for e in ("", *extras)):
            yield requirement


def download(requirements: list[Requirement], python: str, folder: str) -> bool:
    command = [sys.executable, "-m", "pip", "download", "--no-deps", "--dest", folder]
    command += ["--platform", "win_arm64", "--only-binary", ":all:", "--python-version", python]
    return not subprocess.run([*command, *map(str, requirements)], capture_output=True).returncode


def dependencies(requirement: Requirement, python: str, folder: str) -> Iterator[Requirement]:
    """Those of the newest wheel in the folder that meets the requirement."""
    wheels = {parse_wheel_filename(file.name)[:2]: file for file in Path(folder).glob("*.whl")}
    name = canonicalize_name(requirement.name)
    newest = max(key for key in wheels if key[0] == name and key[1] in requirement.specifier)
    with zipfile.ZipFile(wheels[newest]) as wheel:
        files = (file for file in wheel.namelist() if file.endswith(".dist-info/METADATA"))
        metadata = BytesHeaderParser().parsebytes(wheel.read(min(files, key=len)))
    return needed(metadata.get_all("Requires-Dist", []), python, requirement.extras)


def without_wheel(groups: dict[str, list[str]], python: str, folder: str) -> Iterator[str]:
    """Each requirement that has no wheel, after the chain of those that need it."""
    chains = {each: group for group, texts in groups.items() for each in needed(texts, python)}
    level = list(chains)
    while level:
        all_found, deeper = download(level, python, folder), []
        for requirement in level:
            chain = f"{chains[requirement]} > {requirement}"
            if not all_found and not download([requirement], python, folder):
                yield chain
                continue
            for dependency in dependencies(requirement, python, folder):
                if dependency not in chains:
                    chains[dependency] = chain
                    deeper.append(dependency)
        level = deeper


def main() -> None:
    document = tomllib.loads(PYPROJECT.read_text(encoding="utf-8"))
    groups = {
        **{
            f"[{name}]": each for name, each in document["project"]["optional-dependencies"].items()
        },
        "build": [*document["build-system"]["requires"], "editables"],
        "sweep": document["project"]["dependencies"],
    }
    failed = False
    for python in sys.argv[1:] or ("3.11", "3.12", "3.13"):
        with tempfile.TemporaryDirectory() as folder:
            missing = list(without_wheel(groups, python, folder))
            found = len(list(Path(folder).iterdir()))
        print(f"Python {python}: {found} wheels found, {len(missing)} missing", flush=True)
        for chain in missing:
            print(f"  {chain}", flush=True)
        failed |= bool(missing)
    sys.exit(failed)


if __name__ == "__main__":
    main()
