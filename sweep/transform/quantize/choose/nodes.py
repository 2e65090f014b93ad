"""Which nodes a recipe may convert."""

from collections.abc import Collection
from dataclasses import replace

import onnx_ir as ir

from sweep.errors import ModelError, unknown
from sweep.graph import ir_files
from sweep.graph.operators import READS_SHAPE
from sweep.transform.draft import Draft
from sweep.transform.editor import Editor, to_ir
from sweep.transform.flags.recipe import Recipe
from sweep.transform.quantize.layers import FLOATS, LAYERS, layer_name
from sweep.transform.queries import attribute, given, subgraphs

_FUSED_LATER = {"Erf": "Gelu", "ReduceMean": "LayerNormalization"}
_STEERING_INPUTS = {
    "Dropout": slice(1, None),
    "NonMaxSuppression": slice(3, None),
    "OneHot": slice(0, 2),
    "Range": slice(0, None),
    "Resize": slice(1, None),
    "Upsample": slice(1, None),
}
"""Inputs that may be floats, yet hold sizes or settings."""
_ARITHMETIC = (
    "Abs Add Cast Ceil Clip Concat Div Exp Expand Flatten Floor Gather Identity Log Max Min Mod "
    "Mul Neg Pow Reciprocal ReduceMax ReduceMin ReduceProd ReduceSum Reshape Round Slice Split "
    "Sqrt Squeeze Sub Tile Transpose Unsqueeze Where"
)
_PLAIN_ARITHMETIC = frozenset(_ARITHMETIC.split())


def is_named(node: ir.Node, names: Collection[str]) -> bool:
    return node.op_type in names or layer_name(node) in names


def chosen_nodes(editor: Editor, recipe: Recipe) -> list[ir.Node]:
    """In subgraphs too, but none that works out sizes or indices. Types are not checked."""
    nodes = [node for node in editor.nodes if node.outputs]
    spared = _from_sizes(nodes) | _only_steering(nodes)
    wanted = (node for node in nodes if not recipe.ops or node.op_type in recipe.ops)
    return [node for node in wanted if node not in spared and not is_named(node, recipe.keep_float)]


def _from_sizes(nodes: list[ir.Node]) -> set[ir.Node]:
    """What computes from shapes and constants alone."""
    found: set[ir.Node] = set()
    for node in nodes:
        sources = {value.producer() for value in given(node) if not value.const_value}
        derived = sources and sources <= found and node.op_type not in LAYERS
        if node.op_type in READS_SHAPE or (derived and not subgraphs(node)):
            found.add(node)
    return found


def _only_steering(nodes: list[ir.Node]) -> set[ir.Node]:
    """Plain arithmetic that ends nowhere but in integers and sizes."""
    found = {n for n in nodes if n.op_type == "Cast" and attribute(n, "to") not in FLOATS}

    def steers(reader: ir.Node, at: int) -> bool:
        steering = _STEERING_INPUTS.get(reader.op_type, slice(0))
        return reader in found or at in range(len(reader.inputs))[steering]

    for node in reversed(nodes):
        uses = [
            use for v in node.outputs for use in v.uses() if use.node.op_type not in READS_SHAPE
        ]
        inner = uses and not any(value.is_graph_output() for value in node.outputs)
        if node.op_type in _PLAIN_ARITHMETIC and inner and all(steers(*use) for use in uses):
            found.add(node)
    return found


def check_names(recipe: Recipe, *drafts: Draft) -> None:
    if not (names := (*recipe.keep_float, *recipe.keep_16bit, *recipe.keep_8bit)):
        return
    graphs = (graph for draft in drafts for graph in ir_files.graphs(to_ir(draft)))
    nodes = [node for graph in graphs for node in graph if node.outputs]
    known = {*map(layer_name, nodes), *(node.op_type for node in nodes)}
    known |= {fused for part, fused in _FUSED_LATER.items() if part in known}
    for name in names:
        if name not in known:
            raise ModelError(unknown("node or operator type", name, sorted(known)))


def follow_names(recipe: Recipe, before: Draft, after: Draft) -> Recipe:
    """The recipe, naming also what its kept nodes became by inlining and fusion."""
    if not (recipe.keep_float or recipe.keep_16bit or recipe.keep_8bit):
        return recipe
    old, new = Editor.of(before), Editor.of(after)
    return replace(
        recipe,
        keep_float=_followed(recipe.keep_float, old, new),
        keep_16bit=_followed(recipe.keep_16bit, old, new),
        keep_8bit=_followed(recipe.keep_8bit, old, new),
    )


def _followed(names: tuple[str, ...], old: Editor, new: Editor) -> tuple[str, ...]:
    """For a node that is gone, the new ones on the way to the next tensor that remains."""
    present = {(layer_name(node), node.op_type) for node in new.nodes}
    old_tensors, new_tensors = ({v.name for v in each.values()} for each in (old, new))
    ends = set[str | None]()
    for node in (n for n in old.nodes if (layer_name(n), n.op_type) not in present):
        if is_named(node, names) or any(v.name in ends - new_tensors for v in given(node)):
            ends.update(value.name for value in node.outputs if value.name)
    found = []
    for node in reversed(new.nodes):
        if any(value.name in ends for value in node.outputs):
            found.append(layer_name(node))
            ends.update(value.name for value in given(node) if value.name not in old_tensors)
    return (*names, *found)
