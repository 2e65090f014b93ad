"""What a model takes, and fitting a user's arrays to it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx

from sweep.errors import ModelError, unknown
from sweep.workload import npz
from sweep.workload.axes import Axis, axes_of, needed_inputs
from sweep.workload.inputs import input_dtype
from sweep.workload.samples.source import Sample
from sweep.workload.shapes import choose_sizes
from sweep.workload.uses import Uses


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
    def wanted(self) -> str:
        return f"[{', '.join(str(axis.stated or axis.label or 'any') for axis in self.axes or ())}]"

    def takes(self, shape: Sequence[int]) -> bool:
        if self.axes is None:
            return True
        pairs = zip(self.sizes, shape, strict=False)
        return len(shape) == len(self.axes) and all(want in (None, got) for want, got in pairs)


Ports = Mapping[str, Port]


def ports_of(graph: onnx.ModelProto, dims: Mapping[str, int]) -> dict[str, Port]:
    chosen = choose_sizes(graph, dims, Uses(graph)).chosen if dims else {}
    ports = {}
    for value in needed_inputs(graph):
        stated = axes_of(value)
        axes = stated and tuple(replace(a, stated=chosen.get(a.name, a.stated)) for a in stated)
        ports[value.name] = Port(value.name, input_dtype(value), axes, axes != stated)
    return ports


def input_names(names: Iterable[str], ports: Ports, where: object) -> dict[str, str]:
    """The input that each array feeds: its namesake, or for `arr_N` the model's Nth.

    Other arrays, such as labels, keep their names, provided that no input is left without one.
    """
    given = list(names)
    free = (name for name in ports if name not in given)
    by_order = dict(zip((f"arr_{index}" for index in range(len(given))), free, strict=False))
    found = {name: name if name in ports else by_order.get(name, name) for name in given}
    others = [name for name in found.values() if name not in ports]
    if others and not set(ports) <= set(found.values()):
        raise ModelError(f"{where}: {unknown('input', others[0], ports)}")
    if not found and ports:
        raise ModelError(f"{where} holds no array. Give one for each of: {', '.join(ports)}.")
    return found


def fitted(sample: Sample, ports: Ports) -> Sample:
    """The sample in the model's types, provided that it has the model's shapes."""
    arrays = dict(sample.arrays)
    for name in (name for name in ports if name in arrays):
        what = f"{sample.where}: '{name}'"
        arrays[name] = npz.convert(
            _shaped(arrays[name], ports[name], what), ports[name].dtype, what
        )
        if arrays[name].dtype.kind == "f" and np.isnan(arrays[name]).any():
            raise ModelError(f"{what} holds NaN. Correct the sample, or leave it out.")
    return Sample(sample.where, arrays)


def _shaped(array: np.ndarray, port: Port, what: str) -> np.ndarray:
    if port.takes(array.shape):
        return array
    if port.takes((1, *array.shape)):
        return array[np.newaxis]
    raise misfit(array.shape, port, what)


def misfit(shape: Sequence[int], port: Port, what: str) -> ModelError:
    fix = "Save it in that shape" + (", or leave out --dim" if port.set_by_dim else "")
    return ModelError(
        f"{what} has the shape {list(shape)}, and the model wants {port.wanted}. {fix}."
    )


def unclear(what: str, ports: Ports) -> ModelError:
    return ModelError(
        f"It is not clear how {what} feeds the inputs {', '.join(list(ports)[:8])}. "
        "Make the inputs in --samples FILE.py:FUNCTION, or save them in an .npz file."
    )
