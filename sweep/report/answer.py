"""What a run comes to, in the words that the report, the summary and JUnit share."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

from sweep.check.placement import Placement
from sweep.check.status import FAULTS
from sweep.knowledge.observations import more_fallback
from sweep.objective import Objective
from sweep.protocol import Protocol
from sweep.report.gain import short_flags
from sweep.results.records import (
    BASELINE,
    CONTROL,
    SAFE_BASELINE,
    VOID,
    Alarm,
    Cell,
    Champion,
    Interval,
    Results,
    Status,
    Trial,
)
from sweep.stats import DIFFERENT, Verdict
from sweep.targets.device import State

REFERENCES = (BASELINE, SAFE_BASELINE, CONTROL)
MEANINGS = {
    "emulated": "no real device ran it, so it says nothing about speed",
    "seeded weights": "the graph is real and its weights are generated, so its accuracy is not "
    "the trained model's",
    "void": "a second copy of the baseline differed from the first, so no verdict stands",
    "not interleaved": "the trials were timed one after another, so drift may pass for a change",
}
"""Of those of a cell's marks that do not speak for themselves."""
_NOT_RUN = (Status.SKIPPED, Status.UNAVAILABLE)
_SMALL_PERCENT = 10
Row = TypeVar("Row", Trial, Champion, Alarm)


@dataclass(frozen=True)
class CellView:
    """A cell with all that the run says about it."""

    cell: Cell
    trials: tuple[Trial, ...]
    champions: tuple[Champion, ...]
    alarms: tuple[Alarm, ...]

    @property
    def title(self) -> str:
        return f"{self.cell.model} on {self.cell.target}"

    @property
    def marks(self) -> list[str]:
        """Why its figures may not be taken at face value."""
        device = self.cell.device
        emulated = device is not None and device.state is State.EMULATED
        reasons = {
            "emulated": emulated or any(trial.emulated for trial in self.trials),
            "seeded weights": self.cell.seeded_weights,
            f"ratios of {self.cell.objective.noun}": self.cell.objective is not Objective.LATENCY,
            "void": self.cell.void,
            "see warnings": bool(self.cell.warnings),
            "not interleaved": self.cell.timing == "sequential",
        }
        return [mark for mark, applies in reasons.items() if applies]

    @property
    def baseline(self) -> Trial | None:
        """What the others are compared with."""
        return next((t for t in self.trials if t.status in (Status.TIMED, Status.ESTIMATED)), None)

    @property
    def recommended(self) -> list[Champion]:
        """One at most."""
        return [best for best in self.champions if best.recommended]

    @property
    def frontier(self) -> list[Trial]:
        named = {trial.hypothesis: trial for trial in self.trials}
        return [named[name] for name in self.cell.frontier if name in named]

    @property
    def baseline_fault(self) -> Trial | None:
        return next(
            (t for t in self.trials if t.hypothesis == BASELINE and t.status in FAULTS), None
        )

    def flags_of(self, best: Champion) -> tuple[str, ...]:
        """As its trial has them. The champion's own spell out the recipe's defaults."""
        return next((t.flags for t in self.trials if t.hypothesis == best.hypothesis), best.flags)

    def trial_of(self, flags: Iterable[str]) -> Trial | None:
        """The trial that tried these flags; for a no-op, the trial that it equals."""
        wanted, untried = set(flags), (Status.SKIPPED, Status.UNAVAILABLE)
        tried = (t for t in self.trials if t.status not in untried and t.hypothesis != CONTROL)
        found = next((trial for trial in tried if set(trial.flags) == wanted), None)
        return next((t for t in self.trials if found and t.hypothesis == found.same_as), found)

    def falls_back(self, trial: Trial) -> bool:
        """In a preflight, more nodes on the CPU is what a regression looks like."""
        baseline = next((t for t in self.trials if t.placement), None)
        return trial.status is Status.ESTIMATED and more_fallback(trial, baseline)

    @property
    def placements(self) -> list[tuple[Trial, Placement]]:
        """The first that is known, which is the baseline's, and those that differ from it."""
        placed = [(trial, trial.placement) for trial in self.trials if trial.placement]
        shapes = [(placement.partitions, placement.fallback_ops) for _, placement in placed]
        return placed[:1] + [p for p, s in zip(placed, shapes, strict=True) if s != shapes[0]]

    @property
    def skips(self) -> dict[str, list[str]]:
        """The hypotheses that did not run, by reason."""
        names = defaultdict(list)
        for trial in self.trials:
            if trial.status in _NOT_RUN:
                names[trial.reason or ""].append(trial.hypothesis)
        return names


@dataclass(frozen=True)
class Concern:
    """Something that must not be missed."""

    label: str
    where: str
    text: str
    severe: bool = True
    leads: bool = False
    """It is about what is shipped today, so it goes above the answer."""


def cell_views(results: Results) -> list[CellView]:
    """One for each cell, also where a file has trials but no record of their cell."""
    trials, champions = _by_cell(results.trials), _by_cell(results.champions)
    alarms = _by_cell(results.alarms)
    cells = {(cell.model, cell.target): cell for cell in results.cells}
    return [
        CellView(
            cells.get(key) or Cell(model=key[0], target=key[1]),
            tuple(trials[key]),
            tuple(champions[key]),
            tuple(alarms[key]),
        )
        for key in dict.fromkeys([*cells, *trials, *champions, *alarms])
    ]


