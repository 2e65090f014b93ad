"""The order of a search: what is known, placement, precision and its repair, then small changes."""

from collections.abc import Generator, Sequence
from dataclasses import replace

from sweep.flags.fixes import fixes_for
from sweep.flags.parse import combine, is_precision, keeps_layer
from sweep.results.records import Trial
from sweep.search.leaderboard import Leaderboard, trades_accuracy
from sweep.search.repair import repair
from sweep.search.space import Flags, Round, Space, Stage

_LEVERS_A_ROUND = 4


def next_round(space: Space, board: Leaderboard) -> Round | None:
    """What to try after these trials, or None if nothing is left worth trying.

    The stages are played from their start. A round that has its trials is answered with them,
    and the stages see no others, so they take the same way each time and in a resumed run.
    """
    seen = [board.baseline]
    stages = _stages(space, board.only(seen))
    try:
        asked = next(stages)
        while True:
            found = [board.find(flags) for flags in asked.hypotheses]
            if new := [f for f, trial in zip(asked.hypotheses, found, strict=True) if not trial]:
                return replace(asked, hypotheses=tuple(dict.fromkeys(new)))
            names = {trial.hypothesis for trial in (*seen, *filter(None, found))}
            seen = [t for t in board.trials if t.hypothesis in names or t.same_as in names]
            asked = stages.send(board.only(seen))
    except StopIteration:
        return None


def _stages(space: Space, board: Leaderboard) -> Stage:
    board = yield Round("what won at another size", space.at_other_sizes)
    if space.settled is not None:
        # The weights may be other ones now, and need no layer kept.
        plain = tuple(flag for flag in space.settled if not keeps_layer(flag))
        board = yield Round("what won here before", (space.settled,))
        board = yield Round("what won here before", (plain,))
        if board.leader in map(board.find, (space.settled, plain)):
            return board
    for flags in space.known:
        board = yield Round("what has won before", (flags,))
    board, placed = yield from _fixes(space, board)
    board = yield from _recipes(space, board, placed)
    return (yield from _levers(space, board))


def _fixes(
    space: Space, board: Leaderboard
) -> Generator[Round, Leaderboard, tuple[Leaderboard, Trial]]:
    """Nodes that fall back cost more than any precision gains. Returns the best placed trial."""
    best = board.baseline
    fallback = best.placement.fallback_ops if best.placement else {}
    for fix in fixes_for(fallback, space.operators):
        flags = combine(best.flags, fix)
        board = yield Round("keeping nodes on the device", (flags,), best)
        if (trial := board.find(flags)) and board.beats(trial, best, by=0):
            best = trial
    return board, best


def _recipes(space: Space, board: Leaderboard, placed: Trial) -> Stage:
    """One at a time, each repaired at once, so that an early end still has an answer."""
    repaired: set[Flags] = set()
    for flags in (combine(placed.flags, recipe) for recipe in space.recipes):
        board = yield Round("a lower precision", (flags,))
        trial, precision = board.find(flags), tuple(filter(is_precision, flags))
        if trial and precision not in repaired and _needs_repair(board, trial):
            repaired.add(precision)
            board = yield from repair(space, board, trial)
    if _needs_repair(board, placed):  # An NPU's baseline is quantized already.
        board = yield from repair(space, board, placed)
    return board


def _needs_repair(board: Leaderboard, trial: Trial) -> bool:
    inaccurate = board.may_trade and trial.accuracy and not board.is_accurate(trial)
    return bool(inaccurate) and board.would_lead(trial)


def _levers(space: Space, board: Leaderboard) -> Stage:
    """Each on top of the leader, since they interact with it; then those that gained, together."""
    base = board.leader
    levers = [
        each for each in space.levers(base.flags) if board.may_trade or not trades_accuracy(each)
    ]
    tries = list(dict.fromkeys(combine(base.flags, lever) for lever in levers))
    for start in range(0, len(tries), _LEVERS_A_ROUND):
        board = yield Round("small changes", tuple(tries[start : start + _LEVERS_A_ROUND]), base)
    gains = _gains(board, base, tries)
    best = gains[0] if gains else base
    for gain in gains[1:]:
        # One more at a time, so that a change which only seemed to gain is left out again.
        together = combine(gain.flags, set(best.flags) - set(base.flags))
        board = yield Round("the gains together", (together,), best)
        best = next(iter(_gains(board, best, [together])), best)
    return board


def _gains(board: Leaderboard, base: Trial, tries: Sequence[Flags]) -> list[Trial]:
    """The largest first. Half the threshold counts, since such gains add up."""
    trials = {trial.hypothesis: trial for trial in map(board.find, tries) if trial}
    faster = (t for t in trials.values() if board.beats(t, base, board.threshold / 2))
    fit = (t for t in faster if board.is_fit(t) or not board.is_fit(base))
    return sorted(fit, key=board.cost)
