"""A `model.onnx` goes by its folder's name, and keeps what was stored under the old one."""

import shutil

import pytest

from sweep.results.digest import digest_of
from sweep.results.tables import diff
from sweep.results.trends import trends
from sweep.study.catalog import entries_of
from tests.results import sample


@pytest.mark.parametrize(
    "names",
    [
        {"bert/model.onnx": "bert", "vit/onnx/model.onnx": "vit", "vit/onnx/q.onnx": "q"},
        {"a/fp32/model.onnx": "a/fp32/model", "b/fp32/model.onnx": "b/fp32/model"},
        {"a/model.onnx": "a/model", "a/onnx/model.onnx": "onnx/model"},
        {"a/model.onnx": "model", "a.onnx": "a"},
        {"models--me--bert/snapshots/0f3a/onnx/model.onnx": "bert"},
    ],
)
def test_names(tmp_path, names):
    found = entries_of([tmp_path / file for file in names])
    assert [entry.name for entry in found] == list(names.values())


def as_released(lab, monkeypatch, ms):
    with monkeypatch.context() as old:
        old.setattr("sweep.workload.sources._name_of", lambda file: file.stem, raising=False)
        for name, each in ms.items():
            lab.model(each, name)
        assert lab.night() == 0


@pytest.mark.parametrize("others", [{}, {"vit/model": 30}])
@pytest.mark.parametrize("has_standards", [True, False])
def test_a_night_compares_with_those_of_the_old_name(lab, monkeypatch, others, has_standards):
    as_released(lab, monkeypatch, {"bert/onnx/model": 10, **others})
    if not has_standards:
        shutil.rmtree(lab.folder / "results/standards")
    lab.model(20, "bert/onnx/model")
    assert [lab.night(), lab.night()] == [3, 3]
    assert [alarm["model"] for alarm in lab.alarms] == ["bert"]
    assert lab.cli("accept", "-m", "bert")[0] == 0
    assert lab.night() == 0
    assert len(list(lab.folder.glob("results/standards/*.json"))) == 1 + len(others)


def test_trends_and_differences_span_both_names():
    def run(day, name):
        results = sample.run(day, [name])
        return results.replace(cells=[results.cells[0].replace(source="C:\\bert\\model.onnx")])

    old, new = run(1, "model"), run(2, "bert")
    assert len(trends([digest_of(old)], digest_of(new))["bert", "cpu"]) == 2
    assert not diff(old, new).changed.any()


def test_accept_takes_the_plain_name_of_a_model_with_several_sizes(lab, monkeypatch):
    read = lab._read

    def sized(task):
        cell, plan = read(task)
        return cell.replace(family=cell.model[:3]), plan

    monkeypatch.setattr(lab, "_read", sized)
    for name in ("net[n=1]", "net[n=2]", "other"):
        lab.model(10, name)
    lab.night()
    status, out, err = lab.cli("accept", "-m", "net")
    assert (status, (out + err).count("the standard is now")) == (0, 2)
