"""Finding where a session parts from its reference, and the smallest piece that shows it."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from sweep.explanation.pieces import Pair, Piece, PieceResult
from sweep.graph import walk
from sweep.graph.index import Index


@dataclass(frozen=True)
class Parting:
    tensor: str
    outcome: PieceResult
    error_before: float | None
    sessions: int


def first_parting(pair: Pair) -> Parting | None:
    """Bisect for the shortest beginning of the graph that is wrong. None if the whole is right.

    A beginning gives every tensor that the rest still needs, so a fault on any branch shows.
    """
    ends = [index for index, node in enumerate(pair.nodes) if pair.shared.intersection(node.output)]
    if not ends or not pair.is_wrong(wrong := pair.compare(_beginning(pair, ends[-1]))):
        return None
    low, high, before, tried = -1, len(ends) - 1, None, 1
    while high - low > 1:
        middle, tried = (low + high) // 2, tried + 1
        outcome = pair.compare(_beginning(pair, ends[middle]))
        if pair.is_wrong(outcome):
            high, wrong = middle, outcome
        else:
            low, before = middle, outcome.worst[1].error
    return Parting(wrong.worst[0], wrong, before, sessions=2 * tried)


def _beginning(pair: Pair, last: int) -> Piece:
    made = [name for node in pair.nodes[: last + 1] for name in node.output if name in pair.shared]
    inside = {id(node) for node in pair.subject.scope.needed_for(made)}
    later = {name for node in pair.nodes if id(node) not in inside for name in walk.reads(node)}
    live = later | pair.outputs | {made[-1]}
    return Piece(tuple(name for name in made if name in live), padded=pair.pads)


def smallest_piece(pair: Pair, parting: Parting) -> PieceResult:
    """Bisect for the fewest nodes before the wrong tensor that are wrong on right inputs."""
    best, tensor = parting.outcome, parting.tensor
    if tensor not in best.expected:  # An item of a sequence.
        return best
    expected = {tensor: best.expected[tensor]}
    for padded in dict.fromkeys((False, best.piece.padded)):
        if _shows(pair, best, alone := pair.compare(Piece((tensor,), padded=padded), expected)):
            best = alone
            break
    else:
        return best
    if pair.rescaled:  # The reference's tensors are not what its inner nodes expect.
        return best
    nearest = [name for name in _nearest_first(pair.subject.scope, tensor) if name in pair.shared]
    low, high = 0, len(nearest)  # It shows when the first `high` are computed, and not `low`.
    while high - low > 1:
        middle = (low + high) // 2
        outcome = pair.compare(_computing(pair, best.piece, nearest[middle:]), expected)
        if _shows(pair, best, outcome):
            high, best = middle, outcome
        else:
            low = middle
    return best


def _shows(pair: Pair, fault: PieceResult, outcome: PieceResult) -> bool:
    return pair.is_wrong(outcome) and outcome.fails == fault.fails


def _nearest_first(index: Index, tensor: str) -> list[str]:
    """The tensor and those that it comes from, by their longest way to it."""
    distances = {tensor: 0}
    for node in reversed(index.needed_for([tensor])):
        own = max(distances.get(name, 0) for name in node.output)
        distances |= {name: max(distances.get(name, 0), own + 1) for name in walk.reads(node)}
    return sorted(distances, key=distances.__getitem__)


def _computing(pair: Pair, piece: Piece, given: Collection[str]) -> Piece:
    """The piece, fed the reference's values of those given tensors that either side reads."""
    stops = set(given)
    sides = pair.subject.scope, pair.reference.scope
    kept = [node for side in sides for node in side.needed_for(piece.outputs, stops)]
    made = {name for node in kept for name in node.output}
    read = sorted({name for node in kept for name in walk.reads(node)} & stops - made)
    return replace(piece, fed=pair.values(read) if read else {})
