"""One file, shared by releases, processes and Git branches."""

import json
import shlex
import shutil
import subprocess

import pytest

from sweep.cli import main
from sweep.errors import SweepError
from sweep.knowledge import matching, store
from sweep.knowledge.curate import check, retract, unused
from sweep.knowledge.learn import mark_stale
from sweep.knowledge.merging import merge
from sweep.workspace import Workspace
from tests.knowledge.made import CLAIM, NEW_RUNTIME, ask, own, teach, write
from tests.results.sample import DEVICE, cell

LATER = {"later": {"a": [1, "é"]}}


def stored(space):
    return json.loads((space.knowledge / "cpu.json").read_bytes())


def save(space, document):
    (space.knowledge / "cpu.json").write_text(json.dumps(document), encoding="utf-8")


def test_unknown_fields_survive_learning_curation_and_merging(space, tmp_path_factory):
    teach(space)
    document = stored(space)
    [entry] = document["findings"]
    for part in (document, entry, entry["model"], entry["evidence"][0]):
        part |= LATER
    save(space, document)
    assert ask(space).skip
    mark_stale(space, "cpu", NEW_RUNTIME)
    teach(space, cell(device=NEW_RUNTIME), "run-2")
    retract(space, entry["id"], "No.")
    merge(other := Workspace(tmp_path_factory.mktemp("other")), [space.root])
    for document in (stored(space), stored(other)):
        [entry] = document["findings"]
        assert len(entry["evidence"]) == 4
        for part in (document, entry, entry["model"], entry["evidence"][0]):
            assert part["later"] == LATER["later"]


@pytest.mark.parametrize("part", ["scope", "bound_to"])
def test_a_finding_that_a_later_release_narrowed_prunes_nothing(space, part):
    teach(space)
    document = stored(space)
    document["findings"][0][part]["humidity"] = "memory"
    save(space, document)
    assert not ask(space).skip and "humidity" in unused(space)[0]
    teach(space, run="run-2", ratio=0.7)
    assert stored(space)["findings"][0] == document["findings"][0]


@pytest.mark.parametrize(
    "word",
    [
        {"status": "quarantined"},
        {"effect": "leaks"},
        {"flags": ["teleport_weights"]},
        {"flags": ["precision=ternary"]},
        {"scope": {"architecture": "diffusion"}},
    ],
)
def test_a_word_of_a_later_release_sets_one_finding_aside(space, tmp_path_factory, word):
    file = write(space, {"id": "new"} | word, {"flags": ["threads=1"]})
    assert ask(space, flags=("threads=1",)).skip and not ask(space).skip
    assert "new is not used" in check(file)[0]
    teach(space)
    other = Workspace(tmp_path_factory.mktemp("other"))
    write(other, {"id": "new", "flags": ["threads=2"]})
    merge(other, [file, file])
    assert CLAIM | {"id": "new"} | word in stored(space)["findings"]
    assert len({entry["id"] for entry in stored(other)["findings"]}) == 4
    assert len(stored(other)["findings"]) == 4


@pytest.mark.parametrize(
    ("right", "typo"),
    [("flags", "flgs"), ("bound_to", "bound_too"), ("findings", "findngs"), ("dims", "dim")],
)
def test_a_typo_that_would_change_the_pruning_is_refused(space, right, typo):
    teach(space)
    save(space, json.loads(json.dumps(stored(space)).replace(f'"{right}"', f'"{typo}"')))
    with pytest.raises(SweepError, match=f"'{typo}'. Did you mean '{right}'"):
        ask(space)


def test_a_mistyped_word_is_refused_at_its_place(space):
    write(space, {"id": "new", "effect": "leaks"}, {"status": "reportd"})
    with pytest.raises(SweepError, match=r"findings\[1\].status"):
        ask(space)


def test_a_cell_touches_only_its_own_findings(space, monkeypatch):
    write(space, *({"id": f"f{n}", "scope": {"fingerprint": f"g{n}"}} for n in range(50)))
    teach(space)
    calls = []

    def count(module, name):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *given: calls.append(name) or real(*given))

    count(store, "from_text"), count(store, "finding_text"), count(matching, "in_scope")
    assert mark_stale(space, "cpu", DEVICE) == [] and teach(space, run="run-2") == []
    assert teach(space, cell("another")) == ["confirmed"]
    assert (calls.count("from_text"), calls.count("finding_text")) == (0, 1)
    assert calls.count("in_scope") < 10
    assert store.read_file(space.knowledge / "cpu.json").findings == own(space)


def test_an_edit_of_the_same_size_is_seen_at_once(space):
    for number in range(1, 10):
        write(space, {"flags": [f"threads={number}"]})
        assert ask(space, flags=(f"threads={number}",)).skip


def test_no_lock_lies_among_the_knowledge(space):
    teach(space)
    assert [file.name for file in space.knowledge.iterdir()] == ["cpu.json"]


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.parametrize("style", ["merge", "diff3"])
def test_the_command_in_the_message_resolves_a_merge_conflict(space, tmp_path_factory, style):
    versions = {}
    for name in ("base", "ours", "theirs"):
        side = Workspace(tmp_path_factory.mktemp(name))
        if versions:
            shutil.copytree(versions["base"].parent, side.knowledge)
        teach(side, cell(name), run=name)
        teach(side, cell("base"), run=f"again-{name}", forced=True)
        versions[name] = side.knowledge / "cpu.json"
    files = [versions[name] for name in ("ours", "base", "theirs")]
    options = ["--diff3"] * (style == "diff3")
    merged = subprocess.run(["git", "merge-file", "-p", *options, *files], capture_output=True)
    write(space).write_bytes(merged.stdout)
    with pytest.raises(SweepError, match="merge conflict") as refusal:
        ask(space)
    with pytest.raises(SystemExit, match="0"):
        main(shlex.split(str(refusal.value).partition("run: sweep ")[2]))
    assert all(ask(space, cell(name)).skip for name in versions)
    runs = {event.run for finding in own(space) for event in finding.evidence}
    assert runs == {*versions, "again-ours", "again-theirs"} | {"again-base"}
