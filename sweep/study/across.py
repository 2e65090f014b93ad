"""Which champion of a model to ship, across its targets and its sizes. Pure."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from sweep.evaluate.status import BASELINE, RAN, SAFE_BASELINE, Status
from sweep.grouping import grouped
from sweep.objective import Objective
from sweep.results.cells import CellResult
from sweep.results.records import Cell, Champion, Trial
from sweep.results.wording.gain import amount
from sweep.study.plan import Flags
from sweep.transform.flags.parse import combine
from sweep.transform.flags.recipe import recipe_of

Won = tuple[CellResult, Champion]
"""A cell, and its best champion."""


class Obstacle(Enum):
    UNTRIED = auto()
    WRONG = auto()
    FAILS = auto()
    MISSES = auto()
    UNCONFIRMED = auto()
    UNSCORED = auto()


@dataclass(frozen=True)
class Showing:
    """How the winner of one size fares at another."""

    there: Won
    ratio: float | None = None
    """Over that size's own winner."""
    obstacle: Obstacle | None = None
    """Why it cannot be used there, or why that is not known."""

    def is_within(self, threshold: float) -> bool:
        return not self.obstacle and self.ratio is not None and self.ratio <= 1 + threshold


@dataclass(frozen=True)
class Pick:
    targets: Sequence[Won]
    """The one to ship first."""
    other_sizes: Sequence[Showing] = ()
    for_every_size: bool = False


def picks(results: Sequence[CellResult], threshold: float) -> Iterator[Pick]:
    """For each model that has a champion; for each of its sizes, unless one folder serves all."""
    families = grouped((result.cell.family or result.cell.model, result) for result in results)
    for family in families.values():
        sizes = ranked_targets(family)
        own = [
            Pick(found, list(_showings(found[0], [won for each in sizes for won in each])))
            for found in sizes
        ]
        leaders = [found[0][1] for found in sizes]
        is_whole = len(sizes) == len({result.cell.model for result in family}) > 1
        is_alike = len({best.target for best in leaders}) == 1
        can_serve = is_whole and is_alike and all(best.recommended for best in leaders)
        common = _for_every_size(own, threshold) if can_serve else None
        yield from [common] if common else own


def ranked_targets(results: Sequence[CellResult]) -> list[list[Won]]:
    """For each model that has a champion, its targets with the best first."""
    models: dict[str, list[Won]] = defaultdict(list)
    for result in results:
        models[result.cell.model] += [(result, result.best)] if result.best else []
    return [sorted(found, key=lambda won: _rank(*won)) for found in models.values() if found]


def _rank(result: CellResult, best: Champion) -> tuple[bool, bool, float, float]:
    """Figures from different cells decide only where the champions were not timed in turns."""
    objective, baseline = result.cell.objective, result.baseline
    usual = amount(baseline, objective) if baseline else None
    own = best.median_ms if objective is Objective.LATENCY else usual and usual * (best.ratio or 1)
    in_turns = best.in_turns.ratio if best.in_turns else math.inf
    return not best.recommended, best.emulated, in_turns, own or math.inf


def winners_at_other_sizes(cell: Cell, results: Sequence[CellResult]) -> tuple[Flags, ...]:
    found = (
        other.flags_of(other.best)
        for other in results
        if (other.cell.family, other.cell.target) == (cell.family, cell.target)
        if other.cell.model != cell.model and other.best and other.best.recommended
    )
    return tuple(dict.fromkeys(filter(None, found)))


def _for_every_size(own: Sequence[Pick], threshold: float) -> Pick | None:
    """The winner that is furthest from losing anywhere, if it is within the threshold of all."""
    free = (pick for pick in own if _is_one_file(*pick.targets[0]))
    good = [pick for pick in free if all(s.is_within(threshold) for s in pick.other_sizes)]
    # Of equals the last: sizes are mostly listed upwards, and the largest calibrates best.
    best = min(good[::-1], key=lambda p: max(s.ratio or 1 for s in p.other_sizes), default=None)
    return best and Pick(best.targets, best.other_sizes, for_every_size=True)


def _is_one_file(result: CellResult, best: Champion) -> bool:
    """A calibrated recipe is another model at each size, whose accuracy says nothing of this."""
    recipe = recipe_of(combine(result.cell.baseline_flags, best.flags))
    return not best.pinned and not (recipe and recipe.calibrates)


def _showings(winner: Won, family: Sequence[Won]) -> Iterator[Showing]:
    """At each of the other sizes on its target."""
    home, best = winner
    flags = home.flags_of(best)
    for there in (won for won in family if won[0] is not home and won[1].target == best.target):
        result, own = there
        if set(flags) == set(result.flags_of(own)):
            yield Showing(there, 1.0)
        elif (trial := result.trial_of(flags)) is None:
            yield Showing(there, obstacle=Obstacle.UNTRIED)
        else:
            yield Showing(there, _ratio(result, trial, own), _obstacle(trial, best.exact))


def _ratio(result: CellResult, trial: Trial, own: Champion) -> float | None:
    """A race's figure goes with a race's, and a confirmed one with a confirmed one."""
    if trial.status is not Status.TIMED or result.cell.void or not own.ratio:
        return None
    if trial is result.baseline:
        return 1 / own.ratio
    leader = result.trial_of(result.flags_of(own))
    if not trial.ratio_ci and trial.search and leader and leader.search and leader.search.ratio:
        return trial.search.ratio and trial.search.ratio / leader.search.ratio
    return trial.ratio and trial.ratio / own.ratio


def _obstacle(trial: Trial, exact: bool) -> Obstacle | None:
    accuracy = trial.accuracy
    if trial.status not in RAN:
        return Obstacle.WRONG if trial.status is Status.WRONG_OUTPUT else Obstacle.FAILS
    if accuracy and (accuracy.ruined or accuracy.meets is False):
        return Obstacle.MISSES
    if trial.search and trial.search.upheld is False:
        return Obstacle.UNCONFIRMED
    is_safe = exact or trial.hypothesis in (BASELINE, SAFE_BASELINE)
    return None if is_safe or (accuracy and accuracy.meets) else Obstacle.UNSCORED
