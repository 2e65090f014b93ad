import pytest

from tests.lab.snapdragon import Snapdragon


@pytest.fixture
def chip(monkeypatch, tmp_path):
    """A played NPU, in fair weather until the test says otherwise."""
    return Snapdragon(monkeypatch, tmp_path)


@pytest.fixture
def cpu(monkeypatch, tmp_path):
    """The same machine, with its CPU as the device."""
    return Snapdragon(monkeypatch, tmp_path, target="cpu")
