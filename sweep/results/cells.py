"""A run's results, cell by cell."""

from collections.abc import Iterable

from sweep.documents import Record
from sweep.evaluate.placement import Placement
from sweep.evaluate.protocol import Protocol
from sweep.evaluate.status import BASELINE, CONTROL, FAULTS, RAN, Status
from sweep.grouping import grouped
from sweep.objective import Objective
from sweep.results.records import Alarm, Cell, Champion, Results, Trial
from sweep.targets.device import State

NOT_RUN = (Status.SKIPPED, Status.UNAVAILABLE)


class CellResult(Record):
    """A cell with all that the run says about it."""

    cell: Cell
    trials: tuple[Trial, ...]
    champions: tuple[Champion, ...] = ()
    alarms: tuple[Alarm, ...] = ()

    def with_cell(self, **changes: object) -> "CellResult":
        """With these changes to its cell, and nothing said twice."""
        cell = self.cell.replace(**changes)
        said = {
            key: (*dict.fromkeys(getattr(cell, key)),) for key in ("notes", "warnings", "untried")
        }
        return self.replace(cell=cell.replace(**said))

    @property
    def key(self) -> tuple[str, str]:
        return self.cell.key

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
        return next((t for t in self.trials if t.status in RAN), None)

    @property
    def best(self) -> Champion | None:
        """The recommended champion; where none may ship, the one that trades no accuracy."""
        return max(self.champions, key=lambda each: each.recommended, default=None)

    @property
    def bounds(self) -> dict[str, float]:
        """Its limits on accuracy, by metric."""
        parts = (limit.rpartition("=") for limit in self.cell.limits)
        return {metric: float(bound) for metric, _, bound in parts}

    @property
    def was_not_begun(self) -> bool:
        """The budget ended first, perhaps before it was known whether the device is there."""
        return self.cell.device is None and BASELINE in self.cell.left_by_budget

    @property
    def frontier(self) -> list[Trial]:
        named = {trial.hypothesis: trial for trial in self.trials}
        return [named[name] for name in self.cell.frontier if name in named]

    @property
    def baseline_fault(self) -> Trial | None:
        return next(
            (t for t in self.trials if t.hypothesis == BASELINE and t.status in FAULTS), None
        )

    def named(self, hypothesis: str | None) -> Trial | None:
        return next((trial for trial in self.trials if trial.hypothesis == hypothesis), None)

    def flags_of(self, best: Champion) -> tuple[str, ...]:
        """As its trial has them. The champion's own spell out the recipe's defaults."""
        return next((t.flags for t in self.trials if t.hypothesis == best.hypothesis), best.flags)

    def fewest_flags(self, trial: Trial) -> tuple[str, ...]:
        """Without those that turned out to change nothing, as its champion has them."""
        twins = (t for t in self.trials if t.same_as == trial.hypothesis)
        shorter = (t.flags for t in twins if set(t.flags) < set(trial.flags))
        return min(shorter, key=len, default=trial.flags)

    def trial_of(self, flags: Iterable[str]) -> Trial | None:
        """The trial that tried these flags; for a no-op, the trial that it equals."""
        wanted = set(flags)
        tried = (t for t in self.trials if t.status not in NOT_RUN and t.hypothesis != CONTROL)
        found = next((trial for trial in tried if set(trial.flags) == wanted), None)
        return next((t for t in self.trials if found and t.hypothesis == found.same_as), found)

    def falls_back(self, trial: Trial) -> bool:
        """In a preflight, more nodes on the CPU is what a regression looks like."""
        baseline = next((t for t in self.trials if t.placement), None)
        return trial.status is Status.ESTIMATED and trial.falls_back_more(baseline)

    @property
    def placements(self) -> list[tuple[Trial, Placement]]:
        """The first that is known, which is the baseline's, and those that differ from it."""
        placed = [(trial, trial.placement) for trial in self.trials if trial.placement]
        shapes = [(placement.partitions, placement.fallback_ops) for _, placement in placed]
        return placed[:1] + [p for p, s in zip(placed, shapes, strict=True) if s != shapes[0]]

    @property
    def skips(self) -> dict[str, list[str]]:
        """The hypotheses that did not run, by reason."""
        return grouped((t.reason or "", t.hypothesis) for t in self.trials if t.status in NOT_RUN)


def cell_results(results: Results) -> list[CellResult]:
    """One for each cell, also where a file has trials but no record of their cell."""
    trials = grouped((trial.key, trial) for trial in results.trials)
    champions = grouped((best.key, best) for best in results.champions)
    alarms = grouped((alarm.key, alarm) for alarm in results.alarms)
    cells = {cell.key: cell for cell in results.cells}
    return [
        CellResult.model_construct(
            cell=cells.get(key) or Cell(model=key[0], target=key[1]),
            trials=tuple(trials[key]),
            champions=tuple(champions[key]),
            alarms=tuple(alarms[key]),
        )
        for key in dict.fromkeys([*cells, *trials, *champions, *alarms])
    ]


def threshold_of(results: Results) -> float:
    """An imported run has no protocol."""
    stored = results.run.protocol.get("threshold")
    return stored if isinstance(stored, int | float) else Protocol().threshold
