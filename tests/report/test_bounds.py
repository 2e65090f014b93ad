import pytest

from sweep.report.answer import bound
from sweep.report.html import write_report
from sweep.report.markdown import trial_rows
from sweep.report.terminal import print_results
from sweep.results.records import VOID
from tests.results.sample import run, store, timed


@pytest.mark.parametrize(
    ("verdict", "interval", "reason", "said"),
    [
        ("inconclusive", (0.98, 1.031), None, "within ±4%"),
        ("inconclusive", (0.96, 1.01), None, "within ±4%"),
        ("inconclusive", (0.9, 1.25), None, "within ±25%"),
        ("inconclusive", (0.45, 0.55), None, None),
        ("inconclusive", (0.1, 10), None, None),
        ("inconclusive", (0.98, 1.031), VOID, None),
        ("inconclusive", None, None, None),
        ("same", (0.99, 1.01), None, None),
    ],
)
def test_a_bound_covers_the_interval_and_is_given_only_where_it_tells(
    verdict, interval, reason, said
):
    assert bound(verdict, interval, reason) == said


def test_every_report_states_the_bound(tmp_path, capsys):
    results = run()
    unsure = {"verdict": "inconclusive", "ratio_ci": (0.98, 1.035)}
    close = timed(results.cells[0], "h_close", ratio=1.01, **unsure)
    results = results.replace(trials=(*results.trials, close))
    print_results(results)
    page = write_report(store(tmp_path, results)).read_text("utf-8")
    table = trial_rows([close.model_dump(mode="json") | {"run": "r"}])
    assert all("within ±4%" in text for text in (capsys.readouterr().out, page, table))
