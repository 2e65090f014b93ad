"""Running the same piece of two models, and comparing what comes out.

Making every tensor an output would stop the very fusion that is at fault, and take the memory of
all of them. A piece has only the outputs that it is asked for.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from sweep.device.job import CPU_PROVIDER, Job
from sweep.device.supervisor import WorkerFault
from sweep.evaluate.compare import Difference, compare
from sweep.evaluate.inspector import Inspector
from sweep.evaluate.rows import Array, Outputs
from sweep.graph import walk
from sweep.graph.load import read_graph
from sweep.graph.shapes import Scope, infer
from sweep.workload import npz

_NO_TENSOR = ("Sequence", "SplitToSequence", "Optional", "ZipMap")
_READS_A_TENSOR_OUT = ("SequenceAt", "SequenceLength")
_AXES_ARE_AN_INPUT_SINCE = 13
_PADDED, _AXES = "/padded", "sweep/first_axis"


@dataclass(frozen=True, eq=False)
class Side:
    """A session on a working copy."""

    job: Job

    @cached_property
    def model(self) -> ModelProto:
        return read_graph(self.job.model)

    @cached_property
    def scope(self) -> Scope:
        return infer(self.model)

    def dtype(self, name: str, array: Array) -> np.dtype:
        """Lowering a model's precision changes a tensor's type, and keeps its name."""
        kind = self.scope[name].elem_type
        is_float = kind in (TensorProto.FLOAT, TensorProto.FLOAT16) and array.dtype.kind == "f"
        return helper.tensor_dtype_to_np_dtype(kind) if is_float else array.dtype

    def cut(
        self, outputs: Sequence[ValueInfoProto], inputs: Sequence[ValueInfoProto]
    ) -> ModelProto:
        """What computes the outputs from these inputs and the model's own. The rest is left out."""
        whole, names = self.model.graph, [value.name for value in outputs]
        nodes = self.scope.needed_for(names, {value.name for value in inputs})
        made = {name for node in nodes for name in node.output}
        read = {*names, *(name for node in nodes for name in walk.reads(node))} - made
        fed = {value.name: value for value in (*whole.input, *inputs) if value.name in read}
        graph = GraphProto(
            name=whole.name or "piece",
            node=nodes,
            input=fed.values(),
            output=outputs,
            initializer=[tensor for tensor in whole.initializer if tensor.name in read],
            sparse_initializer=[t for t in whole.sparse_initializer if t.values.name in read],
            value_info=[v for v in whole.value_info if v.name in made and v.name not in names],
        )
        return ModelProto(
            ir_version=self.model.ir_version,
            opset_import=self.model.opset_import,
            functions=self.model.functions,
            graph=graph,
        )


@dataclass(frozen=True)
class Piece:
    outputs: tuple[str, ...]
    fed: Outputs = field(default_factory=dict)
    """Tensors that are given to it, and not computed."""
    padded: bool = False
    """A node follows each new output, as some optimizers leave the last node of a graph alone."""


@dataclass(frozen=True)
class PieceResult:
    piece: Piece
    expected: Outputs
    differences: dict[str, Difference]
    fails: bool = False

    @property
    def worst(self) -> tuple[str, Difference]:
        return max(self.differences.items(), key=lambda pair: pair[1].error)


