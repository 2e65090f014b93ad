"""The samples that set a recipe's ranges, and the tensors that they give rise to."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, ValueInfoProto

from sweep import cache
from sweep.build.draft import Draft
from sweep.build.runtime import open_session, refusing
from sweep.errors import ModelError
from sweep.graph import walk
from sweep.models.inputs import make_inputs
from sweep.models.npz import digest, load_saved

Feeds = dict[str, Any]
_Stream = Callable[[], Iterator[Feeds]]
"""Gives the same feeds on every call."""

HELD_BYTES = 128 * 2**20
"""The tensors of one run. What does not fit is taken on a further pass over the samples."""
_ENOUGH_SAMPLES, _MOST_GAIN = 20, 4.0
"""Twenty samples seldom miss a kind of input that is one in eight. Nine often do."""
_MOST_TURNS = 256
"""Of a Loop, on one sample."""
_ROUNDING = 1e-3
_RANDOM = frozenset(
    {
        "Bernoulli",
        "Multinomial",
        "RandomNormal",
        "RandomNormalLike",
        "RandomUniform",
        "RandomUniformLike",
    }
)


@dataclass(frozen=True)
class Calibration:
    files: tuple[Path, ...] = ()
    """Saved samples. Without any, one is generated."""
    amplified: tuple[str, ...] = ()
    """The inputs that are multiplied by `gain`."""
    gain: float = 1.0

    @cached_property
    def key(self) -> str:
        return cache.key([digest(load_saved(file)) for file in self.files])

    def first(self, count: int) -> "Calibration":
        return Calibration(self.files[:count])

    def louder(self) -> "Calibration | None":
        """The samples as loud as later inputs may be, where they are too few to show that.

        Only floats get louder, and not those whose peak recurs, as that of pixels or masks does.
        """
        if not 1 < len(self.files) < _ENOUGH_SAMPLES:
            return None
        peaks = defaultdict(list)
        for feeds in map(load_saved, self.files):
            for name, array in feeds.items():
                if array.dtype.kind == "f":
                    peaks[name].append(np.abs(array).max(initial=0))
        free = tuple(name for name, seen in peaks.items() if seen.count(max(seen)) == 1)
        gain = min((_ENOUGH_SAMPLES / len(self.files)) ** 2, _MOST_GAIN)
        return Calibration(self.files, free, gain) if free else None

    def samples(self, draft: Draft) -> Iterator[Feeds]:
        """One at a time, as ONNX Runtime takes them."""
        loaded = map(load_saved, self.files) if self.files else [make_inputs(draft.model).arrays]
        for saved in loaded:
            feeds = saved | {name: np.asarray(saved[name] * self.gain) for name in self.amplified}
            yield {
                name: a.astype(object) if a.dtype.kind == "U" else a for name, a in feeds.items()
            }


def observe(
    draft: Draft, names: Collection[str], calibration: Calibration
) -> Iterator[tuple[str, np.ndarray]]:
    """Each named tensor's value on each sample, and on each turn of a Loop, in no promised order.

    A tensor that no sample gives rise to is left out. Keep statistics, and not the arrays.
    """
    return _observe(draft, frozenset(names), partial(calibration.samples, draft))


def agree(before: Draft, after: Draft, names: Collection[str], calibration: Calibration) -> bool:
    """Whether the named tensors are the same in both on the first sample, but for rounding."""
    old, new = (dict(observe(each, names, calibration.first(1))) for each in (before, after))
    return all(_is_near(old[name], new[name]) for name in old.keys() & new.keys())


def _is_near(old: np.ndarray, new: np.ndarray) -> bool:
    if old.shape != new.shape or old.dtype.kind != "f":
        return np.array_equal(old, new)
    finite = np.isfinite(old)
    old, new = old[finite].astype(float), new[finite].astype(float)
    return bool(np.linalg.norm(old - new) <= _ROUNDING * np.linalg.norm(old))


def _observe(draft: Draft, names: frozenset[str], stream: _Stream) -> Iterator[tuple[str, Any]]:
    graph = draft.model.graph
    if given := [value.name for value in graph.input if value.name in names]:
        for feeds in stream():
            yield from ((n, feeds[n]) for n in given if isinstance(feeds.get(n), np.ndarray))
    if computed := [name for node in graph.node for name in node.output if name and name in names]:
        for group in _groups(draft, computed, stream):
            for values in _fetch(draft, group, stream):
                yield from ((name, values[name]) for name in group)
    for node in graph.node:
        for body in walk.subgraphs(node) if node.op_type in ("If", "Loop") else ():
            if inner := names & _defined(body):
                yield from _observe_body(draft, node, body, inner, stream)


def _groups(draft: Draft, names: list[str], stream: _Stream) -> Iterator[list[str]]:
    group: list[str] = []
    held = 0
    for name, size in _sizes(draft, names, max(stream(), key=_elements)).items():
        if group and held + 4 * size > HELD_BYTES:
            yield group
            group, held = [], 0
        group.append(name)
        held += 4 * size
    if group:
        yield group


def _sizes(draft: Draft, names: list[str], feeds: Feeds) -> dict[str, int]:
    """The number of elements of those values that are tensors."""
    types = {out.name: out.type for out in open_session(_exposing(draft, names)).get_outputs()}
    sizes = {name: f"{name}/sweep_size" for name in names if types[name].startswith("tensor")}
    if not sizes:
        return {}
    model = draft.copy()
    model.graph.node.extend(onnx.helper.make_node("Size", [n], [s]) for n, s in sizes.items())
    found = next(_fetch(draft.with_model(model), list(sizes.values()), lambda: iter([feeds])))
    return {name: int(found[size]) for name, size in sizes.items()}


def _elements(feeds: Feeds) -> int:
    return sum(value.size for value in feeds.values() if isinstance(value, np.ndarray))


def _exposing(draft: Draft, names: Collection[str]) -> Draft:
    model = draft.copy()
    outputs = {value.name for value in model.graph.output}
    model.graph.output.extend(ValueInfoProto(name=name) for name in names if name not in outputs)
    for node in walk.all_nodes(model):  # So that every pass, and every build, sees the same values.
        if node.op_type in _RANDOM and walk.attribute(node, "seed") is None:
            seed = float(zlib.crc32(node.output[0].encode("utf-8")) % 2**16)
            node.attribute.append(onnx.helper.make_attribute("seed", seed))
    return draft.with_model(model)


def _fetch(draft: Draft, names: list[str], stream: _Stream) -> Iterator[Feeds]:
    """The named values of the main graph, for each of the feeds."""
    session = open_session(_exposing(draft, names))
    for feeds in stream():
        with refusing("The model does not run on a calibration sample"):
            values = session.run(names, feeds)
        yield dict(zip(names, values, strict=False))


def _defined(body: GraphProto) -> set[str]:
    nodes = list(walk.nested(body.node))
    graphs = [body, *(graph for node in nodes for graph in walk.subgraphs(node))]
    return {v.name for g in graphs for v in g.input} | {n for node in nodes for n in node.output}


def _observe_body(
    draft: Draft, node: NodeProto, body: GraphProto, names: frozenset[str], stream: _Stream
) -> Iterator[tuple[str, Any]]:
    """A subgraph cannot show its tensors, so it is run as a model of its own."""
    around = partial(_fetch, draft, list(dict.fromkeys(walk.reads(node))), stream)
    if node.op_type == "Loop":
        yield from _observe_alone(draft, body, names, partial(_turns, draft, node, body, around))
        return
    when = walk.attribute(node, "then_branch").output == body.output

    def taken() -> Iterator[Feeds]:
        return (values for values in around() if values[node.input[0]].item() == when)

    if next(taken(), None) is not None:
        yield from _observe_alone(draft, body, names, taken)
        return
    try:  # No sample takes this branch, but it may run on them all the same.
        yield from _observe_alone(draft, body, names, around)
    except ModelError:
        return


def _observe_alone(
    draft: Draft, body: GraphProto, names: frozenset[str], stream: _Stream
) -> Iterator[tuple[str, Any]]:
    if (first := next(stream(), None)) is not None:
        alone = _as_model(draft, body, first)
        yield from _observe(alone, names, lambda: (_fed(alone, values) for values in stream()))


def _turns(draft: Draft, loop: NodeProto, body: GraphProto, around: _Stream) -> Iterator[Feeds]:
    """What the body sees on each turn."""
    session, inputs = None, [value.name for value in body.input]
    for values in around():
        limit, condition = (values.get(name) for name in loop.input[:2])
        carried = [values[name] for name in loop.input[2:]]
        state = [np.array(True) if condition is None else condition, *carried]
        for turn in islice(range(_MOST_TURNS if limit is None else limit.item()), _MOST_TURNS):
            if condition is not None and not state[0].item():
                break
            seen = values | dict(zip(inputs, [np.array(turn, np.int64), *state], strict=True))
            yield seen
            if session is None:
                session = open_session(alone := _as_model(draft, body, seen))
            state = session.run(None, _fed(alone, seen))[: len(state)]


def _as_model(draft: Draft, body: GraphProto, values: Feeds) -> Draft:
    """The weights around the body stay weights, and what else it reads becomes an input."""
    outer = dict.fromkeys(walk.reads(onnx.helper.make_node("", [], [], body=body)))
    stored = {tensor.name: tensor for tensor in draft.model.graph.initializer}
    fed = [*(value.name for value in body.input), *(n for n in outer if n not in stored)]
    graph = GraphProto(
        name="body",
        node=body.node,
        input=[_declared(name, values[name]) for name in fed],
        output=[ValueInfoProto(name=value.name) for value in body.output],
        initializer=[*body.initializer, *(stored[name] for name in outer if name in stored)],
    )
    version, opsets = draft.model.ir_version, draft.model.opset_import
    return draft.with_model(onnx.ModelProto(graph=graph, ir_version=version, opset_import=opsets))


def _declared(name: str, value: Any) -> ValueInfoProto:
    if isinstance(value, list):
        kind = onnx.helper.np_dtype_to_tensor_dtype(value[0].dtype if value else np.dtype("f4"))
        return onnx.helper.make_tensor_sequence_value_info(name, kind, None)
    kind = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
    return onnx.helper.make_tensor_value_info(name, kind, None)


def _fed(draft: Draft, values: Feeds) -> Feeds:
    return {value.name: values[value.name] for value in draft.model.graph.input}
