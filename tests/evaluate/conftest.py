import pytest

from tests.lab.snapdragon import Snapdragon


@pytest.fixture
def cpu(monkeypatch, tmp_path):
    """Models are really built and run, but in this process, which spares starting workers."""
    return Snapdragon(monkeypatch, tmp_path, target="cpu")
