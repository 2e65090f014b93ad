"""What a graph does with its inputs: the tables they index, the shapes they steer."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import onnx
from onnx import NodeProto, TensorProto, numpy_helper

from sweep.graph import walk
from sweep.graph.index import Index
from sweep.graph.layout import size_of

_FIRST = (0,)
# Operators that hand on the values of these inputs, if rearranged.
_CARRIES = {
    **dict.fromkeys(("Cast", "CastLike", "Identity", "Reshape", "Flatten", "Transpose"), _FIRST),
    **dict.fromkeys(("Squeeze", "Unsqueeze", "Expand", "Tile", "Slice", "Split", "Pad"), _FIRST),
    **dict.fromkeys(("Gather", "GatherND", "Compress", "Clip", "Abs"), _FIRST),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), _FIRST),
    **dict.fromkeys(("Add", "Min", "Max"), (0, 1)),
    "Where": (1, 2),
    "Concat": range(2**31),
}
_KEEPS_SHAPE = ("Cast", "Identity", "QuantizeLinear", "DequantizeLinear")
# For each operator, the inputs that are indices, and the input that is their table.
_INDEXES = {
    **{op: {1: 0} for op in ("Gather", "GatherElements", "GatherBlockQuantized")},
    **{op: {1: 0} for op in ("GatherND", "ScatterND", "ScatterElements")},
    **{op: {0: 2, 1: 4, 8: 3} for op in ("EmbedLayerNormalization", "QEmbedLayerNormalization")},
    "RotaryEmbedding": {1: 2, 3: 1},  # Microsoft's operator and the standard one.
}
# Inputs that take only certain values: shapes, bounds, counts and divisors.
_STEERS = {
    **dict.fromkeys(("Reshape", "Expand", "Tile", "TopK", "Pad", "Split", "Div", "Mod"), (1,)),
    **dict.fromkeys(("ConstantOfShape", "Loop"), _FIRST),
    "Range": (0, 1, 2),
    "Resize": (1, 2, 3),
    "Upsample": (1,),
    "NonMaxSuppression": (2, 3, 4),
    "Slice": (1, 2, 3, 4),
}
ORDERS = ("Less", "LessOrEqual", "Greater", "GreaterOrEqual")
_NUMBERS = (
    TensorProto.INT32,
    TensorProto.INT64,
    TensorProto.FLOAT,
    TensorProto.DOUBLE,
    TensorProto.FLOAT16,
)
_LONGEST_SETTING = 8
_SMALLEST_POSITION_TABLE = 8  # Shorter constants are lists of sizes.


@dataclass(frozen=True)
class Use:
    """What the values of one input do."""

    indexes: bool
    limit: int | None  # As indices they stay below this, where a table's size is known.
    steers: bool
    resizes: bool = False  # They are the scales of a Resize.
    equals: tuple[float, ...] = ()  # The constants that they are tested to equal.
    compared: tuple[float, ...] = ()  # Those, and the ones that they are tested to pass.

    def is_exact(self, shape: tuple[int, ...]) -> bool:
        """Whether they are a choice and no measurement, so that a nearby value means another."""
        is_setting = math.prod(shape) <= _LONGEST_SETTING
        return self.indexes or (is_setting and (self.steers or bool(self.compared)))


class Uses(Index):
    """The flow of values through a graph, its subgraphs and its functions. Reads no weights."""

    def __init__(self, model: onnx.ModelProto) -> None:
        super().__init__(model)
        self._functions = {(f.domain, f.name): f for f in model.functions}
        self.outputs = {value.name for value in model.graph.output}
        self._shapes = {
            value.name: tuple(dim.dim_value for dim in value.type.tensor_type.shape.dim)
            for graph in walk.all_graphs(model)
            for value in (*graph.input, *graph.value_info)
        }
        self._arguments = {
            parameter: name
            for node in self.listed
            for slot, name in enumerate(node.input)
            for parameter in self._parameters(node, slot)
        }

    def of(self, name: str) -> Use:
        limits, steers, resizes, tests = [], False, False, []
        for node, slot, offset in self._reached(name):
            steers |= slot in _STEERS.get(node.op_type, ())
            resizes |= _is_scales(node, slot)
            is_test = node.op_type in ("Equal", *ORDERS)
            if is_test and (number := self.scalar(_input(node, 1 - slot))) is not None:
                tests.append((node.op_type, number - offset))
            if (table := _INDEXES.get(node.op_type, {}).get(slot)) is not None:
                rows = self.size(_input(node, table), walk.attribute(node, "axis", 0))
                limits.append(rows and max(1, rows - offset))
        return Use(
            indexes=bool(limits),
            limit=min(filter(None, limits), default=None),
            steers=steers,
            resizes=resizes,
            equals=tuple(sorted({number for test, number in tests if test == "Equal"})),
            compared=tuple(sorted({number for _, number in tests})),
        )

    def scalar(self, name: str) -> float | None:
        """The value of a constant that is one finite number; an int if its type is."""
        tensor = self.tensors.get(self._source(name))
        if tensor is None or tensor.external_data or any(size != 1 for size in tensor.dims):
            return None
        try:
            number = numpy_helper.to_array(tensor).item() if tensor.data_type in _NUMBERS else None
        except ValueError:  # It lacks its data, which is for ONNX Runtime to report.
            return None
        return number if number is not None and math.isfinite(number) else None

    def fixed_size(self, name: str, axis: int, rank: int) -> int | None:
        """The size that the weights of the first layer demand of an input's axis."""
        for node, slot in self.readers(name):
            weights = self._shape(_input(node, 1)) if slot == 0 else ()
            if node.op_type == "Conv" and axis == 1 and len(weights) > 2:
                return weights[1] * int(walk.attribute(node, "group", 1))
            if node.op_type == "MatMul" and axis == rank - 1 and len(weights) > 1:
                return weights[-2]
            if node.op_type == "MatMulNBits" and axis == rank - 1 and slot == 0:
                return int(walk.attribute(node, "K", 0)) or None
        return None

    def positions(self) -> int | None:
        """The longest sequence that the graph's position tables have room for."""
        sizes = (self._positions_of(node) or 0 for node in self.listed)
        return min((size for size in sizes if size >= _SMALLEST_POSITION_TABLE), default=None)

    def _positions_of(self, node: NodeProto) -> int | None:
        if node.op_type.endswith("EmbedLayerNormalization"):
            return self.size(_input(node, 3), 0)
        table = self.tensors.get(self._source(_input(node, 0)))
        is_table = table is not None and len(table.dims) > 1
        if node.op_type == "Slice" and is_table and self._is_sequence_end(_input(node, 2)):
            return self.size(_input(node, 0), self._number(_input(node, 3)) or 0)
        if node.op_type == "Range":  # Counts 0, 1, 2...
            return self.of(node.output[0]).limit
        if node.op_type == "CumSum":  # Counts 1, 2, 3..., and is then multiplied by the mask.
            products = [
                n.output[0] for n, _, _ in self._reached(node.output[0]) if n.op_type == "Mul"
            ]
            limits = (self.of(name).limit for name in (node.output[0], *products))
            return min((limit - 1 for limit in limits if limit), default=None)
        return None

    def _is_sequence_end(self, name: str) -> bool:
        """Whether a bound is computed from a shape, as in `table[:, :length]`."""
        makers = self.producers
        before = walk.reach([name], lambda each: makers[each].input if each in makers else ())
        return any(makers[each].op_type == "Shape" for each in before if each in makers)

    def _reached(self, name: str) -> Iterator[tuple[NodeProto, int, int]]:
        """Each node that the values reach, at which input, and what was added on the way."""
        pending, seen = [(name, 0)], {name}
        while pending:
            current, offset = pending.pop()
            for node, slot in self.readers(current):
                yield node, slot, offset
                carried = node.output if slot in _CARRIES.get(node.op_type, ()) else ()
                added = self._number(_input(node, 1 - slot)) if node.op_type == "Add" else 0
                for follower in {*carried, *self._parameters(node, slot)} - seen:
                    seen.add(follower)
                    pending.append((follower, offset + max(0, added or 0)))

    def _parameters(self, node: NodeProto, slot: int) -> list[str]:
        """The names that an input of a call or a loop has inside its body."""
        if function := self._functions.get((node.domain, node.op_type)):
            return function.input[slot : slot + 1]
        bodies = (attribute.g for attribute in node.attribute if attribute.name == "body")
        return [value.name for body in bodies for value in body.input[slot : slot + 1]]

    def _source(self, name: str) -> str:
        """The value that `name` is a copy of, in whatever type."""
        seen = set()
        while name not in seen and name not in self.tensors:
            seen.add(name)
            node = self.producers.get(name)
            is_copy = node is not None and node.op_type in _KEEPS_SHAPE
            name = node.input[0] if node and is_copy else self._arguments.get(name, name)
        return name

    def _shape(self, name: str) -> tuple[int, ...]:
        source = self._source(name)
        if source in self.tensors:
            return tuple(self.tensors[source].dims)
        return self._shapes.get(name) or self._shapes.get(source, ())

    def size(self, name: str, axis: int) -> int | None:
        return size_of(self._shape(name), axis)

    def _number(self, name: str) -> int | None:
        """The value of a constant that is one whole number."""
        number = self.scalar(name)
        return number if isinstance(number, int) else None


def _is_scales(node: NodeProto, slot: int) -> bool:
    """Before opset 11 they are the second input, and then the third."""
    return node.op_type in ("Resize", "Upsample") and slot == min(2, len(node.input) - 1)


def _input(node: NodeProto, slot: int) -> str:
    return node.input[slot] if 0 <= slot < len(node.input) else ""