def threshold_of(results: Results) -> float:
    """An imported run has no protocol."""
    stored = results.run.protocol.get("threshold")
    return stored if isinstance(stored, int | float) else Protocol().threshold


def _by_cell(rows: Iterable[Row]) -> dict[tuple[str, str], list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row.model, row.target].append(row)
    return groups


def regressions(views: list[CellView]) -> list[tuple[CellView, Trial]]:
    """Wrong outputs, which are silent; then the slowest; then the faults that show themselves."""
    found = [
        (view, trial)
        for view in views
        for trial in view.trials
        if trial.hypothesis not in REFERENCES
        if trial.status in FAULTS
        or view.falls_back(trial)
        or (trial.verdict is Verdict.SLOWER and not view.cell.void)
    ]
    return sorted(found, key=lambda p: (p[1].status is not Status.WRONG_OUTPUT, -(p[1].ratio or 0)))


def headline(views: list[CellView]) -> str:
    """How much was tried, and how much of it went wrong."""
    tried = sum(
        trial.hypothesis not in REFERENCES and trial.status not in _NOT_RUN
        for view in views
        for trial in view.trials
    )
    if not tried:
        return "Nothing was tried beside the baseline." if views else "This run has no trials."
    models = len({view.cell.model for view in views})
    targets = ", ".join(dict.fromkeys(view.cell.target for view in views if view.baseline))
    where = f" for {models} models" * (models > 1) + f" on {targets}" * bool(targets)
    harms = len(regressions(views))
    harm = f"{harms} did harm" if harms else "none was shown to do harm"
    return f"Tried {tried} configuration{'s' * (tried > 1)}{where}; {harm}."


def devices(views: list[CellView]) -> list[str]:
    found = ((view.cell.target, view.cell.device) for view in views)
    lines = (
        ", ".join(
            filter(
                None,
                (f"{target}: {d.state}", d.name, d.machine, *map(" ".join, d.versions.items())),
            )
        )
        for target, d in found
        if d
    )
    return list(dict.fromkeys(lines))


def concerns(views: list[CellView]) -> list[Concern]:
    """Wrong baselines first: whoever ships that model today gets wrong answers."""
    faults = [(view, fault) for view in views if (fault := view.baseline_fault)]
    faults.sort(key=lambda pair: pair[1].status is not Status.WRONG_OUTPUT)
    alarms = [(v, alarm) for v in views for alarm in v.alarms if not _repeats_fault(v, alarm)]
    alarms.sort(key=lambda pair: pair[1].kind == "slower")
    void = "The control differed from the baseline, so no verdict stands. Run it again."
    return [
        *(Concern(_fault_label(f), v.title, f.reason or "", leads=True) for v, f in faults),
        *(Concern("Alarm", v.title, a.summary, leads=True) for v, a in alarms if a.confirmed),
        *(Concern("Not swept", v.title, v.cell.error) for v in views if v.cell.error),
        *(Concern("Unconfirmed", v.title, a.summary, False) for v, a in alarms if not a.confirmed),
        *(Concern("Void", v.title, void, False) for v in views if v.cell.void),
    ]


def warnings(views: list[CellView]) -> dict[str, list[str]]:
    """Each warning, with the cells that gave it."""
    cells = defaultdict(list)
    for view in views:
        for warning in view.cell.warnings:
            cells[warning].append(view.title)
    return cells


def _repeats_fault(view: CellView, alarm: Alarm) -> bool:
    of_baseline = alarm.subject == BASELINE and alarm.kind == Status.WRONG_OUTPUT
    return of_baseline and not alarm.found_by and view.baseline_fault is not None


def _fault_label(baseline: Trial) -> str:
    label = "Wrong baseline" if baseline.status is Status.WRONG_OUTPUT else "Broken baseline"
    return f"{label} (emulated)" if baseline.emulated else label


def flags_text(flags: tuple[str, ...]) -> str:
    return " + ".join(flags) or "the baseline"


def trial_name(trial: Trial) -> str:
    """A search numbers its trials, so their flags say more."""
    return short_flags(trial.flags) if trial.search and trial.flags else trial.hypothesis


def is_raced(trial: Trial) -> bool:
    """A search timed it briefly, to rank it: it has a ratio, but no interval and no verdict."""
    return bool(trial.search and trial.flags and trial.ratio and not trial.ratio_ci)


def plain_word(trial: Trial) -> str:
    """The verdict or its bound where there is one, else the status."""
    if is_raced(trial):
        return "only raced"
    if within := bound(trial.verdict, trial.ratio_ci, trial.reason):
        return within
    return str(trial.verdict or trial.status).replace("no_op", "no-op").replace("_", " ")


def bound(verdict: str | None, interval: Interval | None, reason: str | None) -> str | None:
    """What an inconclusive trial does show: how far its interval reaches from the baseline."""
    if verdict != Verdict.INCONCLUSIVE or not interval or VOID in (reason or ""):
        return None
    low, high = interval
    percent = math.ceil(round(100 * max(high - 1, 1 - low), 6))
    # A large change that only lacks its confirmation must not read as a small one.
    telling = percent <= _SMALL_PERCENT or (low <= 1 <= high and percent < 100)
    return f"within ±{percent}%" if telling else None


def outcome(trial: Trial) -> str:
    unsure = trial.verdict in DIFFERENT and not trial.confirmed
    return plain_word(trial) + (", not confirmed" if unsure else "")
