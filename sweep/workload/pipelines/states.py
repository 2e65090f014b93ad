"""Which outputs of a model come back as its inputs, where the samples leave that to sweep."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from difflib import SequenceMatcher
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from sweep.graph.load import read_graph
from sweep.workload.axes import axes_of
from sweep.workload.samples.consumer import Consumer
from sweep.workload.samples.doubt import handed_back
from sweep.workload.samples.feeds import Spool
from sweep.workload.samples.load import in_order
from sweep.workload.signature import Port
from sweep.workload.sources import ModelFile

_ALIKE = 0.5


def stream_settings(
    file: ModelFile, samples: Path | Spool, dims: Mapping[str, int]
) -> dict[str, Any] | None:
    """Those of `stream.py`. None unless states are all that the samples lack."""
    model = Consumer(read_graph(file.path), file, dims)
    ports = model.ports
    returns = {name: _returns(model.graph, port) for name, port in ports.items() if len(ports) > 1}
    if not any(returns.values()):
        return None
    with closing(in_order(samples, model, [])) as chunks:
        first = [chunk.arrays for chunk in islice(chunks, 2)]
    data = {name: array for name, array in first[0].items() if name in ports} if first else {}
    lacking = [port for name, port in ports.items() if name not in data]
    returned = _paired(lacking, returns, data)
    if len(first) < 2 or not (data and lacking) or len(returned) < len(lacking):
        return None
    empty = {port.name: (port.least_shape, port.dtype.name) for port in lacking}
    return {"empty": empty, "returned": returned}


def _returns(graph: onnx.ModelProto, port: Port) -> list[str]:
    """The outputs that follow from an input and have its form. Only its batch may be open."""
    opened = [axis for axis in port.axes or () if axis.is_open]
    if len(opened) > 1 or port.dtype.kind == "U":
        return []
    kind = onnx.helper.np_dtype_to_tensor_dtype(port.dtype)
    alike = handed_back(graph, port.name, kind, port.least_shape)
    # A cache that grows has an axis whose size is a sum.
    return [v.name for v in alike if all("+" not in (a.label or "") for a in axes_of(v) or ())]


def _paired(
    states: Sequence[Port], returns: Mapping[str, list[str]], data: Mapping[str, np.ndarray]
) -> dict[str, str]:
    """The input of each output. Where their form leaves a choice, their names have to agree."""
    pairs = [
        (SequenceMatcher(None, port.name.lower(), output.lower()).ratio(), output, port)
        for port in states
        for output in returns[port.name]
    ]
    found: dict[str, str] = {}
    for likeness, output, port in sorted(pairs, key=lambda pair: -pair[0]):
        # An output that has the shape of the data, as a restored image has, is no sign of a state.
        is_like_data = any(array.shape == port.least_shape for array in data.values())
        is_plain = (
            len(returns[port.name]) == 1 and not is_like_data and np.prod(port.least_shape) > 1
        )
        is_named = likeness >= _ALIKE or port.name.lower() in output.lower().split("_")
        if (is_plain or is_named) and output not in found and port.name not in found.values():
            found[output] = port.name
    return found
