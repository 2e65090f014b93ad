"""What every recipe does first, and the chores that they share."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx
import onnx.inliner
from onnx import GraphProto, ModelProto, TensorProto
from threadpoolctl import threadpool_limits

from sweep.build.bake import Baker, Edit
from sweep.build.draft import Draft, unlist_weights
from sweep.build.exact import convert_opset
from sweep.build.precision.calibration import Calibration, agree
from sweep.errors import ModelError
from sweep.flags.quant import STATIC
from sweep.flags.recipe import Recipe
from sweep.graph import walk

_FIRST_OPSET_WITH_QUANTIZATION = 11
_FIRST_OPSET_WITH_AXIS = 13


def prepare(draft: Draft, recipe: Recipe, calibration: Calibration, scratch: Path) -> Edit:
    """No local functions, an opset that suffices, and every weight an initializer."""
    model = draft.copy()
    unlist_weights(model)
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    prepared, notes = draft.with_model(model), []
    needed = _oldest_opset(recipe)
    if (opset := walk.opsets(model).get("", needed)) < needed:
        old, prepared = prepared, convert_opset(prepared, needed).after
        if not _computes_the_same(old, prepared, calibration):
            raise ModelError(
                f"{recipe.precision} needs opset {needed}, and converting the model from opset "
                f"{opset} changes its outputs. Export it at opset {needed} or later."
            )
        notes.append(f"Quantization moved the model from opset {opset} to {needed}.")
    # Unfolded, a weight behind an Identity or a Transpose would be taken for an activation.
    return Edit(draft, tidy(Baker(prepared, scratch).folded), (), tuple(notes))


def _computes_the_same(old: Draft, new: Draft, calibration: Calibration) -> bool:
    try:
        return agree(old, new, [value.name for value in old.model.graph.output], calibration)
    except ModelError:
        if calibration.files:
            raise
        return True  # Generated inputs do not run it, and not every recipe needs them to.


def tidy(draft: Draft) -> Draft:
    """Nodes in order, Constants as initializers, and no name in two graphs."""
    model = in_order(draft.copy())
    taken: set[str] = set()
    for graph in graphs(model):
        _lift_constants(graph)
        _rename_taken(graph, taken)
    return draft.with_model(model)


def drop_unused_weights(model: ModelProto) -> None:
    used = {name for node in walk.all_nodes(model) for name in node.input}
    used.update(value.name for graph in graphs(model) for value in (*graph.input, *graph.output))
    for graph in graphs(model):
        for index in reversed(range(len(graph.initializer))):
            if graph.initializer[index].name not in used:
                del graph.initializer[index]


def graphs(model: ModelProto) -> list[GraphProto]:
    """The main graph, then its subgraphs, outer ones first."""
    nodes = walk.nested(model.graph.node)
    return [model.graph, *(graph for node in nodes for graph in walk.subgraphs(node))]


def weights(model: ModelProto) -> dict[str, TensorProto]:
    """The initializers of every graph, by name."""
    return {tensor.name: tensor for graph in graphs(model) for tensor in graph.initializer}


def in_order(model: ModelProto) -> ModelProto:
    """Sort every graph's nodes in place, so that new ones may simply be appended."""
    for graph in reversed(graphs(model)):
        _sort_nodes(graph)
    return model


@contextmanager
def converting() -> Iterator[None]:
    """Silent and on one thread of BLAS.

    The converters log a line for each tensor that they leave alone. Rounding takes thousands of
    small products, in each of which BLAS's threads would wait for the one that lost its core.
    """
    previous = logging.root.manager.disable
    silent = logging.NullHandler()  # Or `logging.warning` installs a handler for good.
    logging.root.addHandler(silent)
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), threadpool_limits(1, "blas"):
            yield
    finally:
        logging.disable(previous)
        logging.root.removeHandler(silent)


def _oldest_opset(recipe: Recipe) -> int:
    if recipe.precision in STATIC:
        return _FIRST_OPSET_WITH_AXIS
    return _FIRST_OPSET_WITH_QUANTIZATION if recipe.precision == "int8_dynamic" else 0


def _lift_constants(graph: GraphProto) -> None:
    outputs = {value.name for value in graph.output}
    for index in reversed(range(len(graph.node))):
        tensor = walk.constant_tensor(node := graph.node[index])
        if tensor is not None and node.output[0] not in outputs:
            graph.initializer.append(tensor)
            graph.initializer[-1].name = node.output[0]
            del graph.node[index]


def _rename_taken(graph: GraphProto, taken: set[str]) -> None:
    """Two branches may each use a name for a tensor of their own."""
    own = [value.name for value in graph.input] + [tensor.name for tensor in graph.initializer]
    own += [name for node in graph.node for name in node.output if name]
    new = {name: f"{name}/sweep_{len(taken)}" for name in own if name in taken}
    taken.update(own, new.values())
    if not new:
        return
    nodes = list(walk.nested(graph.node))
    for each in (graph, *(inner for node in nodes for inner in walk.subgraphs(node))):
        for value in (*each.input, *each.output, *each.value_info):
            value.name = new.get(value.name, value.name)
        for tensor in each.initializer:
            tensor.name = new.get(tensor.name, tensor.name)
    for names in (names for node in nodes for names in (node.input, node.output)):
        names[:] = [new.get(name, name) for name in names]


def _sort_nodes(graph: GraphProto) -> None:
    order = {tuple(node.output): index for index, node in enumerate(walk.in_order(graph.node))}
    graph.node.sort(key=lambda node: order[tuple(node.output)])
