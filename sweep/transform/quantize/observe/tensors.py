"""The tensors that the samples give rise to."""

import re
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from sweep.errors import ModelError
from sweep.graph import walk
from sweep.transform.draft import Draft
from sweep.transform.editor import Editor
from sweep.transform.queries import attribute, defined_in, given, subgraphs
from sweep.transform.runtime import open_session, refusing
from sweep.transform.samples import Calibration, Feeds

_Values = dict[ir.Value | None, Any]
_Stream = Callable[[], Iterator[_Values]]
"""Gives the same inputs of a graph on every call."""
_Seen = Iterator[tuple[ir.Value, np.ndarray]]

HELD_BYTES = 128 * 2**20
"""The tensors of one run. What does not fit is taken on a further pass over the samples."""
_MOST_TURNS = 256
"""Of a Loop, on one sample."""
_ROUNDING = 1e-3
_ARRAY = re.compile(r"tensor\((float|float16|double|bool|string|u?int(8|16|32|64))\)")
"""The types that ONNX Runtime hands to NumPy."""


def observe(editor: Editor, values: Iterable[ir.Value], calibration: Calibration) -> _Seen:
    """Each tensor's value on each sample, and on each turn of a Loop, in no promised order.

    A tensor that no sample gives rise to is left out. Keep statistics, and not the arrays.
    """
    graph = editor.graph
    whole = partial(editor.part, graph, graph.inputs, graph.outputs, graph.initializers.values())

    def stream() -> Iterator[_Values]:
        for feeds in calibration.samples(lambda: whole().model):
            yield {value: feeds[value.name] for value in graph.inputs if value.name in feeds}

    return _observe(editor, graph, {value for value in values if value.name}, stream)


def agree(before: Draft, after: Draft, names: Collection[str], calibration: Calibration) -> bool:
    """Whether the named tensors are the same in both on the first sample, but for rounding."""

    def seen(editor: Editor) -> Feeds:
        values = [value for value in editor.values() if value.name in names]
        return {str(v.name): array for v, array in observe(editor, values, calibration.first(1))}

    old, new = seen(Editor.of(before)), seen(Editor.of(after))
    return all(_is_near(old[name], new[name]) for name in old.keys() & new.keys())


def _is_near(old: np.ndarray, new: np.ndarray) -> bool:
    if old.shape != new.shape or old.dtype.kind != "f":
        return np.array_equal(old, new)
    finite = np.isfinite(old)
    old, new = old[finite].astype(float), new[finite].astype(float)
    return bool(np.linalg.norm(old - new) <= _ROUNDING * np.linalg.norm(old))


def _observe(editor: Editor, graph: ir.Graph, wanted: set[ir.Value], stream: _Stream) -> _Seen:
    if fed := [value for value in graph.inputs if value in wanted]:
        for feeds in stream():
            yield from ((v, feeds[v]) for v in fed if isinstance(feeds.get(v), np.ndarray))
    computed = [value for node in graph for value in node.outputs if value in wanted]
    for group in _groups(editor, graph, computed, stream):
        for values in _fetch(editor, graph, group, stream):
            yield from ((value, values[value]) for value in group)
    for node in [node for node in graph if node.op_type in ("If", "Loop")]:
        for body in subgraphs(node):
            if not wanted.isdisjoint(_within(body)):
                yield from _observe_body(editor, node, body, wanted, stream)


def _groups(
    editor: Editor, graph: ir.Graph, values: list[ir.Value], stream: _Stream
) -> list[list[ir.Value]]:
    """Those of the values that are tensors, as many at a time as there is room for."""
    if not values or (largest := max(stream(), key=_elements, default=None)) is None:
        return []
    outputs = _session(editor, graph, values, largest).get_outputs()
    tensors = [v for v, output in zip(values, outputs, strict=True) if _ARRAY.match(output.type)]
    measures = [editor.node(graph, "Size", value) for value in tensors]
    try:
        sizes = [node.outputs[0] for node in measures]
        found = next(_fetch(editor, graph, sizes, lambda: iter([largest])))
    finally:
        graph.remove(measures, safe=True)
    return batched({v: 4 * int(found[s]) for v, s in zip(tensors, sizes, strict=True)}, HELD_BYTES)


def batched(sizes: dict[Any, int], most: int) -> list[list[Any]]:
    """The keys in their order, as many at a time as stay within that size."""
    batches: list[list[Any]] = []
    held = 0
    for key, size in sizes.items():
        if not batches or held + size > most:
            batches.append([])
            held = 0
        batches[-1].append(key)
        held += size
    return batches


