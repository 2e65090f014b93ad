"""Which nodes a recipe converts."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace

from onnx import ModelProto, NodeProto, TensorProto

from sweep.errors import ModelError, unknown
from sweep.flags.recipe import Recipe
from sweep.graph import walk

LAYERS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})
"""The operators that multiply by weights, and so do most of a model's arithmetic."""

UNFUSE = "a fused operator is quantized only with the flag unfuse_operators"

_WEIGHTED = LAYERS | {
    *("Attention", "DeformConv", "Einsum", "EmbedLayerNormalization", "FusedConv", "FusedGemm"),
    *("FusedMatMul", "GemmFastGelu", "GRU", "LSTM", "MoE", "NhwcConv", "NhwcFusedConv", "RNN"),
}
_FUSED_LATER = {"Erf": "Gelu", "ReduceMean": "LayerNormalization"}
_MEASURES = frozenset({"Shape", "Size"})
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.BFLOAT16)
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


def layer_name(node: NodeProto) -> str:
    """What `quant.keep_float=` calls the node."""
    return node.name.strip() or node.output[0].strip()


def has_weights(node: NodeProto, stored: Mapping[str, TensorProto]) -> bool:
    """Whether it is a layer with float weights. A custom operator with a matrix counts."""
    floats = [stored[n] for n in node.input if n in stored and stored[n].data_type in _FLOATS]
    if node.op_type in _WEIGHTED:
        return bool(floats)
    custom = walk.domain(node.domain) not in ("", "com.microsoft")
    return custom and any(len(tensor.dims) > 1 for tensor in floats)


def is_named(node: NodeProto, names: Collection[str]) -> bool:
    return node.op_type in names or layer_name(node) in names


def chosen_nodes(model: ModelProto, recipe: Recipe) -> list[NodeProto]:
    """The nodes that the recipe may convert, in subgraphs too. Their types are not checked."""
    spared = bookkeeping(model)
    return [
        node
        for node in walk.nested(model.graph.node)
        if (not recipe.ops or node.op_type in recipe.ops)
        and not is_named(node, recipe.keep_float)
        and spared.isdisjoint(node.output)
    ]


def bookkeeping(model: ModelProto) -> set[str]:
    """The computed tensors that hold sizes or indices, which rounding would break."""
    nodes = list(walk.nested(model.graph.node))
    return _from_sizes(model, nodes) | _only_steering(model, nodes)


def follow_names(recipe: Recipe, before: ModelProto, after: ModelProto) -> Recipe:
    """The recipe, naming also what its kept nodes became by inlining and fusion."""
    old, new = (list(walk.nested(model.graph.node)) for model in (before, after))
    return replace(
        recipe,
        keep_float=_followed(recipe.keep_float, old, new),
        keep_16bit=_followed(recipe.keep_16bit, old, new),
    )


def check_names(recipe: Recipe, *models: ModelProto) -> None:
    nodes = [node for model in models for node in walk.all_nodes(model) if node.output]
    known = {*map(layer_name, nodes), *(node.op_type for node in nodes)}
    known |= {fused for part, fused in _FUSED_LATER.items() if part in known}
    for name in (*recipe.keep_float, *recipe.keep_16bit):
        if name not in known:
            raise ModelError(unknown("node or operator type", name, sorted(known)))


def _followed(
    names: tuple[str, ...], old: list[NodeProto], new: list[NodeProto]
) -> tuple[str, ...]:
    """For a node that is gone, the new ones on the way to the next tensor that remains."""
    present = {(layer_name(node), node.op_type) for node in new}
    gone = [n for n in old if is_named(n, names) and _is_gone(n, present)]
    old_tensors, new_tensors = ({name for n in nodes for name in n.output} for nodes in (old, new))
    ends = {name for node in gone if node.op_type != "Constant" for name in node.output}
    for node in old:
        if any(name in ends and name not in new_tensors for name in node.input):
            ends.update(node.output if _is_gone(node, present) else ())
    found = []
    for node in reversed(new):
        if not ends.isdisjoint(node.output):
            found.append(layer_name(node))
            ends.update(name for name in node.input if name not in old_tensors)
    return (*names, *found)


def _is_gone(node: NodeProto, present: Collection[tuple[str, str]]) -> bool:
    return (layer_name(node), node.op_type) not in present


def _from_sizes(model: ModelProto, nodes: list[NodeProto]) -> set[str]:
    """What is computed from shapes and constants alone."""
    graphs = [model.graph, *(graph for node in nodes for graph in walk.subgraphs(node))]
    constants = {"", *(tensor.name for graph in graphs for tensor in graph.initializer)}
    found: set[str] = set()
    for node in nodes:
        given = [name for name in node.input if name not in constants]
        derived = given and found.issuperset(given) and node.op_type not in LAYERS
        if node.op_type in _MEASURES or (derived and not any(walk.subgraphs(node))):
            found.update(filter(None, node.output))
    return found


def _only_steering(model: ModelProto, nodes: list[NodeProto]) -> set[str]:
    """Plain arithmetic that ends nowhere but in integers and sizes."""
    graphs = [model.graph, *(graph for node in nodes for graph in walk.subgraphs(node))]
    steers: dict[str, list[bool]] = defaultdict(list)
    for value in (value for graph in graphs for value in graph.output):
        steers[value.name].append(False)
    found: set[str] = set()
    for node in reversed(nodes):
        uses = [use for name in node.output for use in steers[name]]
        spared = node.op_type in _PLAIN_ARITHMETIC and bool(uses) and all(uses)
        if spared := spared or _makes_integers(node):
            found.update(filter(None, node.output))
        steering = range(len(node.input))[_STEERING_INPUTS.get(node.op_type, slice(0))]
        for index, name in enumerate(node.input if node.op_type not in _MEASURES else ()):
            steers[name].append(spared or index in steering)
    return found


def _makes_integers(node: NodeProto) -> bool:
    return node.op_type == "Cast" and walk.attribute(node, "to") not in _FLOATS
