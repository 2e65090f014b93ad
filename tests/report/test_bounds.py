import pytest

from sweep.report.answer import bound
from sweep.report.html import write_report
from sweep.report.markdown import trial_rows
from sweep.report.terminal import print_results
from sweep.results.records import VOID
from sweep.results.upgrade import upgraded
from tests.results.sample import run, store, timed


@pytest.mark.parametrize(
    ("verdict", "interval", "voided", "said"),
    [
        ("inconclusive", (0.98, 1.031), False, "within ±4%"),
        ("inconclusive", (0.96, 1.01), False, "within ±4%"),
        ("inconclusive", (0.9, 1.25), False, "within ±25%"),
        ("inconclusive", (0.45, 0.55), False, None),
        ("inconclusive", (0.1, 10), False, None),
        ("inconclusive", (0.98, 1.031), True, None),
        ("inconclusive", None, False, None),
        ("same", (0.99, 1.01), False, None),
    ],
)
def test_a_bound_covers_the_interval_and_is_given_only_where_it_tells(
    verdict, interval, voided, said
):
    assert bound(verdict, interval, voided) == said


def test_every_report_states_the_bound(tmp_path, capsys):
    results = run()
    unsure = {"verdict": "inconclusive", "ratio_ci": (0.98, 1.035)}
    close = timed(results.cells[0], "h_close", ratio=1.01, **unsure)
    results = results.replace(trials=(*results.trials, close))
    print_results(results)
    page = write_report(store(tmp_path, results)).read_text("utf-8")
    table = trial_rows([close.model_dump(mode="json") | {"run": "r"}])
    assert all("within ±4%" in text for text in (capsys.readouterr().out, page, table))


def test_a_void_trial_of_an_earlier_release_is_read_as_that():
    results = run()
    old = timed(results.cells[0], reason=f"New fallback. {VOID}")
    read = upgraded(results.replace(trials=(results.trials[0], old)))
    assert [trial.voided for trial in read.trials] == [False, True]
