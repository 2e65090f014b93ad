"""What the rewrites share. Each matches, checks and replaces, and a failed check says why."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import onnx_ir as ir

from sweep.transform.editor import Editor, Input
from sweep.transform.queries import source

M = TypeVar("M")
TOO_DYNAMIC = "too many sizes are dynamic (give them with --dim)"


@dataclass(frozen=True, slots=True)
class Rewritten:
    changed: int
    notes: tuple[str, ...] = ()
    """What matched but was left alone, and why."""


class MismatchError(Exception):
    """A long match has failed. Its text says why."""


def require(condition: bool, reason: str) -> None:
    if not condition:
        raise MismatchError(reason)


def rewrite_each(
    what: str, matches: Iterable[M], check: Callable[[M], str | None], replace: Callable[[M], Any]
) -> Rewritten:
    """`check` gives the reason for leaving a match alone. It sees all before any is replaced."""
    reasons = [(match, check(match)) for match in matches]
    passed = [match for match, reason in reasons if not reason]
    for match in passed:
        replace(match)
    return Rewritten(len(passed), left_alone(what, (why for _, why in reasons if why)))


def left_alone(what: str, reasons: Iterable[str]) -> tuple[str, ...]:
    """A note for each distinct reason."""
    return tuple(
        f"Left {count} {what}{'' if count == 1 else 's'} alone: {reason}."
        for reason, count in Counter(reasons).items()
    )


@dataclass(frozen=True)
class Writer:
    """The editor at one node, before which it adds others."""

    editor: Editor
    node: ir.Node

    @property
    def elem_type(self) -> int:
        """Of the node's first input; 0 where it is unknown."""
        return self.editor.fact(source(self.node)).elem_type

    def number(self, value: float) -> np.ndarray:
        return np.array(value, ir.DataType(self.elem_type).numpy())

    def op(self, op_type: str, *inputs: Input, **attributes: Any) -> ir.Value:
        return self.editor.add(self.node, op_type, *inputs, **attributes)

    def reshape(self, value: ir.Value, sizes: Sequence[int]) -> ir.Value:
        return self.op("Reshape", value, list(sizes))

    def slice(self, value: ir.Value, start: int, end: int, axis: int, step: int = 1) -> ir.Value:
        return self.op("Slice", value, [start], [end], [axis], [step])

    def replace(self, op_type: str, *inputs: Input, **attributes: Any) -> ir.Node:
        return self.editor.replace(self.node, op_type, *inputs, **attributes)
