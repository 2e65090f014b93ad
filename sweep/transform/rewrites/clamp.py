"""`clamp_constant_values`: bring float constants within a limit. It changes no node.

Attention masks of -3.4e38 or -inf overflow fp16 and ruin quantization ranges.
"""

import numpy as np
import onnx_ir as ir

from sweep.graph import ir_files
from sweep.graph.folding import Array
from sweep.transform.rewrites.editing import Rewritten

_FLOATS = (ir.DataType.FLOAT, ir.DataType.DOUBLE, ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


def clamp_constants(model: ir.Model, limit: float = 1000.0) -> Rewritten:
    return Rewritten(_clamp_tensors(model, limit) + _clamp_literals(model, limit))


def _clamp_tensors(model: ir.Model, limit: float) -> int:
    changed = 0
    for tensor, put in ir_files.tensors(model):
        if tensor.dtype in _FLOATS and (clamped := _clamped(tensor.numpy(), limit)) is not None:
            put(ir.Tensor(clamped, tensor.dtype, name=tensor.name))
            changed += 1
    return changed


def _clamp_literals(model: ir.Model, limit: float) -> int:
    """A Constant may spell its value as a number or a list instead of a tensor."""
    changed = 0
    nodes = (node for graph in ir_files.graphs(model) for node in graph)
    for node in (node for node in nodes if node.op_type == "Constant"):
        for name in node.attributes.keys() & {"value_float", "value_floats"}:
            found = node.attributes[name]
            clamped = None if found.is_ref() else _clamped(np.array(found.value), limit)
            if clamped is not None:
                node.attributes[name] = ir.Attr(name, found.type, clamped.tolist())
                changed += 1
    return changed


def _clamped(values: Array, limit: float) -> Array | None:
    """None if all values are within the limit. NaN stays NaN."""
    with np.errstate(over="ignore", invalid="ignore"):
        bound = np.array(limit).astype(values.dtype)
        if not ((values > bound).any() or (values < -bound).any()):
            return None
        return np.asarray(np.clip(values, -bound, bound), values.dtype)
