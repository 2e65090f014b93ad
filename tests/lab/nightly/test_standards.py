"""Creep, and accepting a new standard."""

import json
import shlex
import shutil

import pytest

from sweep import cache
from tests.lab.nightly.lab import INT8


def kept_models(lab):
    return len(list(lab.folder.glob("results/standards/models/*")))


def test_creep_gives_3_until_it_is_accepted_whatever_is_pruned(lab):
    statuses = []
    for ms in (10, 11.5, 13, 13):
        lab.model(ms)
        statuses.append(lab.night("--keep-days", "0"))
        lab.empty_cache()
    assert statuses == [0, 0, 3, 3]
    (alarm,) = lab.alarms
    assert (alarm["ratio"], "timed interleaved" in alarm["summary"]) == (1.3, True)

    status, out, _ = lab.cli(*shlex.split(alarm["summary"].partition("run: sweep ")[2]))
    assert (status, lab.run.name in out, kept_models(lab)) == (0, True, 1)
    assert (lab.night(), lab.extra_runs) == (0, 0)
    lab.model(17)
    assert (lab.night(), len(lab.alarms), lab.extra_runs) == (3, 1, 1)


def test_the_champion_may_not_creep_either(lab):
    statuses = []
    for ratio in (0.4, 0.46, 0.52):
        lab.model(10, gains={INT8: ratio})
        statuses.append(lab.night())
    assert (statuses, lab.said()) == ([0, 0, 3], [("champion", "slower")])


def test_drivers_that_each_slow_a_little_are_seen_also_as_the_model_changes(lab):
    lab.model(10)
    statuses = []
    for driver, slowdown in (("1", 1), ("1", 1), ("1", 1), ("2", 1.15), ("3", 1.32)):
        lab.device, lab.slowdown = lab.device.replace(versions={"driver": driver}), slowdown
        statuses.append(lab.night())
    assert (statuses, lab.alarms[0]["cause"]) == ([0, 0, 0, 0, 3], "driver")
    lab.model(10.1)
    assert lab.night() == 3


def test_a_noisy_night_is_no_alarm(lab):
    lab.model(10)
    lab.night()
    lab.slowdown = 3
    assert (lab.night(), lab.extra_runs) == (0, 0)


def as_first_released(lab):
    """It had no standards, recommended nothing, and kept models under another key."""
    shutil.rmtree(lab.folder / "results" / "standards")
    file = lab.run / "results.json"
    document = json.loads(file.read_text(encoding="utf-8"))
    for row in (*document["champions"], *document["alarms"]):
        for key in ("recommended", "accuracy", "size_mb", "kind", "against", "found_by"):
            row.pop(key, None)
    file.write_text(json.dumps(document), encoding="utf-8")
    for entry in cache.root().glob("entries/snapshot-*"):
        shutil.rmtree(entry)

    def copy(folder):
        (folder / "model").mkdir()
        shutil.copy(lab.folder / "net.onnx", folder / "model")
        (folder / "name").write_text("net.onnx", encoding="utf-8")

    cache.entry("nightly", cache.key("net", document["cells"][0]["content"]), copy)


@pytest.mark.parametrize(("before", "status"), [((10, 11.5), 3), ((5, 13), 0)])
def test_a_released_history_gives_the_standard_since_its_last_alarm(lab, before, status):
    for ms in before:
        lab.model(ms, gains={"threads=2": 0.5})
        lab.night()
        as_first_released(lab)
    lab.model(13.1, gains={"threads=2": 0.5})
    assert lab.night() == status
    assert lab.said() == [("baseline", "slower"), ("champion", "slower")] * bool(status)


def test_accept_takes_only_what_is_named(lab):
    for ms in (10, 20):
        lab.model(ms, "a")
        lab.model(ms, "b")
        lab.night()
    for option, value in (("-m", "c"), ("--catalog", "qnn"), ("--target", "qnn_npu")):
        status, out, err = lab.cli("accept", option, value)
        assert (status, out, value in err) == (2, "", True)
    assert lab.cli("accept", "-m", "a.onnx", "--catalog", "lab.toml")[0] == 0
    assert (lab.night(), [alarm["model"] for alarm in lab.alarms]) == (3, ["b"])


def test_accept_needs_a_night_and_its_model(lab):
    assert "sweep nightly" in lab.cli("accept")[2]
    for ms in (10, 20):
        lab.model(ms)
        lab.night()
    lab.model(21)
    lab.empty_cache()
    status, _, err = lab.cli("accept")
    assert (status, "is gone" in err) == (2, True)
    assert (lab.night(), lab.alarms[0]["ratio"]) == (3, 2.1)


def test_a_damaged_standard_is_named_and_left_as_it_is(lab):
    lab.model(10)
    lab.night()
    (file,) = lab.folder.glob("results/standards/*.json")
    file.write_text("{", encoding="utf-8")
    assert (lab.night(), file.name in lab.err, lab.cli("accept")[0]) == (2, True, 2)
    assert file.read_text(encoding="utf-8") == "{"
