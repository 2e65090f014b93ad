"""A model at several sizes: how the winner of each fares at the others, in words."""

from collections.abc import Iterator

from sweep.results.records import Cell, Champion
from sweep.results.wording.accuracy import brief_accuracy
from sweep.results.wording.gain import gain_text, rate_text
from sweep.results.wording.text import duration
from sweep.study.across import Obstacle, Pick

_OBSTACLES = {
    Obstacle.UNTRIED: "was not tried",
    Obstacle.WRONG: "computes wrong outputs",
    Obstacle.FAILS: "does not run",
    Obstacle.MISSES: "misses the limit",
    Obstacle.UNCONFIRMED: "was not confirmed",
    Obstacle.UNSCORED: "has no measured accuracy",
    None: "has no figure",
}


def size_of(cell: Cell) -> str:
    """As in `sequence=16`, or `decode`."""
    return cell.model.removeprefix(f"{cell.family}[").removesuffix("]")


def tokens_text(cell: Cell, median_ms: float | None) -> str | None:
    if not (cell.tokens and median_ms):
        return None
    return f"{rate_text(1000 * cell.tokens / median_ms)} tokens/s"


def everywhere(pick: Pick) -> Iterator[str]:
    """The figures, at the other sizes, of a winner that suits them all."""
    home, best = pick.targets[0]
    for shown in pick.other_sizes:
        view, own = shown.there
        if set(view.flags_of(own)) != set(home.flags_of(best)):
            text = _against_the_best(view.cell, shown.ratio or 1)
        elif own.median_ms and not own.emulated:
            text = _figures(view.cell, own, own.median_ms)
        else:
            text = "is the choice too"
        trial = view.trial_of(home.flags_of(best))
        accuracy = trial.accuracy if trial and not best.exact else None
        text += f", at {brief_accuracy(accuracy)}" if accuracy else ""
        yield f"At {size_of(view.cell)}, it {text}."
    if not best.exact:
        yield "The other sizes' figures are of the same flags, built at those sizes."


def elsewhere(pick: Pick, threshold: float) -> Iterator[str]:
    """Why a winner is shipped for its own size alone."""
    best = pick.targets[0][1]
    for shown in pick.other_sizes if best.ratio else ():
        size, obstacle = size_of(shown.there[0].cell), _OBSTACLES[shown.obstacle]
        if shown.is_within(threshold):
            yield f"At {size}, this choice is as good as the best."
        elif shown.ratio and shown.ratio > 1 + threshold:
            also = "" if shown.obstacle in (None, Obstacle.UNSCORED) else f", and {obstacle}"
            loss = _against_the_best(shown.there[0].cell, shown.ratio)
            yield f"At {size}, this choice {loss}{also}."
        else:
            yield f"At {size}, this choice {obstacle}."
    if best.pinned and pick.other_sizes:
        yield "Its shapes are fixed, so it runs at this size alone."


def _against_the_best(cell: Cell, ratio: float) -> str:
    return f"has about {ratio:.2f}x the {cell.objective.noun} of the best there"


def _figures(cell: Cell, best: Champion, median_ms: float) -> str:
    rate = f" ({text})" if (text := tokens_text(cell, median_ms)) else ""
    gain = f", {gain_text(best.ratio, cell.objective)}" if best.ratio and best.ratio_ci else ""
    return f"takes {duration(median_ms)}{rate}{gain}"
