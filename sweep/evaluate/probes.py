"""Looking inside a model, by running a copy that has other outputs."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np
import onnx
from onnx import ModelProto, NodeProto

from sweep import cache
from sweep.device.job import Job
from sweep.device.supervisor import WorkerFault
from sweep.evaluate.compare import Selection
from sweep.evaluate.inspector import Inspector, fed
from sweep.evaluate.rows import MOST_ROWS, Array, Outputs
from sweep.graph import walk

_WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"


def peek(
    inspector: Inspector, job: Job, model: ModelProto, names: Iterable[str], inputs: Outputs
) -> Outputs:
    """Values of the main graph of `model`, a light model whose weights are those of the job's.

    Empty where it fails: a model may refuse a value that it was never meant to get.
    """
    copy = ModelProto()
    copy.CopyFrom(model)
    del copy.graph.output[:]
    copy.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    with cache.scratch() as folder, fed(job, inputs) as probe, suppress(WorkerFault):
        (file := folder / "probe.onnx").write_bytes(copy.SerializeToString())
        config = {_WEIGHTS_FOLDER: str(job.model.parent)}
        return inspector.inspect(replace(probe, model=file, config=config)).outputs[0]
    return {}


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
    return replace(selection, clues=replace(selection.clues, rankings=rankings))


def _ranking(node: NodeProto, scores: Array, best: Array) -> list[list[float]]:
    """The picked scores and the runners-up, list after list. Infinity stands for no runner-up."""
    axis, sign = walk.attribute(node, "axis", -1), 1 if walk.attribute(node, "largest", 1) else -1
    scores, best = (sign * np.moveaxis(a, axis, -1).astype(np.float64) for a in (scores, best))
    count = best.shape[-1]
    padded = np.concatenate([-np.sort(-scores), np.full(best.shape, -np.inf)], axis=-1)
    best = np.nan_to_num(best, posinf=0, neginf=0)
    return [best.ravel().tolist(), padded[..., count : 2 * count].ravel().tolist()]
