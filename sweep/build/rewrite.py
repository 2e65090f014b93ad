"""Applying one of our rewrites to a draft, without reading the weights that it leaves alone."""

import importlib
from collections.abc import Iterator

import numpy as np
from onnx import TensorProto, numpy_helper

from sweep.build.bake import Edit
from sweep.build.draft import Draft
from sweep.errors import ModelError
from sweep.flags.flag import Rewrite
from sweep.flags.registry import CLAMP, DEFAULT_CLAMP_LIMIT
from sweep.graph import external, walk
from sweep.graph.limits import GraphError

_OTHER_FLOATS = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)


def rewrite(draft: Draft, row: Rewrite, value: str = "") -> Edit:
    """The step has matched nothing where the graph stays as it is; it may still have notes."""
    if not row.may_match(draft.operators):
        return Edit(draft, draft, ())
    try:
        with draft.reading_weights():
            if row is CLAMP and _surely_within(draft, float(value or DEFAULT_CLAMP_LIMIT)):
                return Edit(draft, draft, ())
            return _apply(draft, row, [float(value)] if value else [])
    except GraphError as error:
        raise ModelError(f"The model {error}") from error


def _apply(draft: Draft, row: Rewrite, arguments: list[float]) -> Edit:
    import onnx_ir as ir  # This import takes longer than all the probes of a CNN.

    from sweep.graph import ir_files

    module, _, function = row.function.partition(".")
    apply = getattr(importlib.import_module(f"sweep.graph.rewrites.{module}"), function)
    model = ir_files.from_light_model(draft.copy(), draft.folder)
    weights = [tensor for tensor, _ in ir_files.tensors(model)]
    result = apply(model, *arguments)
    if not result.changed:
        return Edit(draft, draft, (), result.notes)
    # A weight that is still there becomes a reference again, or serializing would read it.
    stored = (tensor for tensor, _ in ir_files.tensors(ir_files.from_proto(draft.copy())))
    references = {id(weight): tensor for weight, tensor in zip(weights, stored, strict=True)}
    for tensor, put in ir_files.tensors(model):
        if isinstance(reference := references.get(id(tensor)), ir.ExternalTensor):
            put(reference)
    after = draft.with_model(ir_files.to_proto(model))
    return Edit(draft, after, (row.name,), result.notes)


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
