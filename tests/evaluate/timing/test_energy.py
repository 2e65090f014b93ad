import math
import os
import time

import pytest

from sweep.device import energy
from sweep.device.energy import Total, joules_between, read_meter
from sweep.errors import MachineError
from sweep.evaluate.timing.energy import Reading, rates
from tests.lab import rig


def test_a_counter_that_changes_once_a_second_gives_the_power_of_the_work_alone():
    # 3 W until the work starts, 0.4 s before the counter's next change, and 12 W from then on.
    def joules(seconds):
        shown = math.floor(seconds + 0.6) - 0.6
        return 0 if shown < 0 else 3 * 0.6 + 12 * shown

    readings = [Reading(step / 20 + 0.01, joules(step / 20 + 0.01), 5 * step) for step in range(95)]
    assert rates(readings) == pytest.approx((12, 100))


def test_a_counter_that_stands_still_is_an_error_and_no_figure():
    with pytest.raises(MachineError, match="stands still"):
        rates([Reading(seconds, 0, seconds) for seconds in range(20)])


def test_windows_channels_are_converted_and_no_part_is_counted_twice(monkeypatch):
    snapdragon = {"sys": 1e9, "psu_usb": 2e9, "cpu_cluster_0": 3e8, "gpu": 1e8, "_Total": 3.4e9}
    monkeypatch.setattr(energy, "energy_totals", lambda: snapdragon)
    assert read_meter() == {"sys": Total(pytest.approx(3.6))}
    intel = {"RAPL_Package0_PKG": 1e9, "RAPL_Package0_PP0": 5e8, "RAPL_Package0_DRAM": 1e8}
    monkeypatch.setattr(energy, "energy_totals", lambda: intel)
    assert list(read_meter()) == ["RAPL_Package0_PKG"]


def test_a_counter_may_wrap_around():
    assert joules_between({"p": Total(262142, 262143)}, {"p": Total(4, 262143)}) == 5


@pytest.mark.skipif(os.name == "nt", reason="the folders' names have colons")
def test_rapl_is_read_by_package(tmp_path, monkeypatch):
    for folder, name in {"intel-rapl:0": "package-0", "intel-rapl:0:0": "core"}.items():
        (tmp_path / folder).mkdir()
        for file, text in {
            "name": name,
            "energy_uj": 2500000,
            "max_energy_range_uj": 10**9,
        }.items():
            (tmp_path / folder / file).write_text(f"{text}\n", encoding="utf-8")
    monkeypatch.setattr(energy, "POWERCAP", tmp_path)
    assert read_meter() == {"package-0": Total(2.5, 1000)}


def test_without_a_counter_energy_is_refused_and_never_estimated(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(energy, "read_meter", dict)
    status, _, err = cli("tune", rig.dense(tmp_path / "m.onnx"), "--objective", "energy")
    assert (status, "no energy counter" in err) == (2, True)


def test_a_session_records_energy_over_idle(tmp_path, monkeypatch):
    """The meter gains 5 W all the time, and 2 mJ for each run."""
    from sweep.evaluate.timing.session import TimedWorker

    runs, briefly = [0], TimedWorker.run_briefly

    def counted(worker):
        runs.append(runs[-1] + briefly(worker))
        return runs[-1] - runs[-2]

    def meter():
        return {"sys": Total(5 * time.perf_counter() + 0.002 * runs[-1])}

    monkeypatch.setattr(TimedWorker, "run_briefly", counted)
    monkeypatch.setattr(energy, "read_meter", meter)
    monkeypatch.setattr("sweep.evaluate.timing.energy._SHORTEST_S", 0.3)
    model = rig.dense(tmp_path / "m.onnx")
    results = rig.run(tmp_path, model, hypotheses="h_no_opt", sessions=1, objective="energy")
    assert results.trials[0].energy_mj == pytest.approx(2, rel=0.2)
