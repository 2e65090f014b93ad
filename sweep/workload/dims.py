"""Checking what the user gave as `--dim`, or as `dims` in a catalog or in Python."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral

from sweep.errors import SweepError, unknown
from sweep.workload.shapes import OpenAxes

Dims = Mapping[str, int | Sequence[int]]
"""A size for each axis, or a list of sizes."""


def split_dims(dims: Dims) -> tuple[dict[str, int], dict[str, tuple[int, ...]]]:
    """The axes that have one size, and those that have several."""
    lists = {name: _sizes(name, given) for name, given in dims.items()}
    return (
        {name: sizes[0] for name, sizes in lists.items() if len(sizes) == 1},
        {name: sizes for name, sizes in lists.items() if len(sizes) > 1},
    )


def one_size(dims: Dims | None) -> dict[str, int]:
    single, lists = split_dims(dims or {})
    if lists:
        raise SweepError(
            f"--dim lists several sizes for '{next(iter(lists))}', and this command takes one. "
            "Give one, or time them all with `sweep run` or `sweep tune`."
        )
    return single


def require_axes(names: Iterable[str], models: Sequence[OpenAxes]) -> None:
    """Each name has to suit one of the models."""
    for name in names:
        if not any(axes.has(name) for axes in models):
            known = [each for axes in models for each in axes.names]
            raise SweepError(
                f"--dim: {unknown('axis', name, known)}"
                if known
                else f"--dim {name} names no axis, since the shapes are fixed. Leave it out."
            )


def _sizes(name: str, given: object) -> tuple[int, ...]:
    sizes = list(given) if isinstance(given, Iterable) else [given]
    whole = [int(s) for s in sizes if isinstance(s, Integral) and not isinstance(s, bool)]
    if not sizes or len(whole) < len(sizes) or min(whole) < 0:
        raise SweepError(
            f"The size of '{name}' is {given!r}. Give a whole number from 0 up, or a list of them."
        )
    return tuple(dict.fromkeys(whole))
