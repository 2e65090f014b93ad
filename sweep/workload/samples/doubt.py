"""Why a set of samples cannot show that an accuracy limit is met."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from sweep.errors import quoted
from sweep.graph import walk
from sweep.graph.operators import READS_SHAPE
from sweep.workload.axes import axes_of, needed_inputs


def doubt_about(
    model: onnx.ModelProto, made_up: Sequence[str], constant: Mapping[str, np.ndarray]
) -> str | None:
    """`constant` holds the inputs that are the same in all samples."""
    if made_up:
        return (
            f"The values of {quoted(made_up)} were generated, and real ones may lose more "
            "accuracy. Give --samples with real values for each input."
        )
    if states := [name for name in constant if _is_state(model, name, constant)]:
        return (
            f"The model hands {quoted(states)} back as its state, which is the same in all "
            "samples. Leave it out of them to have them fed as one stream, or give each sample "
            "the state that the step before it returned."
        )
    return None


def _is_state(model: onnx.ModelProto, name: str, constant: Mapping[str, np.ndarray]) -> bool:
    """An output that has the shape of the data, as a restored image has, is no sign of a state.

    Nor is a lone number such as a temperature. But zeros are how a state starts.
    """
    array, inputs = constant[name], {value.name: value for value in needed_inputs(model)}
    if array.dtype.kind != "f" or not array.size or len(inputs) == 1:
        return False
    kind = inputs[name].type.tensor_type.elem_type
    returned = handed_back(model, name, kind, array.shape)
    if not array.any():
        return bool(returned)
    data = [value for other, value in inputs.items() if other not in constant]
    alike = [value for value in data if _can_hold(value, kind, array.shape)]
    return bool(data) and array.size > 1 and len(returned) > len(alike)


def handed_back(
    model: onnx.ModelProto, name: str, kind: int, shape: tuple[int, ...]
) -> list[onnx.ValueInfoProto]:
    """The outputs that follow from an input, and can have this element type and shape."""
    fed = walk.downstream(model, [name], READS_SHAPE)
    return [v for v in model.graph.output if v.name in fed and _can_hold(v, kind, shape)]


def _can_hold(value: onnx.ValueInfoProto, kind: int, shape: tuple[int, ...]) -> bool:
    axes = axes_of(value)
    if axes is None or len(axes) != len(shape) or value.type.tensor_type.elem_type != kind:
        return False
    return all(axis.is_open or axis.stated == size for axis, size in zip(axes, shape, strict=True))
