"""A model on its way through the flags. Its weights stay in their files until it is saved."""

import copy
import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from onnx import GraphProto, ModelProto, TensorProto

from sweep.errors import MachineError, ModelError, SweepError
from sweep.files import encodable, require_space, writing
from sweep.graph import external, walk, wire
from sweep.graph.diff import Diff, diff
from sweep.graph.limits import SMALL_TENSOR_BYTES
from sweep.graph.load import read_graph

EMBED_UP_TO_BYTES = 1536 * 2**20  # A protobuf message ends at 2 GiB.
_FIRST_IR_WITH_PLAIN_WEIGHTS = 4


@dataclass(frozen=True, eq=False)
class Draft:
    """Nothing changes `model` in place: a step works on `copy()` and returns a new draft."""

    model: ModelProto
    folder: Path
    """Where its external tensors are."""
    op_libraries: tuple[str, ...] = ()
    """The libraries of custom operators without which it does not load."""

    @classmethod
    def read(cls, path: Path, op_libraries: Iterable[str] = ()) -> "Draft":
        model = read_graph(path)
        if model.ir_version < _FIRST_IR_WITH_PLAIN_WEIGHTS:  # It had to list weights as inputs.
            model.ir_version = _FIRST_IR_WITH_PLAIN_WEIGHTS
            unlist_weights(model)
        return cls(model, _follow_links(model, path.parent), tuple(op_libraries))

    def copy(self) -> ModelProto:
        return copy.deepcopy(self.model)

    def with_model(self, model: ModelProto) -> "Draft":
        return Draft(model, self.folder, self.op_libraries)

    def with_every_output(self) -> "Draft":
        """Every value of the main graph as an output, for ONNX Runtime to type or compute."""
        model = self.copy()
        outputs = {"", *(value.name for value in model.graph.output)}
        for name in (name for node in model.graph.node for name in node.output):
            if name not in outputs:
                model.graph.output.add(name=name)
        return self.with_model(model)

    def changes_to(self, other: "Draft") -> Diff:
        return diff(self.model, other.model, self.folder, other.folder)

    @cached_property
    def operators(self) -> frozenset[str]:
        return frozenset(node.op_type for node in walk.all_nodes(self.model))

    @cached_property
    def weight_bytes(self) -> int:
        return sum(external.size_bytes(tensor) for tensor in walk.all_tensors(self.model))

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(self.model.SerializeToString(deterministic=True))
        with self.reading_weights():
            for place in self._extents():
                digest.update(place.read(self.folder))
        return digest.hexdigest()

    def _extents(self) -> Iterator[external.Extent]:
        return filter(None, map(external.extent, walk.all_tensors(self.model)))

    @contextmanager
    def reading_weights(self) -> Iterator[None]:
        """Where work fails because a file of weights has vanished, the model is not at fault."""
        try:
            yield
        except (ModelError, OSError):
            for file in {self.folder / place.location for place in self._extents()}:
                try:
                    file.stat()
                except OSError as error:
                    raise MachineError(
                        f"{file} vanished while it was in use. Run again."
                    ) from error
            raise

    def embed(self, tensor: TensorProto) -> None:
        with self.reading_weights():
            external.embed(tensor, self.folder)

    def save(self, path: Path, *, external_data: bool = False, data_name: str = "") -> None:
        """Write it whole. Weights go to `<file name>.data` if asked, or if they have to."""
        with writing(path):
            require_space(path.parent, self.weight_bytes)
            if external_data or self.weight_bytes > EMBED_UP_TO_BYTES:
                data = path.with_name(data_name or data_file(path).name)
                path.write_bytes(self._write_data(data).SerializeToString())
            else:
                with self.reading_weights(), path.open("wb") as file:
                    file.writelines(self._serialized())

    def _serialized(self) -> Iterator[bytes]:
        """With its weights, a piece at a time. Protobuf would hold all of them three times."""
        stored, model = self.model.graph.initializer, self.copy()
        model.graph.ClearField("initializer")
        for tensor in walk.all_tensors(model):
            self.embed(tensor)
        graph = model.graph.SerializeToString()
        model.ClearField("graph")
        start = model.SerializeToString()
        del model
        places = list(map(external.extent, stored))
        heads = [_head(*each) for each in zip(stored, places, strict=True)]
        size = len(graph) + sum(map(len, heads)) + sum(place.length for place in places if place)
        yield from (start, wire.header(ModelProto.GRAPH_FIELD_NUMBER, size), graph)
        for head, place in zip(heads, places, strict=True):
            yield head
            yield from place.chunks(self.folder) if place else ()

    def _write_data(self, path: Path) -> ModelProto:
        model = self.copy()
        large = [
            tensor
            for tensor in walk.all_tensors(model)
            if tensor.external_data or len(tensor.raw_data) > SMALL_TENSOR_BYTES
        ]
        if large:
            if encodable(path.name) != path.name:
                raise SweepError(f"The name of {path} is not UTF-8. Choose another.")
            with path.open("wb") as file:
                for tensor in large:
                    place = external.extent(tensor)
                    chunks = place.chunks(self.folder) if place else [tensor.raw_data]
                    external.append(tensor, chunks, file)
        return model


def _head(tensor: TensorProto, place: external.Extent | None) -> bytes:
    """An initializer as a field of its graph, up to the bytes that lie in a file."""
    if place:
        tensor = copy.deepcopy(tensor)
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    body, length = tensor.SerializeToString(), place.length if place else 0
    body += wire.header(TensorProto.RAW_DATA_FIELD_NUMBER, length) if place else b""
    return wire.header(GraphProto.INITIALIZER_FIELD_NUMBER, len(body) + length) + body


def data_file(model: Path) -> Path:
    return model.with_name(f"{model.name}.data")


def unlist_weights(model: ModelProto) -> None:
    """Take the initializers out of the graph's inputs, which makes them constants."""
    fed = copy.deepcopy(walk.fed_inputs(model.graph))
    model.graph.ClearField("input")
    model.graph.input.extend(fed)


def _follow_links(model: ModelProto, folder: Path) -> Path:
    """Name the real files: ONNX Runtime refuses links such as the Hugging Face cache's."""
    tensors = walk.all_tensors(model)
    entries = [e for tensor in tensors for e in tensor.external_data if e.key == "location"]
    real = {name: (folder / name).resolve() for name in {entry.value for entry in entries}}
    if not real:
        return folder.resolve()
    common = Path(os.path.commonpath([file.parent for file in real.values()]))
    for entry in entries:
        entry.value = real[entry.value].relative_to(common).as_posix()
    return common
