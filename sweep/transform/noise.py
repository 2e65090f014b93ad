"""Replacing a model's random draws by fixed noise, so that its variants can be compared.

A `seed` attribute fixes only a sequence within one session, and ONNX Runtime's global seed mixes
in a node's index, which optimization changes. So each draw becomes a lookup in a table of its own.
"""

import copy
import json
import math
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx import ModelProto, helper
from pydantic import PositiveInt, TypeAdapter, ValidationError

from sweep.graph import ir_files, walk
from sweep.graph.limits import GraphError
from sweep.transform.editor import Editor
from sweep.transform.queries import MICROSOFT, source, subgraphs
from sweep.transform.rewrites.editing import Writer

_NUMBERS, _STATED = "sweep.draws", TypeAdapter(dict[str, PositiveInt])
_TABLE_SIZE = 65_521  # A prime, so that no rows of a larger draw are equal.
_RANGE_SINCE, _ALLOW_ZERO_SINCE, _CAST_LIKE_SINCE = 11, 14, 15
_FLOAT = ir.DataType.FLOAT
_NORMAL, _UNIFORM, _CLASSES, _DROPOUT = range(4)
_KINDS = {
    "RandomNormal": _NORMAL,
    "RandomNormalLike": _NORMAL,
    "RandomUniform": _UNIFORM,
    "RandomUniformLike": _UNIFORM,
    "Bernoulli": _UNIFORM,  # Which ONNX Runtime spells out as a RandomUniformLike.
    "Multinomial": _CLASSES,
    "Dropout": _DROPOUT,
}


def with_fixed_noise(light: ModelProto) -> ModelProto | None:
    """A light model with the same weights, in the same places. None if it draws nothing."""
    editor = _editor(light)
    # All are set up before any is applied, since types are inferred from the graph as it was.
    replacements = [_Replacement(editor, *draw) for draw in _numbers(editor).items()]
    for replacement in replacements:
        replacement.apply()
    return ir_files.to_proto(editor.model) if replacements else None


def with_draws_of(source: ModelProto, derived: ModelProto) -> ModelProto:
    """The derived model, with its source's numbers for the draws: a fusion may reorder them."""
    marked = copy.deepcopy(derived)
    with suppress(GraphError):  # Then it gets no fixed noise either.
        numbers = {node.outputs[0].name: n for node, n in _numbers(_editor(source)).items()}
        if max(numbers.values(), default=0) > 1:
            stated = {entry.key: entry.value for entry in marked.metadata_props}
            helper.set_model_props(marked, stated | {_NUMBERS: json.dumps(numbers)})
    return marked


def _editor(light: ModelProto) -> Editor:
    return Editor(ir_files.from_proto(walk.without_functions(copy.deepcopy(light))))


def _numbers(editor: Editor) -> dict[ir.Node, int]:
    """Each draw's number among those of its kind: as the model states, or else by its place."""
    stated = {}
    with suppress(ValidationError):
        stated = _STATED.validate_json(editor.model.metadata_props.get(_NUMBERS, "{}"))
    draws = [node for node in _from_outputs(editor.model.graph) if _draws(editor, node)]
    keys = {node: (_KINDS[node.op_type], node.outputs[0].name or "") for node in draws}
    numbers = {key: stated[key[1]] for key in keys.values() if key[1] in stated}
    for kind, name in keys.values():
        taken = {number for key, number in numbers.items() if key[0] == kind}
        numbers.setdefault((kind, name), next(n for n in count(1) if n not in taken))
    return {node: numbers[key] for node, key in keys.items()}


def _draws(editor: Editor, node: ir.Node) -> bool:
    if node.op_type not in _KINDS or walk.domain(node.domain):
        return False
    if node.op_type != "Dropout":
        return True
    if len(node.inputs) < 3 or node.inputs[2] is None:
        return False
    training = editor.fact(node.inputs[2]).array()
    return training is None or bool(training.any())


def _from_outputs(graph: ir.Graph) -> Iterator[ir.Node]:
    """An order that names, the file's order, dead nodes and folded shapes do not change."""
    seen: set[ir.Node] = set()
    roots: deque[ir.Value | None] = deque(graph.outputs)
    while roots:
        pending = [roots.popleft()]
        while pending:
            value = pending.pop()
            if value is None or (node := value.producer()) is None or node in seen:
                continue
            seen.add(node)
            yield node
            reads = [*node.inputs, *(output for body in subgraphs(node) for output in body.outputs)]
            if node.op_type in ("Shape", "Size", "RandomNormalLike", "RandomUniformLike"):
                roots += reads
            else:
                pending += reversed(reads)


