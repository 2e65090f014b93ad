"""Another tool's measurements as a run of ours, judged for what they are: not interleaved."""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from sweep.documents import read_json
from sweep.errors import SweepError
from sweep.evaluate.status import BASELINE, Status
from sweep.lab.autoconfig.layouts import Entry, Sweep, has_key, json_files, read_sweep, target_of
from sweep.results.merging import copy_run, store_run
from sweep.results.records import Cell, Results, Run, Trial
from sweep.results.store import RESULTS_FILE
from sweep.stats import Spread, judge, pooled_spread
from sweep.workspace import Workspace

# Of 22 published pairs of equivalent trials, 9 are 5% or more apart, the worst by 578%. One pair
# that happens to agree must not make a file look quiet.
_LEAST_DRIFT = math.log(1.20)
_CAVEAT = "Imported: timed one after another, so nothing is confirmed and intervals are wide."
_NOT_RUN = {
    "NOOP_SKIPPED": (Status.NO_OP, "The graph was the baseline's."),
    "PREBUILD_NOOP_SKIP": (Status.NO_OP, "The flags could not change the graph."),
    "TIMEOUT": (Status.SKIPPED, "The model's time budget ran out first."),
    "DISK_PRESSURE_SKIP": (Status.SKIPPED, "The disk was nearly full."),
    "BUILD_TIMEOUT": (Status.TIMEOUT, "The build timed out."),
    "BUILD_FAIL": (Status.FAILED, "The build failed."),
    "BENCH_FAIL": (Status.FAILED, "The benchmark failed."),
}


def import_results(
    workspace: Workspace, path: Path, target: str | None = None
) -> tuple[Path, Results]:
    """Store a file, or all the results below a folder, as one run. A repeat adds no second one."""
    own = path / RESULTS_FILE if path.is_dir() else path
    if own.is_file() and has_key(read_json(own), "run"):
        return copy_run(workspace, own)
    files = json_files(path, "results*.json")
    if not files:
        raise SweepError(f"There is no results*.json below {path}. Name a file.")
    results = _as_run([(file, read_sweep(file)) for file in files], target)
    folder = workspace.results / results.run.id  # The id holds a hash of what was read.
    return (folder if (folder / RESULTS_FILE).exists() else store_run(workspace, results)), results


def _as_run(sweeps: Sequence[tuple[Path, Sweep]], fallback: str | None) -> Results:
    cells, trials = [], []
    seen: Counter[tuple[str, str]] = Counter()
    for file, sweep in sweeps:
        target = target_of(file, sweep.ep, sweep.device, fallback)
        seen[sweep.model_id, target] += 1
        repeat = seen[sweep.model_id, target]
        cells.append(_cell(sweep, sweep.model_id + (f" ({repeat})" if repeat > 1 else ""), target))
        trials += _trials(sweep, cells[-1])
    started = min((sweep.timestamp for _, sweep in sweeps if sweep.timestamp), default=None)
    digits = re.sub(r"[^0-9]", "", started or "").ljust(14, "0")
    digest = hashlib.sha256(repr((cells, trials)).encode("utf-8", "replace")).hexdigest()
    run = Run(
        id=f"{digits[:8]}-{digits[8:14]}-{digest[:7]}",
        complete=True,
        started=started,
        kind="import",
        protocol={"interleaved": False},
        warnings=(_CAVEAT,),
    )
    return Results(run=run, trials=tuple(trials), cells=tuple(cells))


def _baseline_id(sweep: Sweep) -> str | None:
    labelled = (key for key, e in sweep.hypotheses.items() if e.label.lower().startswith(BASELINE))
    return next(labelled, "h0" if "h0" in sweep.hypotheses else None)


def _cell(sweep: Sweep, model: str, target: str) -> Cell:
    baseline = sweep.hypotheses.get(_baseline_id(sweep) or "", Entry())
    precision = re.search(r"w8a(8|16)", baseline.label.lower())
    failure = "; ".join(sweep.errors) or "The file has no hypotheses."
    return Cell(
        model=model,
        target=target,
        source=f"autoconfig:{sweep.model_id}",
        baseline_flags=(f"precision={precision[0]}",) if precision else (),
        timing="sequential" if any(e.sessions_ms for e in sweep.hypotheses.values()) else None,
        error=None if sweep.hypotheses else failure,
    )


