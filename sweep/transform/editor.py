"""A draft as a graph of onnx-ir, to be read and edited. Its weights stay in their files."""

import gc
import itertools
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from sweep.errors import ModelError
from sweep.files import writing
from sweep.graph import ir_files, walk
from sweep.graph.external import Extent
from sweep.graph.limits import GraphError
from sweep.transform.draft import Draft

MICROSOFT = "com.microsoft"
MEASURES = frozenset({"Shape", "Size"})
"""They read a tensor, but none of its values."""
_WORTH_COLLECTING_BYTES = 8 * 2**20
_PAGE_BYTES = 4096
Inputs = Sequence[ir.Value | None]


class _Stored(ir.ExternalTensor):
    """It is serialized as a reference, and read without keeping its file open or mapped."""

    def tobytes(self) -> bytes:
        return Extent(str(self.location), self.offset or 0, self.nbytes).read(self.base_dir)

    def numpy(self) -> np.ndarray:
        return np.frombuffer(self.tobytes(), self.dtype.numpy()).reshape(self.shape.numpy())


def to_ir(draft: Draft) -> ir.Model:
    light = draft.copy()
    for node in walk.all_nodes(light):
        node.name = node.name  # Unless it is set, onnx-ir makes one up.
    try:
        model = ir_files.from_proto(light)
    except GraphError as error:
        raise ModelError(f"The model {error}") from error
    for tensor, put in ir_files.tensors(model):
        if isinstance(tensor, ir.ExternalTensor):
            place = tensor.location, tensor.offset, tensor.length, tensor.dtype
            put(_Stored(*place, shape=tensor.shape, name=tensor.name, base_dir=draft.folder))
    return model


class Editor:
    """Edits a copy whose nodes are in order, whose names are unique, and that has no Constant."""

    def __init__(self, draft: Draft) -> None:
        self.model = to_ir(draft)
        self.graph = self.model.graph
        self._place = draft.folder, draft.op_libraries
        self._numbers = itertools.count()
        self._names: set[str | None] = set()
        self.graph.sort()
        for value in self.values():
            if value.name and value.name in self._names:  # Two branches may each use a name.
                value.name = self.new_name(value, "own")
            self._names.add(value.name)
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(self.model)
        passes.LiftSubgraphInitializersToMainGraphPass()(self.model)

    @property
    def nodes(self) -> list[ir.Node]:
        """Those of subgraphs too."""
        return list(self.graph.all_nodes())

    @property
    def opset(self) -> int:
        return max(self.model.opset_imports.get(name, 0) for name in ("", "ai.onnx"))

    def values(self) -> list[ir.Value]:
        """Those of the main graph first."""
        return [value for graph in self.model.graphs() for value in defined_in(graph)]

    def new_name(self, like: ir.Value | None, role: str) -> str:
        stem = ((like and like.name) or "q").partition("/sweep_")[0]
        names = (f"{stem}/sweep_{role}_{number}" for number in self._numbers)
        return next(name for name in names if name not in self._names)

    def constant(self, values: np.ndarray | np.generic, like: ir.Value | None = None) -> ir.Value:
        """It goes to the main graph, where every subgraph sees it."""
        name = self.new_name(like, "constant")
        value = ir.Value(name=name, const_value=ir.Tensor(np.asarray(values, order="C"), name=name))
        self.graph.register_initializer(value)
        return value

    def derived(
        self,
        stored: ir.Value,
        change: Callable[[np.ndarray], np.ndarray],
        shape: Sequence[int] = (),
    ) -> ir.Value:
        """Of the same type and, unless given, shape. It takes no memory between its readings."""
        old, name = stored.const_value, self.new_name(stored, "constant")
        assert old is not None

        def compute() -> ir.Tensor[Any]:
            return ir.Tensor(np.asarray(change(old.numpy()), old.dtype.numpy(), order="C"))

        tensor = ir.LazyTensor(compute, old.dtype, ir.Shape(shape or old.shape.numpy()), name=name)
        self.graph.register_initializer(value := ir.Value(name=name, const_value=tensor))
        return value

    def node(
        self, graph: ir.Graph | None, op_type: str, inputs: Inputs, outputs: int = 1, **more: Any
    ) -> ir.Node:
        """A new one, which `draft` sorts into its place. `more` has its domain and attributes."""
        if (domain := more.pop("domain", "")) == MICROSOFT:
            self.model.opset_imports.setdefault(MICROSOFT, 1)
        results = [ir.Value(name=self.new_name(inputs[0], op_type)) for _ in range(outputs)]
        name = results[0].name
        return ir.node(
            op_type, inputs, more, domain=domain, outputs=results, graph=graph, name=name
        )

    def add(self, graph: ir.Graph | None, op_type: str, *inputs: ir.Value, **more: Any) -> ir.Value:
        """The output of a new node."""
        return self.node(graph, op_type, inputs, **more).outputs[0]

    def replace(self, old: ir.Node, op_type: str, inputs: Inputs, **more: Any) -> ir.Node:
        """A new node with the old one's name and outputs."""
        new = self.node(old.graph, op_type, inputs, len(old.outputs), **more)
        new.name = old.name
        for before, after in zip(old.outputs, new.outputs, strict=True):
            redirect(before, after)
        remove(old)
        return new

    def draft(self) -> Draft:
        """The model as it is now, without the nodes and weights that nothing reads."""
        passes.RemoveUnusedNodesPass()(self.model)
        self.graph.sort()
        for stored in self.graph.initializers.values():
            if not stored.is_graph_input() and not stored.is_graph_output():
                stored.type = stored.shape = None  # Or the file would describe each one twice.
        return Draft(ir_files.to_proto(self.model), *self._place)

    def spill(self, folder: Path, name: str) -> None:
        """Move the weights to a file there, one at a time, so that a draft holds none of them."""
        with writing(folder), (folder / name).open("wb") as file:
            for tensor, put in ir_files.tensors(self.model):
                if isinstance(tensor, ir.ExternalTensor | ir.LazyTensor):
                    place = name, file.tell(), tensor.nbytes, tensor.dtype
                    file.write(tensor.tobytes() + bytes(-tensor.nbytes % _PAGE_BYTES))
                    put(
                        _Stored(*place, shape=tensor.shape, name=tensor.name or "", base_dir=folder)
                    )
        self._place = folder, self._place[1]

    def part(
        self,
        inputs: Iterable[ir.Value],
        nodes: Iterable[ir.Node],
        outputs: Sequence[ir.Value],
        stored: Iterable[ir.Value] = (),
    ) -> Draft:
        """Some of it as a model of its own."""
        view: Any = ir.GraphView(
            list(inputs),
            outputs,
            nodes=nodes,
            initializers=list(stored),
            opset_imports=self.graph.opset_imports,
            name="part",
        )
        model = ir.Model(view, ir_version=self.model.ir_version)
        model.meta.update(self.model.meta)
        return Draft(ir_files.to_proto(model), *self._place)


