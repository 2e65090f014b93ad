"""Files of format 1 with the fields that came with `tune`. Never regenerate them.

Their times are made up: the tests' simulated machine wrote them.
"""

import json
import shutil
from pathlib import Path

import pytest

from sweep.knowledge.store import read_file
from sweep.lab.nightly.standards import read_standards
from sweep.report.html import write_report
from sweep.results.history import load_results
from sweep.results.store import read_results
from sweep.study.catalog import read_catalog

HERE = Path(__file__).parent
RESULTS, KNOWLEDGE = HERE / "results-1-tune.json", HERE / "knowledge-1-tune.json"
STANDARD = HERE / "standard-1.json"


def assert_holds(read, stored):
    """Every stored value, in its place. A later release may have more fields."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_holds(read[key], value)
    elif isinstance(stored, list):
        for pair in zip(read, stored, strict=True):
            assert_holds(*pair)
    else:
        assert read == stored


@pytest.fixture
def standard(space):
    space.standards.mkdir(parents=True)
    shutil.copy(STANDARD, space.standards)
    (found,) = read_standards(space)
    return found


def test_they_open_whole(standard):
    records = {RESULTS: read_results(RESULTS), KNOWLEDGE: read_file(KNOWLEDGE), STANDARD: standard}
    for file, record in records.items():
        assert_holds(record.model_dump(mode="json"), json.loads(file.read_bytes()))


def test_a_search_keeps_its_meaning(tmp_path):
    results = read_results(RESULTS)
    (best,) = (champion for champion in results.champions if champion.recommended)
    assert (best.exact, best.accuracy.meets, best.accuracy.held_out) == (False, True, True)
    assert (results.cells[0].search, results.cells[0].limits) == ("finished", ("cosine=0.99",))
    assert best.hypothesis in results.cells[0].frontier
    assert [t.hypothesis for t in results.trials if t.search and t.search.upheld] == [
        best.hypothesis
    ]
    assert best.hypothesis in load_results(RESULTS).hypothesis.tolist()
    assert "ship this folder" in write_report(RESULTS, out=tmp_path / "r.html").read_text("utf-8")


def test_findings_keep_their_conditions():
    findings = read_file(KNOWLEDGE).findings
    assert not any(finding.unknown_conditions for finding in findings)
    assert ("cpu", 33) in {(f.bound_to.objective, f.bound_to.pace_ms) for f in findings}
    assert ("cosine=0.99",) in {event.best_within for f in findings for event in f.evidence}


def test_a_standard_keeps_its_baseline_and_champion(standard):
    assert standard.night.baseline.median_ms == pytest.approx(10, rel=0.1)
    assert "precision=w8a8" in standard.night.champion_flags


def test_a_catalog_keeps_its_keys():
    catalog = read_catalog(HERE / "catalog-1-tune.toml")
    protocol, (model,) = catalog.protocol, catalog.models
    assert catalog.tune
    assert (protocol.iterations, protocol.objective, protocol.pace_ms) == ("auto", "cpu", 33)
    assert (model.dims, model.size_lists) == ({"batch": 1}, {"sequence": (16, 64)})
    assert (model.samples, model.preprocessor) == (HERE / "sentences.txt", HERE / "tokenizer.json")
    assert sorted(map(str, model.limits)) == ["cosine=0.99", "error=0.2", "top1=0.95"]
