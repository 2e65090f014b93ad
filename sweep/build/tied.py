"""Tied weights: one matrix that a model reads both as it is and transposed.

Folding constants makes a copy of it. A Transpose costs nothing, as a session folds it on loading.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from onnx import TensorProto, helper

from sweep.build.draft import Draft

_TYPES = (TensorProto.FLOAT, TensorProto.FLOAT16)


def transposed_copies(draft: Draft) -> Iterator[tuple[str, str]]:
    """The name of each stored matrix that is the transpose of an earlier one, and that one's."""
    alike: dict[object, list[TensorProto]] = defaultdict(list)
    for tensor in draft.model.graph.initializer:
        if len(tensor.dims) != 2 or min(tensor.dims) < 2 or tensor.data_type not in _TYPES:
            continue
        values = draft.values(tensor)
        earlier = alike[values.dtype, *sorted(values.shape), values.diagonal().tobytes()]
        if first := next((t for t in earlier if np.array_equal(draft.values(t).T, values)), None):
            yield tensor.name, first.name
        else:
            earlier.append(tensor)


def store_once(draft: Draft) -> Draft:
    """The model with a Transpose in place of each transposed copy."""
    fed = {value.name for value in draft.model.graph.input}
    copies = {copy: of for copy, of in transposed_copies(draft) if fed.isdisjoint((copy, of))}
    if not copies:
        return draft
    model = draft.copy()
    for index, tensor in reversed(list(enumerate(model.graph.initializer))):
        if (name := tensor.name) in copies:
            node = helper.make_node("Transpose", [copies[name]], [name], perm=[1, 0])
            model.graph.node.insert(0, node)
            del model.graph.initializer[index]
    return draft.with_model(model)
