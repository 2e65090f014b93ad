"""The arithmetic of shapes and permutations. None stands for the size of a dynamic axis."""

import math
from collections.abc import Sequence
from typing import cast

Shape = tuple[int | None, ...]

MAX_LOW_RANK = 5
"""The highest rank that Qualcomm's HTP takes."""


def static(shape: Shape | None) -> tuple[int, ...] | None:
    return None if shape is None or None in shape else cast(tuple[int, ...], shape)


def size_of(shape: Shape | None, axis: int) -> int | None:
    """None unless the shape has that axis, and its size is known and positive."""
    size = shape[axis] if shape and -len(shape) <= axis < len(shape) else None
    return size if size and size > 0 else None


def permutation(perm: Sequence[int] | None, shape: Shape | None) -> tuple[int, ...] | None:
    """A Transpose's `perm`, which reverses the axes if absent. None if unknown or invalid."""
    if perm is None:
        return None if shape is None else tuple(reversed(range(len(shape))))
    is_valid = isinstance(perm, Sequence) and (shape is None or len(shape) == len(perm))
    return tuple(perm) if is_valid and set(perm) == set(range(len(perm))) else None


def is_identity(perm: Sequence[int]) -> bool:
    return list(perm) == list(range(len(perm)))


def is_idle(shape: Shape | None, perm: Sequence[int]) -> bool:
    """Whether a Transpose keeps the order of the axes that may be longer than 1."""
    order = [axis for axis in perm if shape is None or shape[axis] != 1]
    return order == sorted(order)


def merge_axes(shape: Shape, perm: Sequence[int]) -> tuple[Shape, tuple[int, ...]]:
    """The same Transpose at its lowest rank: unit axes dropped, and fellow travellers merged."""
    kept = [axis for axis, size in enumerate(shape) if size != 1]
    groups: list[list[int]] = []
    for position in (kept.index(axis) for axis in perm if shape[axis] != 1):
        if groups and groups[-1][-1] == position - 1:
            groups[-1].append(position)
        else:
            groups.append([position])
    sources = sorted(groups)
    sizes = (static(tuple(shape[kept[position]] for position in group)) for group in sources)
    merged = tuple(None if group is None else math.prod(group) for group in sizes)
    return merged or (1,), tuple(sources.index(group) for group in groups) or (0,)


def reshape_target(shape: Shape | None) -> list[int] | None:
    """The constant that reshapes to `shape`. It can leave one axis open, and 0 means "copy"."""
    if shape is None or shape.count(None) > 1 or 0 in shape:
        return None
    return [-1 if size is None else size for size in shape]