def release(edited: Draft) -> None:
    """Free the weights that finished editors of this model hold. Their graphs are cycles."""
    if edited.weight_bytes > _WORTH_COLLECTING_BYTES:
        gc.collect()


def redirect(old: ir.Value, new: ir.Value, but: ir.Value | None = None) -> None:
    """The new value takes the old one's name and readers, but for the node that computes `but`."""
    ir.convenience.replace_all_uses_with(old, new, replace_graph_outputs=True)
    if but and (reader := but.producer()):
        reader.replace_input_with(0, old)
    old.name, new.name = new.name, old.name
    new.type, new.shape, old.type, old.shape = old.type, old.shape, None, None


def remove(node: ir.Node) -> None:
    assert node.graph is not None
    node.graph.remove(node, safe=True)


def defined_in(graph: ir.Graph) -> list[ir.Value]:
    results = (value for node in graph for value in node.outputs)
    return list(dict.fromkeys((*graph.inputs, *graph.initializers.values(), *results)))


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    return [found.value for found in node.attributes.values() if isinstance(found.value, ir.Graph)]


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    return node.attributes[name].value if name in node.attributes else default


def operand(node: ir.Node, at: int) -> ir.Value | None:
    """None where an optional input is absent."""
    return node.inputs[at] if at < len(node.inputs) else None


def given(node: ir.Node) -> list[ir.Value]:
    """The inputs that are not absent."""
    return [value for value in node.inputs if value is not None]


def weight_shape(value: ir.Value | None) -> tuple[int, ...] | None:
    """That of a float32 constant that is not empty."""
    tensor = value.const_value if value else None
    if tensor is None or tensor.dtype != ir.DataType.FLOAT or not tensor.size:
        return None
    return tuple(tensor.shape.numpy())


def array(value: ir.Value | None) -> np.ndarray:
    """A constant's values, to be read and not written."""
    assert value is not None and value.const_value is not None
    return value.const_value.numpy()


def weight(value: ir.Value | None) -> np.ndarray | None:
    """The values of a float32 constant that is not empty."""
    return None if weight_shape(value) is None else array(value)


def readers(value: ir.Value) -> list[ir.Node]:
    """The nodes that need its values, once for each input that it is."""
    return [use.node for use in value.uses() if use.node.op_type not in MEASURES]


def sole_reader(value: ir.Value) -> ir.Node | None:
    """The one node that needs its values, if that is in the same graph."""
    found = readers(value)
    alone = len(found) == 1 and found[0].graph is value.graph and not value.is_graph_output()
    return found[0] if alone else None


def downstream(values: Iterable[ir.Value], through: Callable[[ir.Node], bool]) -> set[ir.Value]:
    """The values, and what such nodes compute from them."""
    return reach(values, lambda v: (w for n in v.consumers() if through(n) for w in n.outputs))


def upstream(values: Iterable[ir.Value], through: Callable[[ir.Node], bool]) -> set[ir.Value]:
    """The values, and what such nodes compute them from."""
    return reach(values, lambda v: given(node) if (node := v.producer()) and through(node) else ())


def reach(
    values: Iterable[ir.Value], step: Callable[[ir.Value], Iterable[ir.Value]]
) -> set[ir.Value]:
    found, last = set[ir.Value](), set(values)
    while last:
        found |= last
        last = {further for value in last for further in step(value)} - found
    return found
