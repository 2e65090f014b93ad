import pytest
from markdown_it import MarkdownIt

from sweep.report.markdown import summary
from tests.results.sample import cell, run, trial, troubled


def test_the_title_says_whether_to_read_on():
    assert summary(run()).splitlines()[0].endswith("no alarms")
    text = summary(troubled())
    assert text.splitlines()[0].endswith("needs attention")
    assert text.index("Wrong baseline") < text.index("Alarm") < text.index("threads=2")


def test_a_model_that_the_budget_left_names_the_cause_and_the_fix():
    left = cell(left_by_budget=("baseline",))
    trials = (trial(left, "baseline", status="skipped"),)
    text = summary(run().replace(cells=(left,), trials=trials, champions=()))
    assert "too little of the budget" in text and "iterations auto" in text


def test_it_stays_short():
    assert len(summary(run(models=[f"m{n}" for n in range(100)])).splitlines()) < 50


@pytest.mark.parametrize("name", ["<img src=x>", "[a](b)", "_a_ `b`", "a\n# b", "> a"])
def test_names_stay_text(name):
    page = MarkdownIt().render(summary(troubled(name)))
    assert not any(tag in page for tag in ("<img", "<a ", "<em>", "<code>", "<blockquote>"))
    assert page.count("<h1>") == 1
