"""Leave the weights out of an ONNX file, without reading them.

The protobuf library can only parse a whole message. This walks the wire format instead, and
replaces the bytes of each large tensor by an external reference to the place where they lie.
"""

from collections import Counter
from collections.abc import Iterator
from mmap import mmap
from typing import NamedTuple

from google.protobuf.message import DecodeError

from sweep.graph import limits

_VARINT, _BYTES = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}
# The fields of onnx.proto that lead to a tensor, by message and field number.
_CHILDREN: dict[str, dict[int, str]] = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph"},
}
_TENSOR_DATA = (4, 9, 10)  # float_data, raw_data and double_data: all plain little-endian.
_EXTERNAL_DATA = 13
_IS_EXTERNAL = b"\x70\x01"  # data_location = EXTERNAL
_MAX_FIELDS = 4 * limits.MAX_NODES  # In one message: nodes, tensors, and a type for each.


class TruncatedError(DecodeError):
    """A field runs past the end of its message."""


class _Field(NamedTuple):
    number: int
    start: int
    body: int
    """Where a length-delimited field's content starts. Any other field has none: `end`."""
    end: int


def without_weights(file: mmap, location: bytes) -> bytes:
    """The serialized model, whose large tensors refer to `location`, the file's own name."""
    return _Stripper(file, location).message("model", 0, len(file), depth=0)


class _Stripper:
    def __init__(self, file: mmap, location: bytes) -> None:
        self.file = file
        self.location = location
        self.seen: Counter[str] = Counter()
        self.kept_bytes = 0

    def message(self, kind: str, start: int, end: int, depth: int) -> bytes:
        if kind == "tensor":
            return self.tensor(start, end)
        if depth > limits.MAX_NESTING + 1:
            raise limits.too_deep()
        children, parts = _CHILDREN[kind], []
        for field in self.fields(start, end):
            if child := children.get(field.number):
                self.count(child)
                if field.end - field.body > limits.SMALL_TENSOR_BYTES:
                    body = self.message(child, field.body, field.end, depth + (child == "graph"))
                    parts += [self.keep(start, field.start), _delimited(field.number, body)]
                    start = field.end
        return b"".join([*parts, self.keep(start, end)])

    def tensor(self, start: int, end: int) -> bytes:
        data = [field for field in self.fields(start, end) if field.number in _TENSOR_DATA]
        if len(data) != 1 or data[0].end - data[0].body <= limits.SMALL_TENSOR_BYTES:
            return self.keep(start, end)
        _, before, body, after = data[0]
        place = {b"location": self.location, b"offset": b"%d" % body}
        place[b"length"] = b"%d" % (after - body)
        entries = (_delimited(1, key) + _delimited(2, value) for key, value in place.items())
        reference = b"".join(_delimited(_EXTERNAL_DATA, entry) for entry in entries)
        return self.keep(start, before) + self.keep(after, end) + reference + _IS_EXTERNAL

    def count(self, kind: str) -> None:
        self.seen[kind] += 1
        if kind in ("node", "tensor") and self.seen[kind] > limits.MAX_NODES:
            raise limits.too_many(f"{kind}s")

    def keep(self, start: int, end: int) -> bytes:
        self.kept_bytes += end - start
        if self.kept_bytes > limits.MAX_GRAPH_BYTES:
            raise limits.GraphError(
                f"is over the limit of {limits.MAX_GRAPH_BYTES >> 20} MiB for a graph without "
                "its weights. Save it with external data."
            )
        return self.file[start:end]

    def fields(self, position: int, end: int) -> Iterator[_Field]:
        for _ in range(_MAX_FIELDS):
            if position == end:
                return
            start = position
            tag, position = self.varint(position, end)
            number, wire_type, length = tag >> 3, tag & 7, 0
            if number == 0 or wire_type not in (_VARINT, _BYTES, *_FIXED_WIDTHS):
                raise DecodeError
            if wire_type == _BYTES:
                length, position = self.varint(position, end)
            elif wire_type == _VARINT:
                _, position = self.varint(position, end)
            position += length + _FIXED_WIDTHS.get(wire_type, 0)
            if position > end:
                raise TruncatedError
            yield _Field(number, start, position - length, position)
        raise limits.too_many("entries")

    def varint(self, position: int, end: int) -> tuple[int, int]:
        value = shift = 0
        while position < end:
            byte = self.file[position]
            position += 1
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value, position
            if (shift := shift + 7) > 63:
                raise DecodeError
        raise TruncatedError


def header(number: int, length: int) -> bytes:
    """What comes before the bytes of a field."""
    return _varint(number << 3 | _BYTES) + _varint(length)


def _delimited(number: int, body: bytes) -> bytes:
    return header(number, len(body)) + body


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
