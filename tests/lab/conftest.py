import pytest

from tests.lab.in_process import in_process, real_workers  # noqa: F401
from tests.lab.snapdragon import Snapdragon


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    """Only a power cut would tell."""
    monkeypatch.setattr("os.fsync", lambda _descriptor: None)


@pytest.fixture
def chip(monkeypatch, tmp_path):
    """A played NPU, in fair weather until the test says otherwise."""
    return Snapdragon(monkeypatch, tmp_path)


@pytest.fixture
def cpu(monkeypatch, tmp_path):
    """The same machine, with its CPU as the device."""
    return Snapdragon(monkeypatch, tmp_path, target="cpu")
