"""The editor of a model in onnx-ir, for rewrites and recipes. Its weights stay in their files."""

import gc
import itertools
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from sweep.errors import ModelError
from sweep.files import writing
from sweep.graph import ir_files, layout, walk
from sweep.graph.external import Extent
from sweep.graph.limits import GraphError
from sweep.graph.shapes import UNKNOWN, Fact
from sweep.transform.draft import Draft
from sweep.transform.inference import Symbols, infer_facts, infer_symbols
from sweep.transform.queries import (
    MICROSOFT,
    array,
    attribute,
    defined_in,
    given,
    is_op,
    is_qdq,
    is_unused,
    source,
    weight_shape,
)

_WORTH_COLLECTING_BYTES = 8 * 2**20
_PAGE_BYTES = 4096
Numbers = np.ndarray | np.generic | list[int] | tuple[int, ...]
"""The values of a new constant. A list or a tuple is of int64."""
Input = ir.Value | Numbers | None
Place = ir.Node | ir.Graph | None
"""Before that node, or in that graph, where `Editor.draft` sorts it in."""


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
    """Shapes are inferred once, and only if asked for. A new value has none of its own."""

    def __init__(self, model: ir.Model, origin: tuple[Path, tuple[str, ...]] = (Path(), ())):
        """`origin` has the folder and the operator libraries of the drafts that it gives."""
        self.model, self.graph, self._origin = model, model.graph, origin
        self.opset = max(model.opset_imports.get(name, 0) for name in ("", "ai.onnx"))
        self._numbers = itertools.count()
        self._facts: dict[ir.Value, Fact] = {}

    @classmethod
    def of(cls, draft: Draft) -> "Editor":
        """On a copy whose nodes are in order, whose names are unique, and that has no Constant."""
        editor, seen = cls(to_ir(draft), (draft.folder, draft.op_libraries)), set[str | None]()
        editor.graph.sort()
        for value in editor.values():
            if value.name and value.name in seen:  # Two branches may each use a name.
                value.name = editor.new_name(value, "own")
            seen.add(value.name)
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(editor.model)
        passes.LiftSubgraphInitializersToMainGraphPass()(editor.model)
        return editor

    @property
    def nodes(self) -> list[ir.Node]:
        """In subgraphs too, but not in functions, whose shapes differ from call to call."""
        return list(self.graph.all_nodes())

    def find(self, op_type: str, first_opset: int = 0) -> list[ir.Node]:
        """None at all in a model of an older opset."""
        return [node for node in self.nodes if is_op(node, op_type) and self.opset >= first_opset]

    def values(self) -> list[ir.Value]:
        """Those of the main graph first."""
        return [value for graph in self.model.graphs() for value in defined_in(graph)]

    def fact(self, value: ir.Value) -> Fact:
        self._facts = self._facts or infer_facts(self.model)
        return self._facts.get(value, UNKNOWN)

    def shape(self, value: ir.Value) -> layout.Shape:
        """Empty where not even its rank is known."""
        return self.fact(value).shape or ()

    def fixed_shape(self, value: ir.Value) -> tuple[int, ...]:
        """Empty unless each size is known."""
        return layout.static(self.shape(value)) or ()

    @cached_property
    def symbols(self) -> dict[ir.Value, Symbols]:
        return infer_symbols(self.model)

    def perm(self, transpose: ir.Node) -> tuple[int, ...] | None:
        return layout.permutation(attribute(transpose, "perm"), self.fact(source(transpose)).shape)

    def is_along_last_axis(self, softmax: ir.Node) -> bool:
        axis = attribute(softmax, "axis", -1 if self.opset >= 13 else 1)
        return axis in (-1, len(self.shape(source(softmax))) - 1)

    def is_per_axis(self, node: ir.Node) -> bool:
        """Whether it quantizes or dequantizes with what may be more than one scale."""
        return is_qdq(node) and self.fact(source(node, 1)).shape not in ((), (1,))

    def new_name(self, like: ir.Value | None = None, role: str = "") -> str:
        """With a role, it starts with the other's name, by which `explain` finds its origin."""
        stem = ((like and like.name) or "q").partition("/sweep_")[0]
        start = f"{stem}/sweep_{role}" if role else "sweep"
        return next(name for n in self._numbers if (name := f"{start}_{n}") not in self._names)

    @cached_property
    def _names(self) -> set[str | None]:
        graphs = ir_files.graphs(self.model)
        return {named.name for graph in graphs for named in (*graph, *defined_in(graph))}

    def constant(self, values: Numbers, like: ir.Value | None = None) -> ir.Value:
        """It goes to the main graph, where every subgraph sees it."""
        return _register(self.graph, _tensor(values, self.new_name(like, "constant")))

    def initializer(self, values: Numbers, before: ir.Node) -> ir.Value:
        """It goes to the graph of that node."""
        tensor = _tensor(values, self.new_name())
        if self.model.ir_version < 4:  # There an initializer would have to be an input.
            return self.add(before, "Constant", value=tensor)
        return _register(before.graph, tensor)

    def derived(
        self, old: ir.Value, change: Callable[[np.ndarray], np.ndarray], shape: Sequence[int] = ()
    ) -> ir.Value:
        """A weight of the same shape, unless given. It takes no memory between its readings."""

        def compute() -> ir.Tensor[Any]:
            return ir.Tensor(np.asarray(change(array(old)), np.float32, order="C"))

        sizes, name = ir.Shape(shape or weight_shape(old)), self.new_name(old, "constant")
        return _register(self.graph, ir.LazyTensor(compute, ir.DataType.FLOAT, sizes, name=name))

    def node(self, place: Place, op_type: str, *inputs: Input, **more: Any) -> ir.Node:
        """A new one. `more` has its attributes, its `domain`, and the number of its `outputs`."""
        if (domain := more.pop("domain", "")) == MICROSOFT:
            self.model.opset_imports.setdefault(MICROSOFT, 1)
        values = [self._value(each, place) for each in inputs]
        # Before a node, it is a part of that one's work, and owes nothing to its input's name.
        like, role = (None, "") if isinstance(place, ir.Node) else (values[0], op_type)
        results = [ir.Value(name=self.new_name(like, role)) for _ in range(more.pop("outputs", 1))]
        node = ir.node(op_type, values, more, domain=domain, outputs=results, name=results[0].name)
        assert place is not None
        (place.prepend if isinstance(place, ir.Node) else place.append)(node)
        return node

    def add(self, place: Place, op_type: str, *inputs: Input, **more: Any) -> ir.Value:
        """The output of a new node."""
        return self.node(place, op_type, *inputs, **more).outputs[0]

    def _value(self, each: Input, place: Place) -> ir.Value | None:
        if each is None or isinstance(each, ir.Value):
            return each
        return self.initializer(each, place) if isinstance(place, ir.Node) else self.constant(each)

    def replace(self, old: ir.Node, op_type: str, *inputs: Input, **more: Any) -> ir.Node:
        """A new node takes the old one's place and names. What only the old one read goes too."""
        new = self.node(old, op_type, *inputs, **more)
        new.name = old.name
        for before, after in zip(old.outputs, new.outputs, strict=False):
            if before.name:
                self.succeed(before, after)
            else:  # An optional output that is left out.
                after.name = ""
        discard(old.outputs[0])
        return new

    def succeed(self, old: ir.Value, new: ir.Value, but: ir.Value | None = None) -> None:
        """The new value inherits name, facts and readers, but for the node that computes `but`."""
        old.replace_all_uses_with(new, replace_graph_outputs=True)
        if but and (reader := but.producer()):
            reader.replace_input_with(0, old)
        if old.name:
            old.name, new.name = new.name, old.name
        new.type, new.shape, old.type, old.shape = old.type, old.shape, None, None
        if old in self._facts:
            self._facts[new] = self._facts[old]

    def absorb(self, node: ir.Node, follower: ir.Node) -> None:
        """The follower goes, as the node is to do its work too."""
        self.succeed(follower.outputs[0], node.outputs[0])
        _remove(follower)

    def set_input(self, node: ir.Node, at: int, new: ir.Value | Numbers) -> None:
        old = source(node, at)
        node.replace_input_with(at, self._value(new, node))
        discard(old)

    def draft(self) -> Draft:
        """The model as it is now, without the nodes and weights that nothing reads."""
        passes.RemoveUnusedNodesPass()(self.model)
        self.graph.sort()
        for stored in self.graph.initializers.values():
            if not stored.is_graph_input() and not stored.is_graph_output():
                stored.type = stored.shape = None  # Or the file would describe each one twice.
        return Draft(ir_files.to_proto(self.model), *self._origin)

    def spill(self, folder: Path, name: str) -> None:
        """Move the weights to a file there, one at a time, so that a draft holds none of them."""
        with writing(folder), (folder / name).open("wb") as file:
            for old, put in ir_files.tensors(self.model):
                if isinstance(old, ir.ExternalTensor | ir.LazyTensor):
                    place = name, file.tell(), old.nbytes, old.dtype
                    file.write(old.tobytes() + bytes(-old.nbytes % _PAGE_BYTES))
                    put(_Stored(*place, shape=old.shape, name=old.name or "", base_dir=folder))
        self._origin = folder, self._origin[1]

    def part(
        self,
        graph: ir.Graph,
        inputs: Sequence[ir.Value],
        outputs: Sequence[ir.Value],
        stored: Iterable[ir.Value],
    ) -> Draft:
        """The nodes of one of its graphs as a model of their own."""
        imports = self.graph.opset_imports
        view: Any = ir.GraphView(
            inputs, outputs, nodes=graph, initializers=[*stored], opset_imports=imports, name="part"
        )
        model = ir.Model(view, ir_version=self.model.ir_version)
        model.meta.update(self.model.meta)
        return Draft(ir_files.to_proto(model), *self._origin)


