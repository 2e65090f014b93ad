"""Replacing MatMul and Gemm by one of ONNX Runtime's operators for integer weights."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import helper

from sweep.build.precision.choice import UNFUSE, has_weights, layer_name
from sweep.build.precision.products import MICROSOFT, Site, WeightEditor
from sweep.build.precision.tables import Packed, Use
from sweep.flags.fixes import FUSED
from sweep.graph import walk

_MOST_NAMED = 3


@dataclass(frozen=True)
class IntegerOperator:
    """An operator that takes the activation, then `weights`, then the bias."""

    op_type: str
    weights: tuple[str, ...]
    attributes: dict[str, Any] = field(default_factory=dict)


def convert_linear(
    editor: WeightEditor,
    sites: Iterable[Site],
    pack: Callable[[str, np.ndarray], IntegerOperator],
    uses: dict[Use, Packed],
) -> list[Site]:
    """`pack` stores a named matrix, once however many nodes read it. Returns those converted."""
    packed: dict[tuple[int, int, float], IntegerOperator] = {}
    converted = [site for site in sites if _is_linear(editor, site)]
    for site in converted:
        alpha = walk.attribute(site.node, "alpha", 1.0)
        key = id(editor.weight(site, 1)), walk.attribute(site.node, "transB", 0), alpha
        if key not in packed:
            packed[key] = pack(site.input(1), editor.matrix(site) * np.float32(alpha))
        if alpha == 1:
            uses[site.input(1), 1 - key[1]] = Packed(packed[key].weights, 1, packed[key].attributes)
        _replace(editor, site, packed[key])
    return converted


def become(site: Site, op_type: str, inputs: Sequence[str], attributes: dict[str, Any]) -> None:
    """The node keeps its name and its outputs."""
    node = site.node
    given = list(inputs)
    while not given[-1]:
        given.pop()
    new = helper.make_node(op_type, given, node.output, node.name, domain=MICROSOFT, **attributes)
    node.CopyFrom(new)


def left_in_float(sites: Iterable[Site], converted: Collection[Site], precision: str) -> list[str]:
    """A note for each kind of layer with weights that was not converted."""
    names = defaultdict(list)
    for site in sites:
        if site not in converted and has_weights(site.node, site.constants):
            names[site.node.op_type].append(layer_name(site.node))
    return [
        f"Left {len(found)} {kind} in float ({listed(found)}): {_why(kind, precision)}."
        for kind, found in names.items()
    ]


def listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def _why(op_type: str, precision: str) -> str:
    if op_type in FUSED:
        return UNFUSE
    if op_type in ("MatMul", "Gemm"):
        return f"{precision} needs a plain activation times one matrix of finite float32 weights"
    return f"{precision} has no kernel for {'it' if 'Conv' in op_type else 'this form of it'}"


def _is_linear(editor: WeightEditor, site: Site) -> bool:
    plain = site.node.op_type in ("MatMul", "Gemm") and editor.is_product(site)
    return plain and bool(np.isfinite(editor.values(site, 1)).all())


def _replace(editor: WeightEditor, site: Site, kernel: IntegerOperator) -> None:
    width = editor.matrix(site).shape[1]
    bias, addend = "", ""
    if not site.input(2):
        bias = _absorb_bias(editor, site, width)
    elif _is_bias(editor, site, 2, width):
        bias = _scaled_addend(editor, site)
    else:
        addend = _scaled_addend(editor, site)
    become(site, kernel.op_type, [site.input(0), *kernel.weights, bias], kernel.attributes)
    if addend:
        result = site.node.output[0]
        site.node.output[0] = editor.new_name(f"{result}_product")
        site.graph.node.append(helper.make_node("Add", [site.node.output[0], addend], [result]))


def _scaled_addend(editor: WeightEditor, gemm: Site) -> str:
    name, beta = gemm.input(2), np.float32(walk.attribute(gemm.node, "beta", 1.0))
    if beta == 1:
        return name
    factor = editor.constant(f"{name}_beta", np.asarray(beta))
    return editor.append(gemm, "Mul", [name, factor], f"{name}_scaled")


def _absorb_bias(editor: WeightEditor, site: Site, width: int) -> str:
    """Take over the Add of a bias that follows: the kernel adds it without another pass."""
    name = site.node.output[0]
    readers = [reader for reader in editor.readers[name] if name in reader.node.input]
    adds = [reader for reader in readers if reader.graph is site.graph]
    if len(readers) != 1 or not adds or name in editor.outputs or adds[0].operator != ("", "Add"):
        return ""
    other = 1 - list(adds[0].node.input).index(name)
    if not _is_bias(editor, adds[0], other, width):
        return ""
    site.node.output[0] = adds[0].node.output[0]
    editor.remove(adds[0])
    return adds[0].input(other)


def _is_bias(editor: WeightEditor, site: Site, index: int, width: int) -> bool:
    tensor = editor.weight(site, index)
    return tensor is not None and list(tensor.dims) == [width]
