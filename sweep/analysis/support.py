"""Whether a target runs the nodes that flags produce, by asking its real provider.

Compiling the model once for each flag would take minutes. So each distinct node is cut out,
with its shapes, weights and Q/DQ nodes, and all of them are compiled as one small model.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto

from sweep import cache
from sweep.analysis.optimization import Support
from sweep.errors import ModelError
from sweep.graph import walk
from sweep.graph.align import rename
from sweep.graph.diff import Diff
from sweep.graph.index import Index
from sweep.graph.operators import DQ, Q
from sweep.targets import Target
from sweep.transform import runtime
from sweep.transform.draft import Draft

_SAMPLE = re.compile(r"sample(\d+)\.node")  # A provider may add to a name, but keeps it.


class NodeSpecimens:
    """The distinct nodes that flags produce, collected once and put to each target."""

    def __init__(self) -> None:
        self._pieces: list[ModelProto] = []
        self._by_operator: dict[str, list[int]] = defaultdict(list)
        self._numbers: dict[object, int] = {}
        self._produced: dict[str, dict[str, set[int | None]]] = {}

    def add(self, flag: str, draft: Draft, changes: Diff, scratch: Path) -> None:
        """Q and DQ are left out: they run as a part of the node that they surround."""
        nodes = [node for node in changes.produced if node.op_type not in (Q, DQ)]
        produced = self._produced[flag] = defaultdict(set)
        if nodes:
            source = _Source(draft, scratch)
            for node in nodes:
                produced[node.op_type].add(self._number(node, source))

    def ask(self, target: Target) -> dict[str, dict[str, Support]]:
        """For each flag, the level of each operator that it produces."""
        try:
            taken = self._compile(target, range(len(self._pieces)))
        except ModelError:  # One node can fail the whole. Then ask for each operator alone.
            taken = {}
            for alike in self._by_operator.values():
                try:
                    taken |= self._compile(target, alike)
                except ModelError:
                    taken |= dict.fromkeys(alike, False)
        return {
            flag: {name: _level(produced[name], taken) for name in sorted(produced)}
            for flag, produced in self._produced.items()
        }

    def _number(self, node: NodeProto, source: "_Source") -> int | None:
        unit = source.unit(node)
        if (signature := source.signature(unit)) is None:
            return None
        if signature not in self._numbers:
            number = self._numbers[signature] = len(self._pieces)
            self._pieces.append(source.cut_out(node, unit, f"sample{number}."))
            self._by_operator[node.op_type].append(number)
        return self._numbers[signature]

    def _compile(self, target: Target, numbers: Sequence[int]) -> dict[int | None, bool]:
        """Whether the target takes each sample; nothing where it cannot be asked."""
        from sweep.evaluate.placement import ask_provider

        if not numbers:
            return {}
        model = ModelProto()
        for number in numbers:
            model.MergeFrom(self._pieces[number])
        opsets = walk.opsets(model)
        model.ClearField("opset_import")
        model.opset_import.extend(onnx.helper.make_opsetid(*entry) for entry in opsets.items())
        with cache.scratch() as folder:
            Draft(model, folder).save(folder / "samples.onnx")
            parts = ask_provider(target, folder / "samples.onnx")
        if parts is None:
            return {}
        left = (name for part in parts if not part.on_target for name, _ in part.nodes)
        refused = {int(found[1]) for name in left if (found := _SAMPLE.search(name))}
        return {number: number not in refused for number in numbers}


def _level(numbers: set[int | None], taken: Mapping[int | None, bool]) -> Support:
    answers = {taken.get(number) for number in numbers}
    if answers >= {True, False}:
        return Support.PARTIAL
    if None in answers:
        return Support.UNKNOWN
    return Support.SUPPORTED if True in answers else Support.UNSUPPORTED


class _Source:
    """A changed model, to cut nodes out of."""

    def __init__(self, draft: Draft, scratch: Path) -> None:
        self.draft, self.index = draft, Index(draft.model)
        self.types, self.constants = _types(draft, scratch), self.index.tensors

    def unit(self, node: NodeProto) -> list[NodeProto]:
        """With the DQ nodes before it, and a Q node for each output."""
        sources = map(self.index.producers.get, dict.fromkeys(node.input))
        after = {n.input[0]: n for n in self.index.followers(node) if n.op_type == Q}
        quantizers = [after[name] for name in node.output if name in after]
        return [*(n for n in sources if n and n.op_type == DQ), node, *quantizers]

    def signature(self, unit: Sequence[NodeProto]) -> object:
        """All that a provider decides by. None where the nodes cannot stand alone."""
        parts = []
        for node in unit:
            inputs = tuple(map(self._describe, node.input))
            if None in inputs or any(walk.subgraphs(node)):
                return None
            attributes = sorted(found.SerializeToString() for found in node.attribute)
            parts.append((node.domain, node.op_type, inputs, len(node.output), *attributes))
        return tuple(parts)

    def _describe(self, name: str) -> object:
        if (tensor := self.constants.get(name)) is not None:
            is_shape = tensor.data_type == TensorProto.INT64
            values = (tensor.raw_data, *tensor.int64_data) if is_shape else ()
            return tensor.data_type, tuple(tensor.dims), values
        if name in self.types:
            return self.types[name].SerializeToString()
        return None if name else ""

    def cut_out(self, node: NodeProto, unit: Sequence[NodeProto], prefix: str) -> ModelProto:
        graph = GraphProto(name="samples", node=unit)
        for index, (each, copied) in enumerate(zip(unit, graph.node, strict=True)):
            copied.name = prefix + ("node" if each is node else f"context{index}")
        read = dict.fromkeys(name for each in unit for name in each.input if name)
        made = dict.fromkeys(name for each in unit for name in each.output if name)
        for name in read | made:
            if name not in read:
                graph.output.add(name=name, type=self.types.get(name))
            elif name not in made and name in self.constants:
                graph.initializer.append(self.constants[name])
                self.draft.embed(graph.initializer[-1])
                graph.initializer[-1].name = name
            elif name not in made:
                graph.input.add(name=name, type=self.types[name])
        rename(graph, {name: f"{prefix}{index}" for index, name in enumerate(read | made)})
        whole = self.draft.model
        return ModelProto(ir_version=whole.ir_version, opset_import=whole.opset_import, graph=graph)


def _types(draft: Draft, scratch: Path) -> dict[str, TypeProto]:
    """ONNX Runtime infers its own operators too, and tells for outputs. ONNX does subgraphs."""
    probe = draft.with_every_output()
    # It saves what it inferred only after a change, so it gets an Identity to remove.
    probe.model.graph.initializer.add(
        name="sweep.bait", data_type=TensorProto.FLOAT, float_data=[0]
    )
    probe.model.graph.node.add(op_type="Identity", input=["sweep.bait"], output=["sweep.unused"])
    seen = runtime.optimized(probe, ["EliminateIdentity"], scratch).model
    if any(True for node in seen.graph.node for _ in walk.subgraphs(node)):
        seen.graph.value_info.extend(seen.graph.output)
        seen = onnx.shape_inference.infer_shapes(seen)
    values = (v for g in walk.all_graphs(seen) for v in (*g.value_info, *g.input, *g.output))
    return {value.name: value.type for value in values if value.type.WhichOneof("value")}
