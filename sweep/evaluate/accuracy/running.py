"""Running a configuration on samples, and scoring its outputs against the original model's."""

import math
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from sweep import cache
from sweep.device.job import Job
from sweep.device.supervisor import FaultKind, WorkerFault
from sweep.errors import ModelError, UserCodeError
from sweep.evaluate.accuracy import across
from sweep.evaluate.accuracy.limits import COSINE, ERROR, RANK, TOP1, WER, Limit
from sweep.evaluate.accuracy.masks import axes_under, may_mask_padding
from sweep.evaluate.accuracy.meanings import Meaning, meanings_of
from sweep.evaluate.accuracy.metrics import NUMBER, POINTS, SIDES, measure
from sweep.evaluate.accuracy.texts import EDITS, WORDS
from sweep.evaluate.cached import cached_json, key_of, per_file
from sweep.evaluate.inspector import Inspector
from sweep.evaluate.rows import Array, Outputs
from sweep.graph.load import read_graph
from sweep.workload import npz
from sweep.workload.samples.store import labels_of, place_of

_MOST_CACHED_BYTES = 2 * 2**30  # Of one call's outputs. A language model's logits fill a disk.
_OUTPUTS = "outputs.npz"


@dataclass(frozen=True)
class Scores:
    rows: tuple[Mapping[tuple[str, str], Any], ...] = ()
    """For each sample, its figures by metric and output. A user's metric has the output ""."""
    taken_for: Mapping[str, str] = field(default_factory=dict)
    left_out: tuple[str, ...] = ()
    """The outputs that differ from run to run."""

    def __add__(self, other: "Scores") -> "Scores":
        # A sample without padding, or with an empty output, has less to say.
        fuller = {
            n: t for n, t in other.taken_for.items() if len(t) > len(self.taken_for.get(n, ""))
        }
        return Scores(
            self.rows + other.rows,
            {**self.taken_for, **fuller},
            tuple(dict.fromkeys(self.left_out + other.left_out)),
        )

    def __len__(self) -> int:
        return len(self.rows)

    def stored(self, figure: str) -> dict[str, list[Any]]:
        """By output, from the samples that have it."""
        keys = dict.fromkeys(key for row in self.rows for key in row if key[0] == figure)
        return {key[1]: [row[key] for row in self.rows if key in row] for key in keys}

    @cached_property
    def _ranks(self) -> dict[str, Array]:
        return {name: across.ranks(points) for name, points in self.stored(POINTS).items()}

    def by_output(self, metric: str) -> dict[str, Array]:
        """A value for each sample that has one. Their mean is the metric."""
        found = {name: np.array(values) for name, values in self.stored(metric).items()}
        if metric == RANK:
            found = self._ranks
        elif metric == WER:  # A long text counts for more than a short one.
            words = {name: np.mean(counts) for name, counts in self.stored(WORDS).items()}
            edits = {n: e for n, e in self.stored(EDITS).items() if words[n] or any(e)}
            found = {name: np.array(each) / (words[name] or 1) for name, each in edits.items()}
        elif metric == TOP1:  # Values that never cross a threshold are no decisions about it.
            sides = {name: set(each) for name, each in self.stored(SIDES).items()}
            idle = [n for n in sides if sides[n] in ({1}, {2}, {4}) and found[n].min() == 1]
            found = {name: values for name, values in found.items() if name not in idle}
        elif together := {COSINE: across.cosines, ERROR: across.errors}.get(metric):
            for name, numbers in self.stored(NUMBER).items():
                found[name] = np.append(found.get(name, ()), together(*np.transpose(numbers)))
        elif "" in found and np.isfinite(own := found[""]).any():
            # One perfect sample must not make up for any loss on the others.
            found[""] = np.minimum(own, own[np.isfinite(own)].max())
        elif "" in found:
            found[""] = np.full_like(found[""], found[""].min())
        return {name: values for name, values in found.items() if len(values)}


def score(
    inspector: Inspector,
    job: Job,
    original: Job,
    files: Sequence[Path],
    limits: Sequence[Limit],
    *,
    ignore: Collection[str] = (),
    stop: Callable[[Scores], bool] | None = None,
) -> Scores:
    """Score `job` on the files, until `stop` says so; on one at least.

    Raises WorkerFault where `job` fails, and ModelError where the original refuses a sample.
    """
    scores = Scores()
    with (
        closing(original_outputs(inspector, original, files, _blaming_the_sample)) as wanted,
        closing(inspector.outputs_on(job, files)) as outputs,
    ):
        for file, want, got in zip(files, wanted, outputs, strict=False):
            feed, labels = npz.load_saved(file), labels_of(file)
            scores += score_outputs(original, feed, want, got, limits, ignore, labels)
            if stop and stop(scores):
                break
    return scores


