"""A cell's record, whether it was swept or not."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from sweep.cell.checking import Checks
from sweep.cell.estimate import cell_s
from sweep.cell.planning import Plan
from sweep.cell.task import CellResult, CellTask
from sweep.check.candidate import Rejection
from sweep.check.expectation import with_reference
from sweep.check.origin import Origin
from sweep.check.setup import Setup, Workers
from sweep.check.status import Status
from sweep.errors import ModelError
from sweep.files import write_atomic
from sweep.plan import Step
from sweep.results.records import BASELINE, CONTROL, Cell, Trial
from sweep.results.store import SAMPLES_FOLDER
from sweep.targets.device import Device, State
from sweep.timing.measurement import Measurement

_NOTABLE_ERROR = 0.1


def swept(
    cell: Cell, setup: Setup, checks: Checks, timed: Measurement, trials: Sequence[Trial]
) -> Cell:
    """In a preflight, that nothing works is what the user came to learn, and no error."""
    timed_any = any(trial.status is Status.TIMED for trial in trials)
    ran = setup.preflight or timed_any or trials[0].status is Status.SKIPPED
    outcomes = checks.outcomes.values()
    return cell.replace(
        timing=timed.mode,
        void=timed.void is not None,
        disturbed=timed.disturbed or any(outcome.disturbed for outcome in outcomes),
        error=None if ran else f"{cell.model} does not run on {cell.target}: {trials[0].reason}",
        notes=(*cell.notes, *_unchecked_outputs(setup), *timed.notes),
        warnings=(*_warnings(setup, checks), *timed.warnings),
    )


def _unchecked_outputs(setup: Setup) -> tuple[str, ...]:
    precompiled = ("Precompiled: outputs are checked against the baseline's alone.",)
    return setup.reference.notes if setup.reference else precompiled


def _warnings(setup: Setup, checks: Checks) -> Iterator[str]:
    first = checks.outcomes[BASELINE]
    if isinstance(first, Rejection) and first.is_fault:
        does = "computes wrong outputs" if first.status is Status.WRONG_OUTPUT else "fails"
        yield f"The baseline {does}. {first.reason}"
    if setup.reference and setup.reference.checks_nothing:
        yield (
            "No output's values can be checked, so no winner counts as exact. If they are blank "
            "on generated inputs, give real ones with --inputs."
        )
    if checks.baseline and (error := checks.baseline.facts.output_error or 0) > _NOTABLE_ERROR:
        yield (
            f"On {setup.target.name} the baseline's outputs are off by {error:.2g} "
            "(relative error), so only large faults of a trial show. Check it on real data."
        )
    if checks.baseline and (accuracy := checks.baseline.facts.accuracy) and accuracy.reason:
        yield f"The baseline's own accuracy: {accuracy.reason}"
    for outcome in checks.outcomes.values():
        yield from outcome.warnings


def broken_rival(task: CellTask, trials: Sequence[Trial]) -> str | None:
    """A file of a comparison that does not run is an error, as the first one would be."""
    names = {rival.name for rival in task.rivals or ()}
    broken = (t for t in trials if t.origin is Origin.MODEL and t.status is Status.FAILED)
    return next((trial.reason for trial in broken if trial.hypothesis in names), None)


def save_samples(task: CellTask, folder: Path, stages: Mapping[str, Measurement]) -> float:
    """Write every timed run, under the label of its stage. Returns their seconds."""
    samples = {
        f"{label}: {name}" if label else name: [[float(f"{ms:.5g}") for ms in s] for s in sessions]
        for label, stage in stages.items()
        for name, sessions in stage.samples_ms.items()
    }
    if samples:
        text = json.dumps({"format": 1, "hypotheses": samples}, separators=(",", ":"))
        write_atomic(folder / SAMPLES_FOLDER / f"{task.file_name}.json", text)
    return round(sum(sum(map(sum, sessions)) for sessions in samples.values()) / 1000, 3)


def why_unavailable(task: CellTask, device: Device) -> tuple[str, bool] | None:
    """Why the target cannot be used, and whether that is an error."""
    if device.state is State.ABSENT:
        return device.reason or "", task.required or task.options.require_device
    if device.state is State.EMULATED and task.options.require_device:
        return f"--require-device refuses an emulated {task.target}. {device.reason}", True
    return None


def not_run(task: CellTask, status: Status, reason: str, *, error: bool = False) -> CellResult:
    """A cell that did not get as far as a plan."""
    model, target = task.key
    asked = {BASELINE: ()} if status is Status.FAILED else {BASELINE: (), **(task.hypotheses or {})}
    trials = tuple(
        Trial(
            model=model, target=target, hypothesis=name, flags=flags, status=status, reason=reason
        )
        for name, flags in asked.items()
    )
    cell = task.blank_cell().replace(error=reason if error else None)
    return CellResult(cell=cell, trials=trials).finished()


def only_planned(task: CellTask, setup: Setup, workers: Workers, plan: Plan) -> CellResult | None:
    """The plan as the result, where the target cannot run it or this is a dry run."""
    missing = why_unavailable(task, setup.connection.device)
    if setup.model.traits.precompiled and not setup.target.caches_context:
        missing = f"The model is precompiled, which {task.target} cannot load.", task.required
    if missing:
        cell = plan.cell.replace(error=missing[0] if missing[1] else None)
        return _listed(cell, setup, plan.steps, Status.UNAVAILABLE, missing[0])
    if not task.options.dry_run:
        return None
    control = [] if setup.preflight else [Step(CONTROL, ())]
    return _listed(_estimated(setup, workers, plan), setup, [*control, *plan.steps], Status.PLANNED)


def _estimated(setup: Setup, workers: Workers, plan: Plan) -> Cell:
    try:
        reference = with_reference(setup, workers).reference
    except ModelError as error:
        return plan.cell.replace(error=str(error))
    count = sum(step.skip is None for step in plan.steps)
    seconds = reference and cell_s(setup.protocol, reference.run_ms, count, setup.preflight)
    return plan.cell.replace(estimate_s=seconds and round(seconds, 1))


def _listed(
    cell: Cell, setup: Setup, steps: Sequence[Step], status: Status, reason: str | None = None
) -> CellResult:
    trials = tuple(
        Trial(
            model=cell.model,
            target=cell.target,
            hypothesis=step.hypothesis,
            flags=step.flags,
            dims=cell.dims,
            status=Status.SKIPPED if step.skip else status,
            reason=step.skip or reason or step.note,
            emulated=setup.emulated,
            forced=step.forced,
            pruned_by=step.pruned_by,
        )
        for step in (Step(BASELINE, ()), *steps)
    )
    return CellResult(cell=cell, trials=trials)
