"""From samples as they were read to whole feeds: batched, typed, completed and of one size."""

from collections.abc import Iterable, Iterator
from itertools import cycle, islice

import numpy as np

from sweep.errors import ModelError, quoted
from sweep.workload.samples.consumer import Consumer
from sweep.workload.samples.source import LIMITS, MAX_SAMPLE_BYTES, MAX_SAMPLES, Sample
from sweep.workload.samples.tokens import implied
from sweep.workload.signature import Ports


def whole_feeds(samples: Iterable[Sample], model: Consumer, notes: list[str]) -> Iterator[Sample]:
    feeds = _completed(batched_and_fitted(samples, model.ports), model, notes)
    return of_one_size(feeds, model.ports) if model.one_size else feeds


def _batch_size(sample: Sample, ports: Ports) -> int:
    """How many such samples make one feed, where the model or `--dim` fixes the batch."""
    for name, array in sample.arrays.items():
        port = ports.get(name)
        if port and port.sizes and (rows := port.sizes[0]) and not port.takes(array.shape):
            lacks_axis = port.takes((rows, *array.shape))
            if lacks_axis or (array.shape[:1] == (1,) and port.takes((rows, *array.shape[1:]))):
                return rows
    return 1


def batched_and_fitted(samples: Iterable[Sample], ports: Ports) -> Iterator[Sample]:
    """A last batch that is not full is dropped; an only one is filled by repeating it."""
    rest, is_first = iter(samples), True
    for sample in rest:
        if (size := _batch_size(sample, ports)) > 1:
            if size * max(8, sample.size_bytes) > MAX_SAMPLE_BYTES:
                raise ModelError(
                    f"A batch of {size} samples is over the limit of {MAX_SAMPLE_BYTES >> 30} GiB. "
                    "Choose a smaller size with --dim."
                )
            group = [sample, *islice(rest, size - 1)]
            if len(group) < size and not is_first:
                return
            sample = _stacked(list(islice(cycle(group), size)), ports)
        is_first = False
        yield _fitted(sample, ports)


def _fitted(sample: Sample, ports: Ports) -> Sample:
    """The sample in the model's types, and with the axis of a batch where it lacks that."""
    arrays = dict(sample.arrays)
    for port in (port for port in ports.values() if port.name in arrays):
        array, what = arrays[port.name], f"{sample.where}: '{port.name}'"
        if not port.takes(array.shape) and port.takes((1, *array.shape)):
            array = array[np.newaxis]
        arrays[port.name] = array = port.fitted(array, what)
        if array.dtype.kind == "f" and np.isnan(array).any():
            raise ModelError(f"{what} holds NaN. Correct the sample, or leave it out.")
    return Sample(sample.where, arrays)


def _stacked(group: list[Sample], ports: Ports) -> Sample:
    first = group[0]
    for other in group:
        _require_alike(other, first, "a batch needs one size")
    arrays = {}
    for name, array in first.arrays.items():
        port = ports.get(name)
        if port and port.takes(array.shape):
            arrays[name] = array
        else:
            has_axis = array.ndim == len(port.sizes) if port else array.shape[:1] == (1,)
            parts = [sample.arrays[name] for sample in group]
            arrays[name] = np.concatenate(parts) if has_axis else np.stack(parts)
    return Sample(f"{first.where} and the next {len(group) - 1}", arrays)


def of_one_size(samples: Iterable[Sample], ports: Ports) -> Iterator[Sample]:
    first = None
    for sample in samples:
        fed = Sample(sample.where, {name: sample.arrays[name] for name in ports})
        _require_alike(fed, first := first or fed, "the model's shapes are fixed here")
        yield sample


def _require_alike(sample: Sample, first: Sample, why: str) -> None:
    for name, array in first.arrays.items():
        if name not in sample.arrays:
            raise ModelError(f"{sample.where} lacks '{name}'. Give every sample the same arrays.")
        if (shape := sample.arrays[name].shape) != array.shape:
            raise ModelError(
                f"{sample.where}: '{name}' has the shape {list(shape)}, and {list(array.shape)} in "
                f"{first.where}, but {why}. Pad or resize the samples to one size."
            )


def _completed(samples: Iterable[Sample], model: Consumer, notes: list[str]) -> Iterator[Sample]:
    """With values for the inputs that a sample lacks. `notes` names those that are made up."""
    shapes, ports = None, model.ports
    lacking: dict[str, None] = {}
    for sample in samples:
        given = {name: array for name, array in sample.arrays.items() if name in ports}
        if len(given) < len(ports):
            if shapes != (shapes := {name: array.shape for name, array in given.items()}):
                whole = model.inputs(given)
            following = implied(given, whole.shapes, ports)
            made_up = tuple(name for name in whole.made_up if name not in following)
            lacking |= dict.fromkeys(made_up)
            sample = Sample(sample.where, {**whole.arrays, **following, **sample.arrays}, made_up)
        yield sample
    if lacking:
        notes.append(f"Generated, since the samples lack them: {quoted(lacking)}.")


def within_limits(samples: Iterable[Sample], notes: list[str]) -> Iterator[Sample]:
    """The first samples, for those that could not be counted or sized before they were read."""
    total_bytes = 0
    for count, sample in enumerate(samples):
        total_bytes += sample.size_bytes
        if count and (count == MAX_SAMPLES or total_bytes > MAX_SAMPLE_BYTES):
            notes.append(f"Only the first {count} samples are used: {LIMITS}.")
            return
        yield sample
