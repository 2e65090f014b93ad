import json

import pytest
from pydantic import ValidationError

from sweep.documents import read_json
from sweep.errors import SweepError
from sweep.evaluate.status import Status
from sweep.files import read_text
from sweep.report.html import write_report
from sweep.results.digest import read_digest
from sweep.results.history import load_results
from sweep.results.merging import merge_runs
from sweep.results.records import Trial
from sweep.results.store import read_results, write_results
from sweep.study.catalog import read_catalog
from tests.results.sample import cell, run, store, timed


def parts(document):
    trial, place = document["trials"][0], document["cells"][0]
    return [document, document["run"], trial, trial["placement"], place, place["device"]]


def test_unknown_fields_of_results_are_read_past_and_kept(space):
    folder = store(space.root, run())
    table, file = load_results(folder), folder / "results.json"
    document = json.loads(file.read_bytes())
    for part in parts(document):
        part["Later-On"] = {"a": [1, None]}
    file.write_text(json.dumps(document), encoding="utf-8")

    assert load_results(folder).drop(columns="placement").equals(table.drop(columns="placement"))
    assert len(read_digest(folder).trials) == len(table)
    assert write_report(folder).is_file()
    results = read_results(folder)
    write_results(folder, results.replace(run=results.run.replace(wall_s=0.0)))
    assert json.loads(file.read_bytes()) == document
    joint, _ = merge_runs(space, [folder, store(space.root, run(2, ["other"]))])
    assert all("Later-On" in part for part in parts(read_json(joint / "results.json")))


def test_what_a_disturbed_cell_saw_is_not_exported_as_confirmed(space):
    results = run().replace(cells=[cell(disturbed=True)])
    table = load_results(store(space.root, results))
    assert table.disturbed.all() and not table.confirmed.any()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[protocol]\nsesions = 3", "Did you mean 'sessions'"),
        ("later = 1", "Unknown key 'later'"),
        (f"[protocol]\nwarmup = 0x{'f' * 5000}", "protocol.warmup: the number is over 64 bits"),
        (f"targets = [0o{'7' * 9000}]", r"targets\[0\]: the number"),
    ],
    ids=["typo", "unknown", "hex", "octal"],
)
def test_a_catalog_is_refused(tmp_path, text, message):
    (file := tmp_path / "c.toml").write_text(f'{text}\n[[models]]\nsource = "m.onnx"', "utf-8")
    with pytest.raises(SweepError, match=message):
        read_catalog(file)


def test_replace_validates_what_it_changes():
    trial = timed(cell())
    assert trial.replace(status="Failed").status is Status.FAILED
    assert trial.replace(flags=["a"]).flags == ("a",) != trial.flags
    with pytest.raises(ValidationError):
        trial.replace(ratio=float("nan"))
    with pytest.raises(TypeError, match="'ratio'"):
        trial.replace(ration=1.0)
    with pytest.raises(ValidationError, match="'ratio'"):
        Trial(**dict(trial), ration=1.0)


def test_replace_leaves_the_rest_untouched():
    results = run()
    assert results.replace(format=1).trials is results.trials


def test_half_a_surrogate_pair_is_spelled_out(tmp_path):
    (file := tmp_path / "f.json").write_text(r'{"\ud800": ["a\uDC00", "\ud83d\ude00"]}', "utf-8")
    assert read_json(file) == {r"\ud800": [r"a\udc00", "\U0001f600"]}
    place = cell("caf\udce9").replace(notes=["\udce9"])
    assert (place.model, place.notes) == (r"caf\udce9", (r"\udce9",))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_text_is_read_in_the_encodings_that_editors_write(tmp_path, encoding):
    (file := tmp_path / "f").write_bytes("# é\r\n".encode(encoding))
    assert read_text(file) == "# é\n"