class _Replacement:
    """The nodes that stand in for one draw, in operators that every opset has."""

    def __init__(self, editor: Editor, node: ir.Node, number: int) -> None:
        self.editor, self.node, self.op = editor, node, Writer(editor, node).op
        self.generator = np.random.default_rng([_KINDS[node.op_type], number])
        inferred = editor.fact(source(node)).elem_type if node.inputs else None
        self.elem_type = node.attributes.get_int("dtype") or inferred

    def apply(self) -> None:
        spell = {"Dropout": self.dropout, "Multinomial": self.classes, "Bernoulli": self.coins}
        results = spell.get(self.node.op_type, self.numbers)()
        for old, new in zip(self.node.outputs, results, strict=False):
            self.editor.succeed(old, new)
        assert self.node.graph is not None
        self.node.graph.remove(self.node, safe=True)

    def numbers(self) -> list[ir.Value]:
        get = self.node.attributes.get_float
        if _KINDS[self.node.op_type] == _NORMAL:
            table = self.generator.normal(get("mean", 0.0), abs(get("scale", 1.0)), _TABLE_SIZE)
        else:
            low, high = get("low", 0.0), get("high", 1.0)
            table = low + (high - low) * self.uniform()
        if self.node.inputs:
            return [self.typed(self.like(table, source(self.node)))]
        shape = self.node.attributes.get_ints("shape", ())
        noise = self.look_up(table, self.constant(shape), self.constant(math.prod(shape)))
        return [self.op("Cast", noise, to=self.node.attributes.get_int("dtype", _FLOAT))]

    def coins(self) -> list[ir.Value]:
        """As ONNX's function for it does, and so ONNX Runtime: 1 where the noise is greater."""
        chance = source(self.node)
        heads = self.op("Greater", self.like(self.uniform(), chance), self.floats(chance))
        return [self.typed(heads)]

    def classes(self) -> list[ir.Value]:
        """The largest of the logits plus Gumbel noise is a fair draw from their softmax."""
        get = self.node.attributes.get_int
        rows = self.op("Reshape", self.floats(source(self.node)), self.constant([0, 1, -1]))
        logits = self.op("Tile", rows, self.constant([1, get("sample_size", 1), 1]))
        noisy = self.op("Add", logits, self.like(self.generator.gumbel(size=_TABLE_SIZE), logits))
        picked = self.op("ArgMax", noisy, axis=2, keepdims=0)
        return [self.op("Cast", picked, to=get("dtype", ir.DataType.INT32))]

    def dropout(self) -> list[ir.Value]:
        data, given, training = self.node.inputs
        assert data is not None and training is not None
        ratio = self.constant(0.5, np.float32) if given is None else self.floats(given)
        ratio = self.op("Mul", ratio, self.floats(training))
        kept = self.op("Not", self.op("Less", self.like(self.uniform(), data), ratio))
        share = self.op("Sub", self.constant(1, np.float32), ratio)
        factors = self.typed(self.op("Div", self.floats(kept), share))
        return [self.op("Mul", data, factors), kept]

    def uniform(self) -> np.ndarray:
        return self.generator.random(_TABLE_SIZE, np.float32)

    def like(self, table: np.ndarray, value: ir.Value) -> ir.Value:
        return self.look_up(table, self.op("Shape", value), self.op("Size", value))

    def look_up(self, table: np.ndarray, shape: ir.Value, length: ir.Value) -> ir.Value:
        size = self.constant(_TABLE_SIZE)
        places = self.op("Range", self.constant(0), length, self.constant(1))
        if self.editor.opset < _RANGE_SINCE and (counter := places.producer()):
            counter.domain = MICROSOFT
            self.editor.model.opset_imports.setdefault(counter.domain, 1)
        wrapped = self.op("Sub", places, self.op("Mul", self.op("Div", places, size), size))
        flat = self.op("Gather", self.constant(table, np.float32), wrapped)
        keeps_zeros = {"allowzero": 1} if self.editor.opset >= _ALLOW_ZERO_SINCE else {}
        return self.op("Reshape", flat, shape, **keeps_zeros)

    def typed(self, value: ir.Value) -> ir.Value:
        """In the node's `dtype`, or else in that of its input."""
        if not self.elem_type and self.editor.opset >= _CAST_LIKE_SINCE:
            return self.op("CastLike", value, source(self.node))
        return self.op("Cast", value, to=self.elem_type or _FLOAT)

    def floats(self, value: ir.Value) -> ir.Value:
        return self.op("Cast", value, to=_FLOAT)

    def constant(self, values: Any, dtype: type = np.int64) -> ir.Value:
        return self.editor.initializer(np.asarray(values, dtype), self.node)
