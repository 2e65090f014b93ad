"""What a run comes to, in the words that the report, the summary and JUnit share."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from sweep.evaluate.status import BASELINE, CONTROL, FAULTS, SAFE_BASELINE, Status
from sweep.grouping import grouped
from sweep.results.cells import NOT_RUN, CellResult
from sweep.results.records import Alarm, Interval, Run, Trial
from sweep.results.wording.gain import short_flags
from sweep.results.wording.text import plural
from sweep.stats import DIFFERENT, Verdict

REFERENCES = (BASELINE, SAFE_BASELINE, CONTROL)
MEANINGS = {
    "emulated": "no real device ran it, so it says nothing about speed",
    "seeded weights": "the graph is real and its weights are generated, so its accuracy is not "
    "the trained model's",
    "void": "a second copy of the baseline differed from the first, so no verdict stands",
    "not interleaved": "the trials were timed one after another, so drift may pass for a change",
}
"""Of those of a cell's marks that do not speak for themselves."""
ASK_AGAIN = "Repeat the command with --resume, or the call with resume=True."
_SMALL_PERCENT = 10


@dataclass(frozen=True)
class Concern:
    """Something that must not be missed."""

    label: str
    where: str
    text: str
    severe: bool = True
    leads: bool = False
    """It is about what is shipped today, so it goes above the answer."""


def regressions(views: list[CellResult]) -> list[tuple[CellResult, Trial]]:
    """Wrong outputs, which are silent; then the slowest; then the faults that show themselves."""
    found = [
        (view, trial)
        for view in views
        for trial in view.trials
        if trial.hypothesis not in REFERENCES
        if trial.status in FAULTS
        or view.falls_back(trial)
        or ruin(trial)
        or (trial.verdict is Verdict.SLOWER and not view.cell.void)
    ]
    return sorted(found, key=lambda p: (p[1].status is not Status.WRONG_OUTPUT, -(p[1].ratio or 0)))


def ruin(trial: Trial) -> str | None:
    """However fast it is, that is the harm to name."""
    accuracy = trial.accuracy
    return (accuracy.reason or "The result is ruined.") if accuracy and accuracy.ruined else None


def headline(views: list[CellResult]) -> str:
    """How much was tried, and how much of it went wrong."""
    tried = sum(
        trial.hypothesis not in REFERENCES and trial.status not in NOT_RUN
        for view in views
        for trial in view.trials
    )
    if not tried:
        return "Nothing was tried beside the baseline." if views else "This run has no trials."
    models = len({view.cell.family or view.cell.model for view in views})
    targets = ", ".join(dict.fromkeys(view.cell.target for view in views if view.baseline))
    where = f" for {models} models" * (models > 1) + f" on {targets}" * bool(targets)
    harms = len(regressions(views))
    harm = f"{harms} did harm" if harms else "none was shown to do harm"
    return f"Tried {plural(tried, 'configuration')}{where}; {harm}."


def devices(views: list[CellResult]) -> list[str]:
    lines = []
    for view in views:
        if device := view.cell.device:
            versions = map(" ".join, device.versions.items())
            parts = f"{view.cell.target}: {device.state}", device.name, device.machine, *versions
            lines.append(", ".join(filter(None, parts)))
    return list(dict.fromkeys(lines))


def concerns(views: list[CellResult]) -> list[Concern]:
    """Wrong baselines first: whoever ships that model today gets wrong answers."""
    faults = [(view, fault) for view in views if (fault := view.baseline_fault)]
    faults.sort(key=lambda pair: pair[1].status is not Status.WRONG_OUTPUT)
    alarms = [(v, alarm) for v in views for alarm in v.alarms if not _repeats_fault(v, alarm)]
    alarms.sort(key=lambda pair: pair[1].ratio is not None)
    void = "The control differed from the baseline, so no verdict stands. Run it again."
    return [
        *(Concern(_fault_label(f), v.title, f.reason or "", leads=True) for v, f in faults),
        *(Concern("Alarm", v.title, a.summary, leads=True) for v, a in alarms if a.confirmed),
        *(Concern("Not swept", v.title, v.cell.error) for v in views if v.cell.error),
        *(Concern("Unconfirmed", v.title, a.summary, False) for v, a in alarms if not a.confirmed),
        *(Concern("Void", v.title, void, False) for v in views if v.cell.void),
    ]


def warnings(views: list[CellResult]) -> dict[str, list[str]]:
    """Each warning, with the cells that gave it."""
    return grouped((warning, view.title) for view in views for warning in view.cell.warnings)


def notes(trials: Iterable[Trial]) -> list[str]:
    """Each once."""
    return list(dict.fromkeys(note for trial in trials for note in trial.notes))


def going_on(run: Run) -> str:
    """For a run that has not finished. A comparison of files and a merger cannot go on."""
    if run.resume:
        return f"This goes on with it: {run.resume}"
    return ASK_AGAIN * (run.kind in ("run", "tune", "nightly"))


def _repeats_fault(view: CellResult, alarm: Alarm) -> bool:
    of_baseline = alarm.subject == BASELINE and alarm.kind == Status.WRONG_OUTPUT
    return of_baseline and not alarm.found_by and view.baseline_fault is not None


def _fault_label(baseline: Trial) -> str:
    label = "Wrong baseline" if baseline.status is Status.WRONG_OUTPUT else "Broken baseline"
    return f"{label} (emulated)" if baseline.emulated else label


def flags_text(flags: tuple[str, ...]) -> str:
    return short_flags(flags) or "the baseline"


def trial_name(trial: Trial) -> str:
    """A search picks its own trials, so their flags say more than a name would."""
    return short_flags(trial.flags) if trial.search and trial.flags else trial.hypothesis


def is_raced(trial: Trial) -> bool:
    """A search timed it briefly, to rank it: it has a ratio, but no interval and no verdict."""
    return bool(trial.search and trial.flags and trial.ratio and not trial.ratio_ci)


def plain_word(trial: Trial) -> str:
    """The verdict or its bound where there is one, else the status."""
    if is_raced(trial):
        return "only raced"
    if within := bound(trial.verdict, trial.ratio_ci, trial.voided):
        return within
    return str(trial.verdict or trial.status).replace("no_op", "no-op").replace("_", " ")


def bound(verdict: str | None, interval: Interval | None, voided: bool) -> str | None:
    """What an inconclusive trial does show: how far its interval reaches from the baseline."""
    if verdict != Verdict.INCONCLUSIVE or not interval or voided:
        return None
    low, high = interval
    percent = math.ceil(round(100 * max(high - 1, 1 - low), 6))
    # A large change that only lacks its confirmation must not read as a small one.
    telling = percent <= _SMALL_PERCENT or (low <= 1 <= high and percent < 100)
    return f"within ±{percent}%" if telling else None


def is_unconfirmed(trial: Trial) -> bool:
    return trial.verdict in DIFFERENT and not trial.confirmed


def is_sure_gain(trial: Trial) -> bool:
    return trial.verdict is Verdict.FASTER and trial.confirmed


def outcome(trial: Trial) -> str:
    return plain_word(trial) + (", not confirmed" if is_unconfirmed(trial) else "")
