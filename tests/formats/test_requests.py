"""What could be asked of the first release means the same today."""

import json
from pathlib import Path

import pytest

from sweep.lab.order import make_order
from sweep.lab.request import Request
from sweep.lab.resume import fingerprint
from sweep.transform.flags.parse import parse_flags
from sweep.workspace import Workspace

RELEASED = json.loads((Path(__file__).parent / "hypotheses-1.json").read_text("utf-8"))
MODELS = ["zoo:resnet-demo"]


def tasks(folder, **request):
    return make_order(Request(models=MODELS, workspace=Workspace(folder), **request)).tasks


@pytest.mark.parametrize("catalog", RELEASED)
def test_a_released_hypothesis_keeps_its_name_with_its_catalog_and_without(catalog, tmp_path):
    tables = RELEASED[catalog]
    for name in {name for table in tables.values() for name in table}:
        meant = {
            t: {name: parse_flags(table[name])} for t, table in tables.items() if name in table
        }
        found = tasks(tmp_path, catalog=catalog, hypotheses=[name])
        assert {task.target: task.hypotheses for task in found if task.target in meant} == meant
        for task in tasks(tmp_path, targets=list(meant), hypotheses=[name]):
            assert list(task.hypotheses.values()) == [meant[task.target][name]]


def test_a_run_can_be_resumed_but_not_with_auto(tmp_path):
    first, again = (fingerprint(tasks(tmp_path, targets=["cpu"])) for _ in range(2))
    assert first == again
    assert fingerprint(tasks(tmp_path, targets=["cpu"], iterations="auto")) != first


@pytest.mark.parametrize("changed", [{"objective": "memory"}, {"pace": "33ms"}])
def test_a_run_is_not_resumed_with_another_objective_or_pace(tmp_path, changed):
    first = fingerprint(tasks(tmp_path, targets=["cpu"]))
    assert fingerprint(tasks(tmp_path, targets=["cpu"], **changed)) != first
