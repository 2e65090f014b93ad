"""Running a configuration on samples, and scoring its outputs against the original model's."""

import math
import time
from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path

import numpy as np

from sweep import cache
from sweep.check.accuracy.limits import TOP1, Limit
from sweep.check.accuracy.meanings import Meanings, meanings_of
from sweep.check.accuracy.metrics import Arrays, measure
from sweep.check.inspector import Inspector, read_outputs
from sweep.errors import ModelError, SweepError
from sweep.graph import noise
from sweep.graph.hashing import content_hash
from sweep.graph.load import read_graph
from sweep.models import npz
from sweep.models.samples.store import labels_of, place_of
from sweep.worker.job import Job
from sweep.worker.supervisor import FaultKind, WorkerFault

_MOST_CACHED_BYTES = 2 * 2**30  # Of one call's outputs. A language model's logits fill a disk.
_OUTPUTS = "outputs.npz"


@dataclass(frozen=True)
class Scores:
    rows: tuple[Mapping[tuple[str, str], float], ...] = ()
    """For each sample, its figures by metric and output. A user's metric has the output ""."""
    out_of_time: bool = False
    """There were more samples, but no time for them."""

    def __add__(self, other: "Scores") -> "Scores":
        return Scores(self.rows + other.rows, self.out_of_time or other.out_of_time)

    def __len__(self) -> int:
        return len(self.rows)

    def by_output(self, metric: str) -> dict[str, np.ndarray]:
        """The metric's values on the samples that have one."""
        keys = dict.fromkeys(key for row in self.rows for key in row if key[0] == metric)
        return {key[1]: np.array([row[key] for row in self.rows if key in row]) for key in keys}


def score(
    inspector: Inspector,
    job: Job,
    original: Job,
    files: Sequence[Path],
    limits: Sequence[Limit],
    *,
    ignore: Collection[str] = (),
    time_limit_s: float = math.inf,
    stop: Callable[[Scores], bool] | None = None,
) -> Scores:
    """Score `job` on the files, until the time is up or `stop` says so; on one at least.

    Raises WorkerFault where `job` fails, and ModelError where the original refuses a sample.
    """
    scores, deadline = Scores(), time.monotonic() + time_limit_s
    with (
        closing(_original_outputs(inspector, original, files)) as wanted,
        closing(inspector.outputs_on(job, files)) as outputs,
    ):
        for file, want, got in zip(files, wanted, outputs, strict=False):
            feed = {**npz.load_saved(file), **labels_of(file)}
            scores += score_outputs(original, feed, want, got, limits, ignore)
            if stop and stop(scores):
                break
            if time.monotonic() > deadline:
                return replace(scores, out_of_time=len(scores) < len(files))
    return scores


def score_outputs(
    original: Job,
    feed: Arrays,
    want: Arrays,
    got: Arrays,
    limits: Sequence[Limit],
    ignore: Collection[str] = (),
) -> Scores:
    """The scores of one sample. Outputs match by name, else by position."""
    renamed = zip(
        (n for n in want if n not in got), (n for n in got if n not in want), strict=False
    )
    got = {**got, **{name: got[other] for name, other in renamed}}
    row = measure(
        {name: array for name, array in want.items() if name not in ignore},
        got,
        feed,
        _meanings(original.model, _stamp(original.model)),
        needs_top1=any(limit.metric == TOP1 for limit in limits),
    )
    paired = {name: got[name] for name in want if name in got}
    own = {(m.metric, ""): _own_figure(m, feed, want, paired) for m in limits if m.function}
    return Scores((row | own,))


def _own_figure(limit: Limit, feed: Arrays, want: Arrays, got: Arrays) -> float:
    """NaN is a total loss here too: 0, or less where the limit is."""
    assert limit.function
    result = limit.function(dict(feed), dict(want), dict(got))
    value = np.asarray(result)
    if value.size != 1 or value.dtype.kind not in "biuf":
        raise SweepError(f"{limit.metric} returned {result!r:.60}. Make it return one number.")
    figure = float(value.item())
    return figure if math.isfinite(figure) else min(0.0, limit.bound - 1)


def _original_outputs(
    inspector: Inspector, original: Job, files: Sequence[Path]
) -> Generator[Arrays]:
    """From the cache, or else from a worker of their own, which starts at the first miss."""
    job = replace(original, opt_level="disable", inputs=None)
    content = _content(job.model, _stamp(job.model))
    model = cache.key(
        content, job.runtime.name, version("onnxruntime"), job.op_libraries, noise.VERSION
    )
    asked: list[Path] = []
    room_bytes = _MOST_CACHED_BYTES
    with (
        Inspector(inspector.log, inspector.timeout_s) as own,
        closing(own.outputs_on(job, iter(asked.pop, None))) as computed,
    ):
        for file in files:
            key = cache.key(model, npz.digest(npz.load_saved(file)))
            if folder := cache.lookup("outputs", key):
                outputs = read_outputs(folder / _OUTPUTS)
            else:
                asked.append(file)
                outputs = _next_outputs(computed, file)
                if room_bytes > 0:
                    _keep(key, outputs)
            room_bytes -= sum(array.nbytes for array in outputs.values())
            yield outputs


def _next_outputs(computed: Generator[dict[str, np.ndarray]], file: Path) -> dict[str, np.ndarray]:
    try:
        return next(computed)
    except WorkerFault as fault:
        if fault.kind is not FaultKind.FAILED:
            raise
        raise ModelError(
            f"The original model does not run on {place_of(file)}: {fault.reason.rstrip('.')}. "
            "Correct the sample, or leave it out."
        ) from fault


def _keep(key: str, outputs: Arrays) -> None:
    cache.entry("outputs", key, lambda folder: npz.save(outputs, folder / _OUTPUTS))


def _stamp(model: Path) -> tuple[int, int]:
    status = model.stat()
    return status.st_size, status.st_mtime_ns


@lru_cache(maxsize=8)
def _content(model: Path, _stamp: object) -> str:
    return content_hash(model)


@lru_cache(maxsize=8)
def _meanings(model: Path, _stamp: object) -> Meanings:
    try:
        return meanings_of(read_graph(model))
    except ModelError:  # ONNX Runtime's own format runs, but shows no graph.
        return Meanings()