@dataclass(frozen=True, eq=False)
class Pair:
    """A reference, and a session that should compute the same."""

    inspector: Inspector
    reference: Side
    subject: Side
    inputs: Outputs
    tolerance: float
    rescaled: bool = False
    """Smoothing may have scaled a tensor's channels, and left its name."""

    @cached_property
    def outputs(self) -> set[str]:
        return {value.name for value in self.subject.model.graph.output}

    @cached_property
    def nodes(self) -> list[NodeProto]:
        """The subject's, in order, without those on which no output depends."""
        return self.subject.scope.needed_for(self.outputs)

    @cached_property
    def shared(self) -> set[str]:
        """The tensors at which both models can be cut."""
        tensors = {name for node in self.nodes if _gives_tensors(node) for name in node.output}
        inner = tensors - self.subject.scope.constants
        return (inner | self.outputs) & self.reference.scope.producers.keys()

    @property
    def pads(self) -> bool:
        return self.subject.job.provider == CPU_PROVIDER and "" in walk.opsets(self.subject.model)

    def is_wrong(self, outcome: PieceResult) -> bool:
        return outcome.worst[1].error > self.tolerance

    def values(self, names: Sequence[str]) -> Outputs:
        """The reference's."""
        return self._run(self.reference, Piece(tuple(names)), {})

    def compare(self, piece: Piece, expected: Outputs | None = None) -> PieceResult:
        expected = self.values(piece.outputs) if expected is None else expected
        try:
            got = self._run(self.subject, piece, expected)
        except WorkerFault as fault:
            failure = Difference(math.inf, f"the session fails: {fault.reason}")
            return PieceResult(piece, expected, {piece.outputs[-1]: failure}, fails=True)
        for name in (expected.keys() & got.keys()) - self.outputs if self.rescaled else ():
            got = {**got, name: _scaled_back(got[name], expected[name])}
        found = {name: _difference(name, got.get(name), want) for name, want in expected.items()}
        return PieceResult(piece, expected, found or {piece.outputs[-1]: Difference(0.0)})

    def job(self, side: Side, piece: Piece, expected: Outputs) -> Job:
        """The session of the piece. Its files last until the next piece of this side is made."""
        fed = {name: array.astype(side.dtype(name, array)) for name, array in piece.fed.items()}
        declared = {value.name: value for value in side.model.graph.output}
        outputs = [declared.get(name) or _typed(side, name, expected) for name in piece.outputs]
        model = side.cut(outputs, [_typed(side, name, fed) for name in fed])
        if piece.padded:
            _pad(model, set(piece.outputs) - self.outputs)
        arrays = {**self.inputs, **fed}
        file, feed = (side.job.model.with_name(name) for name in ("piece.onnx", "piece.npz"))
        file.write_bytes(model.SerializeToString())
        npz.save({v.name: arrays[v.name] for v in model.graph.input if v.name in arrays}, feed)
        return replace(side.job, model=file, inputs=feed)

    def _run(self, side: Side, piece: Piece, expected: Outputs) -> Outputs:
        got = self.inspector.inspect(self.job(side, piece, expected)).outputs[0]
        padded = {name: got.get(name + _PADDED) for name in piece.outputs}
        return {**got, **{n: array[0, ...] for n, array in padded.items() if array is not None}}


def _gives_tensors(node: NodeProto) -> bool:
    return node.op_type in _READS_A_TENSOR_OUT or not node.op_type.startswith(_NO_TENSOR)


def _typed(side: Side, name: str, arrays: Outputs) -> ValueInfoProto:
    if (array := arrays.get(name)) is None:
        return ValueInfoProto(name=name)
    dtype = np.dtype(object) if array.dtype.kind == "U" else side.dtype(name, array)
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), array.shape)


def _pad(model: ModelProto, names: Collection[str]) -> None:
    """With an Unsqueeze, which takes any type and which no optimizer removes."""
    graph, takes_input = model.graph, walk.opsets(model)[""] >= _AXES_ARE_AN_INPUT_SINCE
    if names and takes_input:
        graph.initializer.append(helper.make_tensor(_AXES, TensorProto.INT64, [1], [0]))
    for value in (value for value in graph.output if value.name in names):
        inputs, outputs = [value.name, *[_AXES] * takes_input], [value.name + _PADDED]
        axes = None if takes_input else [0]
        graph.node.append(helper.make_node("Unsqueeze", inputs, outputs, axes=axes))
        value.name = outputs[0]
        if value.type.tensor_type.HasField("shape"):
            sizes = value.type.tensor_type.shape.dim
            sizes.insert(0, type(value.type.tensor_type.shape).Dimension(dim_value=1))


def _scaled_back(got: Array, want: Array) -> Array:
    """With the factor for each channel that comes nearest. They are the second axis or the last."""
    if got.shape != want.shape or got.dtype.kind != "f" or got.ndim < 2:
        return got
    scaled = [got]
    with np.errstate(all="ignore"):
        for channels in (1, got.ndim - 1):
            others = tuple(axis for axis in range(got.ndim) if axis != channels)
            shared, own = ((got * each).sum(others, keepdims=True) for each in (want, got))
            scaled.append(got * np.nan_to_num(shared / own, nan=1))
        return min(scaled, key=lambda each: float(np.linalg.norm(each - want)))


def _difference(name: str, got: Array | None, want: Array) -> Difference:
    if got is not None and want.dtype.kind in "iu" and want.dtype.itemsize <= 2 and want.size:
        # Quantized steps: many are one off by rounding alone, so their size is what counts.
        middle = float(np.median(want)) + 0.25
        return compare(name, got - middle, want - middle)
    return compare(name, got, want)
