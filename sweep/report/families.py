"""A model at several sizes: how the winner of each fares at the others."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sweep.report.accuracy import brief_accuracy
from sweep.report.answer import REFERENCES, CellView
from sweep.report.gain import gain_text
from sweep.report.text import change, duration
from sweep.results.records import Cell, Champion, Status, Trial

Won = tuple[CellView, Champion]
"""A cell, and the champion that it recommends."""
_UNSCORED = "has no measured accuracy"


@dataclass(frozen=True)
class Showing:
    """How the winner of one size fares at another."""

    size: str
    ratio: float | None = None
    """Over that size's own winner."""
    obstacle: str | None = None
    """Why it cannot be used there, or why that is not known."""

    def is_within(self, threshold: float) -> bool:
        return not self.obstacle and self.ratio is not None and self.ratio <= 1 + threshold


def size_of(cell: Cell) -> str:
    """As in `sequence=16`, or `decode`."""
    return cell.model.removeprefix(f"{cell.family}[").removesuffix("]")


def tokens_text(cell: Cell, median_ms: float | None) -> str | None:
    if not (cell.tokens and median_ms):
        return None
    rate = 1000 * cell.tokens / median_ms
    return f"{rate:,.0f} tokens/s" if rate >= 100 else f"{rate:.3g} tokens/s"


def showings(winner: Won, family: Sequence[Won]) -> Iterator[Showing]:
    """At each of the other sizes."""
    home, best = winner
    for view, own in (each for each in family if each[0] is not home):
        size, flags = size_of(view.cell), home.flags_of(best)
        if set(flags) == set(view.flags_of(own)):
            yield Showing(size, 1.0)
        elif (trial := view.trial_of(flags)) is None:
            yield Showing(size, obstacle="was not tried")
        else:
            yield Showing(size, _ratio(view, trial, own), _obstacle(view, trial, best.exact))


def for_all_sizes(family: Sequence[Won], threshold: float) -> Won | None:
    """The winner that is furthest from losing anywhere, if it is within the threshold of all."""
    found = [(winner, list(showings(winner, family))) for winner in family if not winner[1].pinned]
    good = [(w, shown) for w, shown in found if all(s.is_within(threshold) for s in shown)]
    # Of equals the last: sizes are mostly listed upwards, and the largest calibrates best.
    return min(good[::-1], key=lambda each: max(s.ratio or 1 for s in each[1]))[0] if good else None


def everywhere(winner: Won, family: Sequence[Won]) -> Iterator[str]:
    """The figures, at the other sizes, of a winner that suits them all."""
    home, best = winner
    others = [each for each in family if each[0] is not home]
    for (view, own), shown in zip(others, showings(winner, family), strict=True):
        if set(view.flags_of(own)) != set(home.flags_of(best)):
            text = f"about {change(shown.ratio or 1)} against the best there"
        elif own.ratio and own.ratio_ci:
            text = f"{_figures(view, own)}, {gain_text(own.ratio, view.cell.objective)}"
        else:
            text = _figures(view, own)
        trial = view.trial_of(home.flags_of(best))
        accuracy = trial.accuracy if trial and not best.exact else None
        yield f"At {shown.size}: {text}{f'; {brief_accuracy(accuracy)}' if accuracy else ''}."
    if not best.exact:
        yield "The other sizes' figures are of the same flags, built at those sizes."


def elsewhere(winner: Won, family: Sequence[Won], threshold: float) -> Iterator[str]:
    """Why a winner is shipped for its own size alone."""
    best = winner[1]
    for shown in showings(winner, family) if best.ratio else ():
        if shown.is_within(threshold):
            yield f"At {shown.size}, this choice is as good as the best."
        elif shown.ratio and shown.ratio > 1 + threshold:
            also = "" if shown.obstacle in (None, _UNSCORED) else f", and {shown.obstacle}"
            loss = f"about {change(shown.ratio)} against the best there"
            yield f"At {shown.size}, this choice loses: {loss}{also}."
        else:
            yield f"At {shown.size}, this choice {shown.obstacle or 'has no figure'}."
    if best.pinned and len(family) > 1:
        yield "Its shapes are fixed, so it runs at this size alone."


def _figures(view: CellView, best: Champion) -> str:
    rate = tokens_text(view.cell, best.median_ms)
    return duration(best.median_ms or 0) + (f" ({rate})" if rate else "")


def _ratio(view: CellView, trial: Trial, own: Champion) -> float | None:
    """A race's figure goes with a race's, and a confirmed one with a confirmed one."""
    if trial.status is not Status.TIMED or view.cell.void or not own.ratio:
        return None
    if trial is view.baseline:
        return 1 / own.ratio
    leader = view.trial_of(view.flags_of(own))
    if not trial.ratio_ci and trial.search and leader and leader.search and leader.search.ratio:
        return trial.search.ratio and trial.search.ratio / leader.search.ratio
    return trial.ratio and trial.ratio / own.ratio


def _obstacle(view: CellView, trial: Trial, exact: bool) -> str | None:
    accuracy = trial.accuracy
    if trial.status is Status.WRONG_OUTPUT:
        return "computes wrong outputs"
    if trial.status not in (Status.TIMED, Status.ESTIMATED):
        return "does not run"
    if accuracy and (accuracy.ruined or accuracy.meets is False):
        return "misses the limit"
    if trial.search and trial.search.upheld is False:
        return "was not confirmed"
    if not (exact or trial.hypothesis in REFERENCES or (accuracy and accuracy.meets)):
        return _UNSCORED
    return None
