"""Finding the optimizers that break a model."""

from collections.abc import Callable, Sequence


def culprits(names: Sequence[str], cured: Callable[[Sequence[str]], bool]) -> tuple[str, ...]:
    """A smallest set of `names` whose holding off cures a fault; empty if all of them do not.

    Each bisection finds one name that is needed, so a fault of two optimizers takes two.
    """
    if not cured(names):
        return ()
    needed: list[str] = []
    rest = list(names)
    while rest and not (needed and cured(needed)):
        low, high = 0, len(rest)  # Cured with the first `high` of the rest, not the first `low`.
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if cured([*needed, *rest[:middle]]) else (middle, high)
        needed.append(rest[low])
        rest = rest[:low]
    return tuple(sorted(needed))
