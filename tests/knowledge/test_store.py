import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sweep.documents import parse
from sweep.errors import SweepError
from sweep.knowledge.curate import check
from sweep.knowledge.records import Finding
from sweep.knowledge.store import read_file, read_findings
from sweep.knowledge.text import to_text
from sweep.targets import TARGETS
from sweep.workspace import PACKAGED
from tests.knowledge.made import CLAIM, own, teach, write

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=8), inner),
    max_leaves=6,
)


@pytest.mark.parametrize("target", [name for name in TARGETS if not TARGETS[name].extra])
def test_packaged_files_are_sound_and_survive_a_rewrite(target):
    file = PACKAGED / "ep_knowledge" / f"{target}.json"
    assert check(file) == []
    assert to_text(read_file(file)) == file.read_text(encoding="utf-8")


def test_the_workspace_lies_over_the_package(space):
    write(space, {"id": "npu-010", "status": "refuted"}, target="qnn_npu")
    findings = {finding.id: finding.status for finding in read_findings(space, "qnn_npu")}
    assert (findings["npu-010"], findings["npu-006"]) == ("refuted", "reported")


def test_loose_spellings_read_the_same(space):
    write(space, {"flags": ["opset=21", "highdimRTR_lowdimRTR"], "scope": {"architecture": "cnn"}})
    clean = own(space)
    flags = [" HIGHDIMRTR-lowdimrtr", "Opset = 21"]
    file = write(space, {"flags": flags, "status": "Reported ", "scope": {"Architecture": "CNN"}})
    file.write_bytes(file.read_text(encoding="utf-8").encode("utf-16"))
    assert own(space) == clean


def test_dates_are_kept_in_utc(space):
    write(space, {"evidence": [{"date": "2026-01-02 05:30+05:30"}, {"date": "2026-01-02"}]})
    assert {event.date for event in own(space)[0].evidence} == {"2026-01-02T00:00:00Z"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 1, "target": "cpu", "findings": [', "line 1, column 45"),
        ("", "is empty"),
        ('// Mine\n{"format": 1}', "no comments"),
        ('{"format": 1,\n}', "Remove the comma"),
        ([CLAIM | {"evidence": [{"date": "01/02/2026"}]}], "is no date"),
        ('{"format": 2, "target": "cpu"}', "newer"),
        ('{"format": 1, "target": "qnn_npu"}', "another file"),
        ([CLAIM, CLAIM], "given to 2 findings"),
        ([CLAIM | {"flags": ["gelu_fusoin"]}], r"findings\[0\].flags.*gelu_fusion"),
        ([CLAIM | {"scope": {"tags": "t"}}], "Did you mean 'tag'"),
        ([CLAIM | {"scope": {"tag": ""}}], r"scope.tag"),
        ([CLAIM | {"scope": {"tag": "t", "architecture": "cnn"}}], "Keep one"),
    ],
)
def test_a_damaged_or_newer_file_is_never_overwritten(space, text, message):
    if isinstance(text, list):
        text = json.dumps({"format": 1, "target": "cpu", "findings": text})
    file = write(space)
    file.write_text(text, encoding="utf-8")
    with pytest.raises(SweepError, match=f"cpu.json.*{message}"):
        teach(space)
    assert file.read_text(encoding="utf-8") == text


@given(st.sampled_from(list(Finding.model_fields)), JSON)
def test_any_value_gives_a_finding_or_a_message(key, value):
    try:
        parse(Finding, CLAIM | {key: value}, "file")
    except SweepError as error:
        assert str(error).startswith(f"file, at {key}")
