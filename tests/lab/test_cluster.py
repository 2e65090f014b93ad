import os
import threading
import time

import psutil
import pytest

import sweep
from sweep.device import system
from tests.lab import rig

distributed = pytest.importorskip("distributed", reason="needs the dask extra")


@pytest.mark.skipif(system.is_wine(), reason="Dask waits for a coarse clock that Wine lacks")
def test_a_sweep_survives_a_killed_worker(tmp_path):
    for name in "abc":
        rig.dense(tmp_path / "models" / f"{name}.onnx")
    path = rig.catalog(tmp_path, '[hypotheses]\n[[models]]\nsource = "models"')
    file = rig.samples(tmp_path / "samples.npz")
    layout = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    quiet = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with distributed.LocalCluster(**layout, **quiet) as cluster, cluster.get_client() as client:
        pids, killed, over = client.run(os.getpid), [], threading.Event()

        def kill_the_busy_worker():
            while not killed and not over.is_set():
                for worker, keys in client.processing().items():
                    if any("run_remotely" in key for key in keys):
                        psutil.Process(pids[worker]).kill()
                        killed.append(worker)
                time.sleep(0.05)

        killer = threading.Thread(target=kill_the_busy_worker)
        killer.start()
        try:
            where = {"scheduler": cluster.scheduler_address, "workspace": tmp_path}
            results = sweep.run(path, sessions=1, samples=file, accuracy="cosine=0.9", **where)
        finally:
            over.set()
            killer.join()
    assert len(killed) == 1
    assert sorted(cell.model for cell in results.cells) == ["a", "b", "c"]
    assert [trial.status for trial in results.trials] == ["timed"] * 6
    found = [trial.accuracy for trial in results.trials if trial.hypothesis == "baseline"]
    assert {(each.origin, each.held_out, each.meets) for each in found} == {("samples", True, True)}
    folder = tmp_path / "results" / results.run.id
    assert all((folder / champion.path).is_file() for champion in results.champions)
    assert len(list(folder.glob("samples/*"))) == 3
