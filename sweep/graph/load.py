"""Reading model files. Weights stay on disk until something needs them."""

import mmap
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import ModelProto, NodeProto

from sweep.errors import ModelError
from sweep.graph import external, limits, walk, wire
from sweep.graph.limits import GraphError

_FIRST_BYTE = b"\x08"  # Every writer starts with field 1, ir_version.
_ORT_MARK = b"ORTM"


def read_graph(path: Path) -> ModelProto:
    """The validated model without its weights: a light model.

    However the file stores them, tensors up to `SMALL_TENSOR_BYTES` hold their data, and larger
    ones are external, with a `location` relative to `path.parent`. For an embedded weight that
    is the model file's own name, with an `offset` (not aligned) and a `length`. Only a tensor
    stored as varints or strings stays embedded whatever its size.

    ONNX Runtime opens the serialized light model if the session's config entry
    `session.model_external_initializers_file_folder_path` is `path.parent`.
    """
    with reading(path):
        model = _parse(path)
        for location, needed_bytes in _needed_bytes(model).items():
            external.checked_file(path, location, needed_bytes)
        for tensor in walk.all_tensors(model):
            if (place := external.extent(tensor)) and place.length <= limits.SMALL_TENSOR_BYTES:
                external.embed(tensor, path.parent)
    return model


def model_files(path: Path) -> list[Path]:
    """The file, then its external data and the context files of a precompiled model."""
    with reading(path):
        needed = _needed_bytes(_parse(path)).items()
        return list(dict.fromkeys([path, *(external.checked_file(path, *each) for each in needed)]))


def data_locations(path: Path) -> list[str]:
    """The other files that the model names, whether or not they are there."""
    with reading(path):
        return sorted(_needed_bytes(_parse(path)).keys() - {path.name})


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn what goes wrong with a model's files into one line that names the model."""
    try:
        yield
    except GraphError as error:
        raise ModelError(f"{path} {error}") from error
    except OSError as error:
        raise ModelError(
            f"Cannot read {error.filename or path}: {error.strerror}. Check the path."
        ) from error


def _parse(path: Path) -> ModelProto:
    _check_file(path)
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        if mapped[4:8] == _ORT_MARK:
            raise GraphError(
                "is in ONNX Runtime's .ort format, whose graph sweep cannot read or change. "
                "Name the .onnx file that it was converted from."
            )
        try:
            model = ModelProto.FromString(wire.without_weights(mapped, os.fsencode(path.name)))
        except DecodeError as error:
            raise _undecodable(error, mapped[:1]) from error
    _validate(model)
    return model


def _check_file(path: Path) -> None:
    size = path.stat().st_size
    if not path.is_file():
        raise GraphError("is not a file. Name an ONNX file.")
    if size == 0:
        raise GraphError("is empty. Copy or export it again.")
    if size > limits.MAX_FILE_BYTES:
        raise GraphError("is over ONNX's limit of 2 GiB for one file. Save it with external data.")
    if external.is_lfs_pointer(path):
        raise GraphError("is a Git LFS pointer, not the model. Run `git lfs pull`.")


def _undecodable(error: DecodeError, first_byte: bytes) -> GraphError:
    if first_byte != _FIRST_BYTE:
        return GraphError("is not an ONNX model. Export the model to ONNX, or unpack it.")
    if isinstance(error, wire.TruncatedError):
        return GraphError("is truncated. Copy or download it again.")
    if "depth" in str(error).lower():
        return limits.too_deep()
    return GraphError("is damaged, or is not an ONNX model. Copy or export it again.")


def _needed_bytes(model: ModelProto) -> dict[str, int]:
    """Of each file that it names."""
    needed_bytes: dict[str, int] = dict.fromkeys(_context_files(model), 0)
    for tensor in walk.all_tensors(model):
        if place := external.extent(tensor):
            end = place.offset + place.length
            needed_bytes[place.location] = max(end, needed_bytes.get(place.location, 0))
    return needed_bytes


def _context_files(model: ModelProto) -> Iterator[str]:
    for node in model.graph.node:
        if node.op_type == "EPContext" and walk.attribute(node, "embed_mode") == 0:
            location = walk.attribute(node, "ep_cache_context")
            if location and isinstance(location, bytes):
                yield location.decode("utf-8", "replace")


def _validate(model: ModelProto) -> None:
    """Operators and types are left to the runtime, which may know more of them than onnx does."""
    if not model.ir_version or not model.graph.output:
        raise GraphError("is not an ONNX model: it holds no graph with an output. Export it again.")
    if not model.opset_import:
        raise GraphError("is truncated or damaged: it names no opset. Copy or export it again.")
    _Size(model).count(model.graph.node, depth=0)
    _check_text(model)
    for tensor in walk.all_tensors(model):
        if not tensor.data_type or (tensor.raw_data and not external.holds_its_size(tensor)):
            raise external.damaged(tensor)
    if len(walk.in_order(model.graph.node)) < len(model.graph.node):
        raise GraphError("is damaged: its nodes form a cycle. Export it again.")


def _check_text(model: ModelProto) -> None:
    """Protobuf hands over bytes where a string is not UTF-8."""
    texts: list[object] = [value.name for value in (*model.graph.input, *model.graph.output)]
    shapes = (value.type.tensor_type.shape for value in model.graph.input)
    texts += [dim.dim_param for shape in shapes for dim in shape.dim]
    texts += [entry.domain for entry in model.opset_import]
    for node in walk.all_nodes(model):
        texts += (node.op_type, node.domain, *node.input, *node.output)
        texts += [found.name for found in node.attribute]
    if not all(isinstance(text, str) for text in texts):
        raise GraphError("is damaged: a name in it is not UTF-8. Export it again.")


class _Size:
    """Counts nodes as the runtime would see them, with functions expanded."""

    def __init__(self, model: ModelProto) -> None:
        self.functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self.known: dict[tuple[object, int], int] = {}

    def count(self, nodes: Iterable[NodeProto], depth: int) -> int:
        if depth > limits.MAX_NESTING:
            raise limits.too_deep()
        total = 0
        for node in nodes:
            total += self.count_call(node, depth)
            total += sum(self.count(graph.node, depth + 1) for graph in walk.subgraphs(node))
            if total > limits.MAX_NODES:
                raise limits.too_many("nodes")
        return total

    def count_call(self, node: NodeProto, depth: int) -> int:
        key = (node.domain, node.op_type, node.overload)
        if key not in self.functions:
            return 1
        if (key, depth) not in self.known:
            self.known[key, depth] = max(1, self.count(self.functions[key].node, depth + 1))
        return self.known[key, depth]