def score_outputs(
    original: Job,
    feed: Outputs,
    want: Outputs,
    got: Outputs,
    limits: Sequence[Limit],
    ignore: Collection[str] = (),
    labels: Outputs | None = None,
) -> Scores:
    """The scores of one sample. Outputs match by name, else by position."""
    renamed = zip(
        (n for n in want if n not in got), (n for n in got if n not in want), strict=False
    )
    got = {**got, **{name: got[other] for name, other in renamed}}
    compared = {name: array for name, array in want.items() if name not in ignore}
    meanings = _with_padding(meanings_in(original.model), original, feed)
    row, taken_for = measure(compared, got, feed, meanings, [limit.metric for limit in limits])
    paired = {name: got[name] for name in want if name in got}
    sample = {**feed, **(labels or {})}
    own = own_figures(limits, sample, want, paired)
    return Scores((row | own,), taken_for, tuple(name for name in want if name in ignore))


def own_figures(
    limits: Sequence[Limit], feed: Outputs, want: Outputs, got: Outputs
) -> dict[tuple[str, str], float]:
    return {(m.metric, ""): _own_figure(m, feed, want, got) for m in limits if m.function}


def _own_figure(limit: Limit, feed: Outputs, want: Outputs, got: Outputs) -> float:
    assert limit.function
    result = limit.function(dict(feed), dict(want), dict(got))
    value = np.asarray(result)
    if value.size != 1 or value.dtype.kind not in "biuf":
        raise UserCodeError(f"{limit.metric} returned {result!r:.60}. Make it return one number.")
    if not math.isnan(figure := float(value.item())):
        return figure
    if any(_broken(got[name]) > _broken(want[name]) for name in got):
        return -math.inf  # The changed model gave it that NaN.
    raise UserCodeError(
        f"{limit.metric} returned NaN for outputs that have none. Make it return a number for "
        f"every sample, also where it divides 0 by 0. Correct {limit.function.file}."
    )


def _broken(array: Array) -> int:
    return int(np.count_nonzero(~np.isfinite(array))) if array.dtype.kind == "f" else 0


def _with_padding(known: dict[str, Meaning], original: Job, feed: Outputs) -> dict[str, Meaning]:
    def find(mask: str) -> dict[str, int]:
        with suppress(WorkerFault):  # A model may refuse what it was never meant to get.
            return axes_under(mask, feed, partial(_run, original))
        return {}

    for mask in (name for name, array in feed.items() if may_mask_padding(array)):
        axes = cached_json("padding", (key_of(original), mask), partial(find, mask))
        for name, axis in axes.items():
            known = known | {name: replace(known.get(name, Meaning()), padding=(mask, axis))}
    return known


def _run(job: Job, feeds: Sequence[Outputs]) -> list[Outputs]:
    with cache.scratch() as folder, Inspector(folder / "log") as inspector:
        return list(inspector.outputs_on(replace(job, opt_level="disable", inputs=None), feeds))


def original_outputs(
    inspector: Inspector,
    original: Job,
    files: Sequence[Path],
    blaming: Callable[[Path], AbstractContextManager[None]],
) -> Generator[Outputs]:
    """From the cache, or else from a worker of their own, which starts at the first miss."""
    job = replace(original, opt_level="disable", inputs=None)
    room_bytes = _MOST_CACHED_BYTES
    with Inspector(inspector.log, inspector.timeout_s) as own, own.running(job) as run:
        for file in files:
            if folder := cache.lookup("outputs", _outputs_key(job, file)):
                outputs: Outputs = npz.load_saved(folder / _OUTPUTS)
            else:
                with blaming(file):
                    outputs = run(file)
                if room_bytes > 0:
                    remember(job, file, outputs)
            room_bytes -= sum(array.nbytes for array in outputs.values())
            yield outputs


@contextmanager
def _blaming_the_sample(file: Path) -> Iterator[None]:
    try:
        yield
    except WorkerFault as fault:
        if fault.kind is not FaultKind.FAILED:
            raise
        raise ModelError(
            f"The original model does not run on {place_of(file)}: {fault.reason.rstrip('.')}. "
            "Correct the sample, or leave it out."
        ) from fault


def remember(original: Job, file: Path, outputs: Outputs) -> None:
    key = _outputs_key(original, file)
    cache.entry("outputs", key, lambda folder: npz.save(outputs, folder / _OUTPUTS))


def _outputs_key(original: Job, file: Path) -> str:
    return cache.key(key_of(original), npz.digest(npz.load_saved(file)))


@per_file
def meanings_in(model: Path) -> dict[str, Meaning]:
    return meanings_of(read_graph(model), model.parent)