def _elements(feeds: _Values) -> int:
    return sum(value.size for value in feeds.values() if isinstance(value, np.ndarray))


def _fetch(
    editor: Editor, graph: ir.Graph, values: list[ir.Value], stream: _Stream
) -> Iterator[_Values]:
    """Each of the feeds, with those values of the graph."""
    session, computed = None, [v for v in values if v.producer() and v.graph is graph]
    for feeds in stream():
        if computed:
            session = session or _session(editor, graph, computed, feeds)
        yield feeds | dict(zip(computed, _run(session, feeds) if computed else (), strict=True))


def _run(session: Any, feeds: _Values) -> list[Any]:
    named = {value.name: content for value, content in feeds.items() if value}
    with refusing("The model does not run on a calibration sample"):
        return list(session.run(None, {v.name: named[v.name] for v in session.get_inputs()}))


def _session(editor: Editor, graph: ir.Graph, outputs: list[ir.Value], feeds: _Values) -> Any:
    """A subgraph cannot show its tensors, so it becomes a model, whose inputs are like `feeds`."""
    read = dict.fromkeys((*graph.initializers.values(), *_captured(graph)))
    stored, is_main = [value for value in read if value.const_value], graph is editor.graph
    draft = editor.part(graph, graph.inputs if is_main else [], outputs, stored)
    fed = [] if is_main else [value for value in (*graph.inputs, *read) if not value.const_value]
    draft.model.graph.input.extend(_declared(str(value.name), feeds[value]) for value in fed)
    for node in filter(walk.may_draw, walk.all_nodes(draft.model)):
        if walk.attribute(node, "seed") is None:  # So that every pass and build sees the same.
            seed = zlib.crc32(node.output[0].encode("utf-8")) % 2**16
            typed = seed if node.op_type == "Dropout" else float(seed)
            node.attribute.append(onnx.helper.make_attribute("seed", typed))
    return open_session(draft)


def _declared(name: str, value: Any) -> onnx.ValueInfoProto:
    if isinstance(value, list):
        kind = onnx.helper.np_dtype_to_tensor_dtype(value[0].dtype if value else np.dtype("f4"))
        return onnx.helper.make_tensor_sequence_value_info(name, kind, None)
    kind = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
    return onnx.helper.make_tensor_value_info(name, kind, None)


def _within(graph: ir.Graph) -> set[ir.Value]:
    return {value for each in (graph, *graph.subgraphs()) for value in defined_in(each)}


def _captured(graph: ir.Graph) -> list[ir.Value]:
    """What it reads from the graphs around it."""
    own = _within(graph)
    return [value for node in graph.all_nodes() for value in given(node) if value not in own]


def _observe_body(
    editor: Editor, node: ir.Node, body: ir.Graph, wanted: set[ir.Value], stream: _Stream
) -> _Seen:
    outer = node.graph
    assert outer is not None
    needed = list(dict.fromkeys((*given(node), *_captured(body))))
    stored: _Values = {v: v.const_value.numpy() for v in given(node) if v.const_value}

    def around() -> Iterator[_Values]:
        return (values | stored for values in _fetch(editor, outer, needed, stream))

    def taken() -> Iterator[_Values]:
        when = attribute(node, "then_branch") is body
        return (values for values in around() if values[node.inputs[0]].item() == when)

    if node.op_type == "Loop":
        yield from _observe(editor, body, wanted, partial(_turns, editor, node, body, around))
    elif next(taken(), None) is not None:
        yield from _observe(editor, body, wanted, taken)
    else:
        with suppress(ModelError):  # No sample takes this branch, but it may run on them anyway.
            yield from _observe(editor, body, wanted, around)


def _turns(editor: Editor, loop: ir.Node, body: ir.Graph, around: _Stream) -> Iterator[_Values]:
    """What the body sees on each turn."""
    session = None
    for values in around():
        limit, condition, *carried = (values.get(value) for value in loop.inputs)
        state = [np.array(True) if condition is None else condition, *carried]
        for turn in islice(range(_MOST_TURNS if limit is None else limit.item()), _MOST_TURNS):
            if condition is not None and not np.all(state[0]):
                break
            seen = values | dict(zip(body.inputs, [np.array(turn, np.int64), *state], strict=True))
            yield seen
            session = session or _session(editor, body, list(body.outputs), seen)
            state = _run(session, seen)[: len(state)]