def release(edited: Draft) -> None:
    """Free the weights that finished editors of this model hold. Their graphs are cycles."""
    if edited.weight_bytes > _WORTH_COLLECTING_BYTES:
        gc.collect()


def redirect(old: ir.Value, new: ir.Value) -> None:
    """Its readers read the other value, which keeps its own name."""
    old.replace_all_uses_with(new, replace_graph_outputs=True)
    discard(old)


def discard(start: ir.Value) -> None:
    """Remove what computes the value, as far back as nothing else needs it."""
    pending = [start]
    while pending:
        value = pending.pop()
        node = value.producer()
        if node and node.graph and all(map(is_unused, node.outputs)):
            pending += given(node)
            _remove(node)
        elif value.is_initializer() and is_unused(value) and not value.is_graph_input():
            assert value.graph is not None and value.name is not None
            del value.graph.initializers[value.name]


def _remove(node: ir.Node) -> None:
    assert node.graph is not None
    node.graph.remove(node, safe=True)


def _tensor(values: Numbers, name: str) -> ir.Tensor[Any]:
    dtype = np.int64 if isinstance(values, list | tuple) else None
    return ir.Tensor(np.asarray(values, dtype, order="C"), name=name)


def _register(graph: ir.Graph | None, tensor: ir.TensorProtocol) -> ir.Value:
    assert graph is not None
    graph.register_initializer(value := ir.Value(name=tensor.name, const_value=tensor))
    return value
