"""What a healthy device shows in `doctor` and in a short sweep. Pure."""

from collections.abc import Iterator

from sweep.evaluate.status import BASELINE, CONTROL
from sweep.lab.selftest.records import Check, Outcome, judged
from sweep.results.records import Results, Trial
from sweep.results.wording.text import plural
from sweep.stats import Verdict
from sweep.targets import Target
from sweep.targets.device import Device, State

FALLS_BACK = "h_conv_fusions"
"""It makes FusedConv nodes, which the NPU leaves to the CPU."""
_CONTROL_WITHIN = 0.05


def of_device(target: Target, device: Device, processor: str) -> Check:
    """Only on a Snapdragon is a missing target a failure, and only one of QNN's."""
    if device.state is State.REAL:
        driver = device.versions.get("driver")
        seen = device.name + (f", driver {driver or 'unknown'}" if target.accelerator else "")
        return judged(target.name, "device", driver or not target.accelerator, seen)
    expected = target.ep == "qnn" and "snapdragon" in processor.lower()
    outcome = Outcome.FAILED if expected else Outcome.NOT_RUN
    seen = f"It is {device.state}. {device.reason}"
    return Check(target=target.name, name="device", outcome=outcome, seen=seen)


def of_sweep(target: Target, results: Results) -> Iterator[Check]:
    (cell,), trials = results.cells, {trial.hypothesis: trial for trial in results.trials}
    baseline = trials[BASELINE]
    whole = baseline.placement and (baseline.placement.partitions == 1 or not target.bakes_fusions)
    yield judged(target.name, "baseline", baseline.median_ms and whole, _described(baseline))
    if not (ratio := CONTROL in trials and trials[CONTROL].ratio):
        return
    steady = abs(ratio - 1) <= _CONTROL_WITHIN and not cell.void
    seen = f"A second session of the baseline takes {ratio:.3f} times as long."
    yield judged(target.name, "control", steady, seen)
    in_turns = cell.timing == "interleaved"
    seen = "Sessions take turns." if in_turns else " ".join(cell.notes)
    yield judged(target.name, "neighbours", in_turns, seen)
    if fused := trials.get(FALLS_BACK):
        fell = fused.placement and "FusedConv" in fused.placement.fallback_ops
        slower = fused.verdict is Verdict.SLOWER
        yield judged(target.name, "fallback", fell and slower, _described(fused))


def _described(trial: Trial) -> str:
    if trial.median_ms is None or trial.placement is None:
        return f"{trial.hypothesis} is {trial.status}. {trial.reason}"
    return (
        f"{trial.hypothesis} takes {trial.median_ms:.3g} ms in "
        f"{plural(trial.placement.partitions, 'partition')}. "
        f"Fallback: {trial.placement.describe_fallback() or 'none'}."
    )
