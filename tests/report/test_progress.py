from sweep.report.progress import Bar
from sweep.results.records import Cell


def test_the_bar_is_not_full_while_sessions_can_follow(capsys, monkeypatch):
    monkeypatch.setattr("sweep.report.progress._LOG_INTERVAL_S", 0)
    bar = Bar()
    bar.start(1)
    bar.advance(1.0)
    bar.finish(Cell(model="m", target="cpu"))
    bar.close()
    drawn = capsys.readouterr().err
    assert "99%" in drawn
    assert "100%" not in drawn
