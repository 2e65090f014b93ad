"""Applying one of our rewrites to a draft, without reading the weights that it leaves alone."""

import importlib
from collections.abc import Iterator

import numpy as np
from onnx import TensorProto, numpy_helper

from sweep.graph import external, walk
from sweep.transform.bake import Edit
from sweep.transform.draft import Draft
from sweep.transform.flags.flag import Rewrite
from sweep.transform.flags.registry import CLAMP, DEFAULT_CLAMP_LIMIT

_OTHER_FLOATS = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)


def rewrite(draft: Draft, row: Rewrite, value: str = "") -> Edit:
    """The step has matched nothing where the graph stays as it is; it may still have notes."""
    if not row.may_match(draft.operators):
        return Edit(draft, draft, ())
    with draft.reading_weights():
        if row is CLAMP and _surely_within(draft, float(value or DEFAULT_CLAMP_LIMIT)):
            return Edit(draft, draft, ())
        # These imports take longer than all the probes of a CNN.
        from sweep.graph.ir_files import to_proto
        from sweep.transform.editor import to_ir

        module, _, function = row.function.partition(".")
        apply = getattr(importlib.import_module(f"sweep.transform.rewrites.{module}"), function)
        result = apply(model := to_ir(draft), *([float(value)] if value else []))
    if not result.changed:
        return Edit(draft, draft, (), result.notes)
    return Edit(draft, draft.with_model(to_proto(model)), (row.name,), result.notes)


def _surely_within(draft: Draft, limit: float) -> bool:
    """Any graph may hold a large constant, so operators cannot rule the clamp out. Values can."""
    literals = filter(None, map(walk.constant_tensor, walk.all_nodes(draft.model)))
    tensors = [*walk.all_tensors(draft.model), *literals]
    if any(tensor.data_type in _OTHER_FLOATS for tensor in tensors):
        return False
    floats = (tensor for tensor in tensors if tensor.data_type == TensorProto.FLOAT)
    parts = (part for tensor in floats for part in _parts(draft, tensor))
    return all(float(np.abs(part).max(initial=0)) <= limit for part in parts)


def _parts(draft: Draft, tensor: TensorProto) -> Iterator[np.ndarray]:
    if place := external.extent(tensor):
        yield from (np.frombuffer(chunk, "<f4") for chunk in place.chunks(draft.folder))
    else:
        yield numpy_helper.to_array(tensor)