def _trials(sweep: Sweep, cell: Cell) -> list[Trial]:
    entries, baseline_id = sweep.hypotheses, _baseline_id(sweep)
    opset = _baseline_opset(sweep)
    retimed = tuple(ms for entry in entries.values() for ms in entry.confirm_baseline_p50s_ms or ())
    trials = {
        key: _trial(cell, key, entry, BASELINE, (), entry.sessions_ms + retimed)
        if key == baseline_id
        else _trial(
            cell, key, entry, _name(key, entry, opset), entry.flags(opset), entry.sessions_ms
        )
        for key, entry in entries.items()
    }
    twins = [trials[key] for key, entry in entries.items() if _is_twin(entry, opset)]
    return _judged(list(trials.values()), twins)


def _baseline_opset(sweep: Sweep) -> int | None:
    """Where the baseline's opset is `auto`, the `explicit` trial spells it out."""
    entries = sweep.hypotheses
    hints = [entries.get(_baseline_id(sweep) or "", Entry())]
    hints += [entry for entry in entries.values() if "explicit" in entry.label]
    return sweep.baseline_opset or next(filter(None, (e.opset_number for e in hints)), None)


def _is_twin(entry: Entry, baseline_opset: int | None) -> bool:
    changed = entry.optim or entry.changes or entry.build_flags
    return bool(entry.label) and not changed and entry.opset_number == baseline_opset


def _name(key: str, entry: Entry, baseline_opset: int | None) -> str:
    """An id such as `h9` means something else in every file, so the name says what was tried."""
    changes = entry.changes or list(entry.optim or ())
    shown = entry.opset_number and (entry.opset_number != baseline_opset or not changes)
    words = [key, *([f"opset{entry.opset_number}"] if shown else []), *changes]
    return re.sub(r"\W+", "_", " ".join(words))


def _trial(
    cell: Cell, key: str, entry: Entry, name: str, flags: tuple[str, ...], ms: tuple[float, ...]
) -> Trial:
    status, reason = (Status.TIMED, None) if ms else _why_not_run(entry)
    return Trial(
        model=cell.model,
        target=cell.target,
        hypothesis=name,
        flags=flags,
        status=status,
        reason=reason,
        session_medians_ms=ms,
        median_ms=median(ms) if ms else None,
        notes=(f"In the source: {key}, {entry.label or 'with no label'}",),
        log_tail=None if ms else entry.why,
    )


def _why_not_run(entry: Entry) -> tuple[Status, str]:
    if "No space left" in " ".join((entry.why or "").split()):
        return Status.SKIPPED, "The disk was full, which is no fault of the model or the flags."
    status = entry.status.upper()
    return _NOT_RUN.get(status, (Status.SKIPPED, entry.why or f"Not measured ({status})."))


def _judged(trials: Sequence[Trial], twins: Sequence[Trial]) -> list[Trial]:
    timed = [trial for trial in trials if trial.median_ms]
    baseline_ms = next((t.median_ms for t in timed if t.hypothesis == BASELINE), None)
    if baseline_ms is None:
        return list(trials)
    spread = _noise(timed, [math.log(t.median_ms / baseline_ms) for t in twins if t.median_ms])

    def judged(trial: Trial) -> Trial:
        if trial.median_ms is None or trial.hypothesis == BASELINE:
            return trial.replace(ratio=trial.median_ms and 1.0)
        found = judge([math.log(trial.median_ms / baseline_ms)], spread, comparisons=len(timed) - 1)
        return trial.replace(
            ratio=found.ratio,
            ratio_ci=found.ci,
            ratio_ci_corrected=found.ci_corrected,
            verdict=found.verdict,
        )

    return [judged(trial) for trial in trials]


def _noise(timed: Sequence[Trial], twin_log_ratios: Sequence[float]) -> Spread:
    """The error of one trial over another.

    A trial's sessions ran back to back and share the machine's mood, so they count as one.
    It is at least the widest gap between equivalent trials, which thus is never a verdict.
    """
    logs = [[math.log(ms) for ms in trial.session_medians_ms] for trial in timed]
    within = pooled_spread(logs)
    errors = (math.sqrt(2) * within.sd, _LEAST_DRIFT, *map(abs, twin_log_ratios))
    return Spread(max(errors), within.dof)
