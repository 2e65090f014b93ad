"""What a model takes, and fitting a user's arrays to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import onnx

from sweep.errors import ModelError, unknown
from sweep.workload.axes import Axis, axes_of, needed_inputs
from sweep.workload.shapes import open_axes

T = TypeVar("T")
_NUMPY_TYPES = (
    *("BOOL", "FLOAT16", "FLOAT", "DOUBLE"),
    *("INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64"),
)


@dataclass(frozen=True)
class Port:
    """One input of the model."""

    name: str
    dtype: np.dtype
    axes: tuple[Axis, ...] | None
    """With the sizes of `--dim` as stated ones. None where even the rank is unknown."""
    set_by_dim: bool = False

    @property
    def sizes(self) -> tuple[int | None, ...]:
        return tuple(axis.stated or None for axis in self.axes or ())

    @property
    def least_shape(self) -> tuple[int, ...]:
        return tuple(size or 1 for size in self.sizes)

    @property
    def wanted(self) -> str:
        return f"[{', '.join(str(axis.stated or axis.label or 'any') for axis in self.axes or ())}]"

    def takes(self, shape: Sequence[int]) -> bool:
        if self.axes is None:
            return True
        pairs = zip(self.sizes, shape, strict=False)
        return len(shape) == len(self.axes) and all(want in (None, got) for want, got in pairs)

    def misfit(self, shape: Sequence[int], what: str) -> ModelError:
        fix = "Save it in that shape" + (", or leave out --dim" if self.set_by_dim else "")
        return ModelError(
            f"{what} has the shape {list(shape)}, and the model wants {self.wanted}. {fix}."
        )

    def fitted(self, array: np.ndarray, what: str) -> np.ndarray:
        """The array in the input's type, provided that nothing but float precision is lost."""
        if not self.takes(array.shape):
            raise self.misfit(array.shape, what)
        dtype = self.dtype
        if dtype.kind == "U" and array.dtype.kind in "SU":
            return np.char.decode(array, "utf-8", "replace") if array.dtype.kind == "S" else array
        if dtype.kind != "U" and array.dtype.kind in "biuf":
            with np.errstate(all="ignore"):
                converted = array.astype(dtype, order="C")
            before, after = (np.isfinite(a) if dtype.kind == "f" else a for a in (array, converted))
            if np.array_equal(before, after):
                return converted
        wanted = "strings" if dtype.kind == "U" else dtype.name
        raise ModelError(
            f"{what} has {array.dtype.name} values that do not fit the model's {wanted}. "
            f"Save it as {wanted}."
        )


Ports = Mapping[str, Port]


def ports_of(graph: onnx.ModelProto, dims: Mapping[str, int]) -> dict[str, Port]:
    chosen = open_axes(graph).sizes(dims).chosen if dims else {}
    ports = {}
    for value in needed_inputs(graph):
        stated = axes_of(value)
        axes = stated and tuple(replace(a, stated=chosen.get(a.name, a.stated)) for a in stated)
        ports[value.name] = Port(value.name, _dtype(value), axes, axes != stated)
    return ports


def _dtype(value: onnx.ValueInfoProto) -> np.dtype:
    code = value.type.tensor_type.elem_type
    kind = value.type.WhichOneof("value") or "untyped"
    if code and code in onnx.TensorProto.DataType.values():
        kind = onnx.TensorProto.DataType.Name(code)
    if kind == "STRING":
        return np.dtype(np.str_)
    if kind not in _NUMPY_TYPES:
        raise ModelError(
            f"The input '{value.name}' is of the type {kind.lower().removesuffix('_type')}, "
            "which sweep cannot feed. Export the model with plain tensors as inputs."
        )
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))


def by_input(given: Mapping[str, T], ports: Ports, where: object) -> dict[str, T]:
    """Each array under the input that it feeds: its namesake, or for `arr_N` the model's Nth.

    Other arrays, such as labels, keep their names, provided that no input is left without one.
    """
    free = (name for name in ports if name not in given)
    by_order = dict(zip((f"arr_{index}" for index in range(len(given))), free, strict=False))
    found = {n if n in ports else by_order.get(n, n): array for n, array in given.items()}
    others = [name for name in found if name not in ports]
    if others and not ports.keys() <= found.keys():
        raise ModelError(f"{where}: {unknown('input', others[0], ports)}")
    if not found and ports:
        raise ModelError(f"{where} holds no array. Give one for each of: {', '.join(ports)}.")
    return found


def unclear(what: str, ports: Ports) -> ModelError:
    return ModelError(
        f"It is not clear how {what} feeds the inputs {', '.join(list(ports)[:8])}. "
        "Make the inputs in --samples FILE.py:FUNCTION, or save them in an .npz file."
    )
