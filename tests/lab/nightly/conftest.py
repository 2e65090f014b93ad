import pytest

from tests.lab.nightly.lab import Lab


@pytest.fixture
def lab(cli, tmp_path, monkeypatch):
    # The HTML report is most of what such a night would cost.
    monkeypatch.setattr("sweep.report.html.write_report", lambda *_: None)
    return Lab(cli, tmp_path, monkeypatch)
