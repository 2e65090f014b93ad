import os
from pathlib import Path

import pytest
from hypothesis import settings

from sweep.workspace import Workspace

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_machine_state(tmp_path_factory):
    """Keep the cache, the runtimes and the machine's lock away from the user's own."""
    folder = tmp_path_factory.mktemp("machine")
    os.environ["SWEEP_CACHE_DIR"] = str(folder / "cache")
    os.environ["SWEEP_DATA_DIR"] = str(folder / "data")
    os.environ["LOCALAPPDATA"] = str(folder / "user")  # Champions save their contexts there.
    os.environ["SWEEP_LOCK_FILE"] = str(folder / "timing.lock")


@pytest.fixture(scope="session")
def shared():
    """Test material that lies beside the checkout and is not part of the project."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs the ../shared folder")
    return folder


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Run `sweep` in this process, in an empty folder. Returns (status, stdout, stderr)."""
    from sweep.cli import main

    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return (stop.value.code or 0, *capsys.readouterr())

    return call


@pytest.fixture
def space(tmp_path):
    return Workspace.at(tmp_path)


@pytest.fixture(autouse=True)
def no_outside_load(monkeypatch):
    """Tests run side by side, and each would take the others for a reason to learn nothing."""
    monkeypatch.setattr("sweep.evaluate.timing.caveats.OUTSIDE_LOAD", float("inf"))
