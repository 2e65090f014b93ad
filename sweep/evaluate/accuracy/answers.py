"""What an output is taken for on a sample: its answers for `top1`, and its point for `rank`.

A softmax, a last layer with weights or a plain vector answers along its classes, and a sigmoid by
each value's side of 0.5. Integers and strings are each right or wrong. Only where a limit asks for
`top1` does a logit answer by its side of 0, and any other output along its likeliest axis. An
embedding or a state answers only if that limit finds no output of another kind.

Embeddings and single numbers always have a `rank`, states, integers and strings never, and the
others where a limit asks for it.
"""

from dataclasses import dataclass

import numpy as np

from sweep.evaluate.accuracy.meanings import Kind, Meaning
from sweep.evaluate.rows import Array, Outputs
from sweep.evaluate.scales import scores_among

_BOX_SIZE, _COLOURS = 4, 3
_MOST_LABELS = 32  # Bytes with more distinct values are pixels or quantized numbers.
_NO_CLASSES = (Kind.EMBEDDING, Kind.STATE)


@dataclass(frozen=True)
class Answers:
    """Where there are several ways to read them, the worst agreement counts."""

    axes: tuple[int, ...] = ()
    """The largest value along such an axis is an answer."""
    thresholds: tuple[float, ...] = ()
    """Each value's side of these is one."""
    are_labels: bool = False
    """Each value is one, and is only right or wrong."""

    def __bool__(self) -> bool:
        return bool(self.axes or self.thresholds or self.are_labels)

    def __str__(self) -> str:
        ways = ["labels"] * self.are_labels
        ways += [f"classes along axis {axis}" for axis in self.axes]
        ways += [f"decisions at {threshold:g}" for threshold in self.thresholds]
        return " or ".join(ways)


def answers_of(want: Outputs, meanings: dict[str, Meaning], *, asked: bool) -> dict[str, Answers]:
    """Where a limit has `asked` for top-1, of every output that may hold classes, or else all."""
    found = {name: _answers(array, meanings[name], asked) for name, array in want.items()}
    if asked and not any(found.values()) and all(m.kind in _NO_CLASSES for m in meanings.values()):
        return {name: _answers(array, Meaning(), asked) for name, array in want.items()}
    return found


def _answers(want: Array, meaning: Meaning, asked: bool) -> Answers:
    kind, shape = meaning.kind, want.shape
    if kind is Kind.LABELS or not _is_numeric(want, kind):
        return Answers(are_labels=True)
    if kind in _NO_CLASSES or not want.size or (kind is Kind.LIKELY_EMBEDDING and not asked):
        return Answers()
    is_single = meaning.classes == 1 or want.size == 1
    if kind is Kind.SIGMOID or (kind is Kind.SOFTMAX and is_single):
        return Answers(thresholds=(0.5,) if want.dtype.kind == "f" else ())
    if kind in (Kind.LOGITS, Kind.SOFTMAX):
        if is_single:  # A vector of such logits may be a choice among its places.
            return Answers(_plain_axis(shape), (0.0,) * asked)
        axes = _class_axes(shape, meaning) or _plain_axis(shape) or _likely_axis(shape)
        is_box = len(shape) == 3 and axes == (2,) and shape[2] == _BOX_SIZE
        is_image = len(shape) > 3 and axes == (1,) and shape[1] == _COLOURS
        return Answers(axes if asked or kind is Kind.SOFTMAX or not (is_box or is_image) else ())
    if meaning.is_listed or (want.squeeze().ndim > 1 and scores_among(want)):
        return Answers()  # The largest value of a detection is no answer.
    if not asked:
        return Answers(_plain_axis(shape))
    axes = _plain_axis(shape) or _likely_axis(shape)
    may_be_probabilities = want.min() >= 0 and want.max() <= 1
    return Answers(axes, (0.5,) * bool(may_be_probabilities) if axes else (0.0, 0.5))


def _is_numeric(array: Array, kind: Kind) -> bool:
    if array.dtype not in (np.int8, np.uint8):
        return array.dtype.kind == "f"
    return kind is not Kind.UNKNOWN or len(np.unique(array)) > _MOST_LABELS


def _class_axes(shape: tuple[int, ...], meaning: Meaning) -> tuple[int, ...]:
    axes = [a for a, size in enumerate(shape) if size > 1 and meaning.classes in (None, size)]
    own = meaning.axis % len(shape)
    return (own,) if own in axes else tuple(axes) if meaning.classes else ()


def _plain_axis(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Of a vector or a table."""
    axes = tuple(axis for axis, size in enumerate(shape) if size > 1 and (axis or len(shape) == 1))
    return axes if len(axes) == 1 else ()


def _likely_axis(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The last, but for a map with its channels first."""
    is_map = (
        len(shape) > 3 and shape[1] != shape[2] and (shape[-1] == shape[-2] or shape[1] < shape[-1])
    )
    axis = 1 if is_map else len(shape) - 1
    return (axis,) if shape and shape[axis] > 1 else ()
