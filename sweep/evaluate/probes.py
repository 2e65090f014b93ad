"""Looking inside a model, by running a copy that has other outputs."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from onnx import ModelProto, NodeProto
from onnx.helper import make_node

from sweep import cache
from sweep.device.job import Job
from sweep.device.supervisor import WorkerFault
from sweep.evaluate.cached import cached_json
from sweep.evaluate.inspector import Inspector, fed
from sweep.evaluate.rows import MOST_ROWS, Array, Outputs, Selection
from sweep.graph import walk
from sweep.graph.load import read_graph

_GROWING = (
    "MatMul",
    "Gemm",
    "Conv",
    "ConvTranspose",
    "Mul",
    "Div",
    "Pow",
    "Exp",
    "Add",
    "ReduceSum",
)
_WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"


def peek(
    inspector: Inspector, job: Job, model: ModelProto, names: Iterable[str], inputs: Outputs
) -> Outputs:
    """Values of the main graph of `model`, a light model whose weights are those of the job's.

    Empty where it fails: a model may refuse a value that it was never meant to get.
    """
    with fed(job, inputs) as own, _probe(own, model, names) as probe, suppress(WorkerFault):
        return inspector.inspect(probe).outputs[0]
    return {}


@contextmanager
def _probe(
    job: Job, model: ModelProto, names: Iterable[str], nodes: Iterable[NodeProto] = ()
) -> Iterator[Job]:
    copy = ModelProto()
    copy.CopyFrom(model)
    del copy.graph.output[:]
    copy.graph.node.extend(nodes)
    copy.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    with cache.scratch() as folder:
        (file := folder / "probe.onnx").write_bytes(copy.SerializeToString())
        yield replace(job, model=file, config={_WEIGHTS_FOLDER: str(job.model.parent)})


def loudest_first(inspector: Inspector, job: Job, files: Sequence[Path]) -> list[Path]:
    """The samples by the values that they raise in the model. The first overflow first."""
    model = read_graph(job.model)
    grown = [node.output[0] for node in model.graph.node if node.op_type in _GROWING]
    nodes = [make_node("Abs", [name], [f"{name}:size"]) for name in grown]
    nodes += [make_node("ReduceMax", [f"{n}:size"], [f"{n}:peak"], keepdims=0) for n in grown]

    def loudness(peaks: Outputs) -> tuple[int, float]:
        values = np.nan_to_num(np.array(list(peaks.values()), np.float64).clip(0, 1e30))
        return int((values > np.finfo(np.float16).max).sum()), float(np.log1p(values).sum())

    def measure() -> list[tuple[int, float]]:
        names = [f"{name}:peak" for name in grown]
        with _probe(replace(job, opt_level="disable"), model, names, nodes) as probe:
            return list(map(loudness, inspector.outputs_on(probe, files)))

    found = [(0, 0.0)] * len(files)
    with suppress(WorkerFault):
        # The model and the samples lie in the cache, under their content's hash.
        found = cached_json("loudness", (job.model, files), measure) if grown else found
    return [file for _, file in sorted(zip(found, files, strict=True), reverse=True)]


def with_rankings(
    inspector: Inspector, job: Job, model: ModelProto, selection: Selection, inputs: Outputs
) -> Selection:
    """A model need not return the scores that it ranks by, and only they can show a tie."""
    nodes = [node for node in model.graph.node if node.op_type == "TopK"]
    if not selection.outputs or not nodes:
        return selection
    names = dict.fromkeys(name for node in nodes for name in (node.input[0], node.output[0]))
    seen = peek(inspector, job, model, names, inputs)
    rankings = [
        _ranking(node, seen[node.input[0]], seen[node.output[0]])
        for node in nodes
        if seen and 0 < seen[node.output[0]].size <= MOST_ROWS
    ]
    return replace(selection, rankings=rankings)


def _ranking(node: NodeProto, scores: Array, best: Array) -> list[list[float]]:
    """The picked scores and the runners-up, list after list. Infinity stands for no runner-up."""
    axis, sign = walk.attribute(node, "axis", -1), 1 if walk.attribute(node, "largest", 1) else -1
    scores, best = (sign * np.moveaxis(a, axis, -1).astype(np.float64) for a in (scores, best))
    count = best.shape[-1]
    padded = np.concatenate([-np.sort(-scores), np.full(best.shape, -np.inf)], axis=-1)
    best = np.nan_to_num(best, posinf=0, neginf=0)
    return [best.ravel().tolist(), padded[..., count : 2 * count].ravel().tolist()]
