"""What a graph tells of its outputs: which are picked by score, and what its inputs can change.

The models here are without functions.
"""

from collections.abc import Iterable

from onnx import ModelProto, NodeProto

from sweep.evaluate.rows import Selection
from sweep.graph import walk
from sweep.graph.operators import READS_SHAPE
from sweep.graph.traits import is_dynamic
from sweep.graph.walk import downstream
from sweep.workload.uses import ORDERS, Uses

_PICKS = ("TopK", "NonMaxSuppression", "NonZero", "Compress", "Unique")
_SCORE_THRESHOLD = 4  # Which input of NonMaxSuppression.


def from_values(model: ModelProto) -> set[str]:
    """The values that depend on those of the inputs, and not on their shapes alone."""
    return downstream(model, (value.name for value in walk.fed_inputs(model.graph)), READS_SHAPE)


def varying(model: ModelProto) -> set[str]:
    """The values that other inputs may change. A fixed shape is not among them."""
    inputs, by_value = walk.fed_inputs(model.graph), from_values(model)
    picked = (name for node in _pickers(model, by_value) for name in node.output)
    return by_value | downstream(model, [*picked, *(v.name for v in inputs if is_dynamic(v))])


def _pickers(model: ModelProto, by_value: set[str]) -> list[NodeProto]:
    nodes = walk.all_nodes(model)
    return [n for n in nodes if n.op_type in _PICKS and not by_value.isdisjoint(n.input)]


def selection_of(model: ModelProto, outputs: Iterable[str]) -> Selection:
    """`outputs` are named as the worker names them, with an index for each item of a sequence."""
    if not (pickers := _pickers(model, from_values(model))):
        return Selection()
    picked = downstream(model, (name for node in pickers for name in node.output))
    cuts = [
        name
        for node in walk.all_nodes(model)
        for name in (node.input if node.op_type in ORDERS else ())
    ]
    cuts += [name for node in pickers for name in node.input[_SCORE_THRESHOLD:]]
    numbers = map(Uses(model).scalar, cuts)
    return Selection(
        tuple(name for name in outputs if name in picked or name.partition("[")[0] in picked),
        sorted({number for number in numbers if isinstance(number, float)}),
    )
