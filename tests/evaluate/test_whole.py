from sweep.device.supervisor import FaultKind, WorkerFault
from sweep.evaluate.whole import check
from tests.lab import jobs, rig


def test_a_job_that_passes_only_when_it_is_tried_again_was_disturbed(tmp_path, monkeypatch):
    rehearsed = check._rehearsed

    def fail_once(*_):
        monkeypatch.setattr(check, "_rehearsed", rehearsed)
        raise WorkerFault(FaultKind.FAILED, "The device is busy.")

    monkeypatch.setattr(check, "_rehearsed", fail_once)
    results = rig.run(tmp_path, **jobs.application(tmp_path), hypotheses="baseline", sessions=1)
    assert (results.trials[0].status, results.cells[0].disturbed) == ("timed", True)
