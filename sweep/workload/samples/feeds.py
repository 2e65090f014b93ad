"""Samples that a program yields: an iterable in Python, or `FILE.py:FUNCTION`."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from sweep.errors import SweepError
from sweep.workload.samples.signature import Ports, input_names
from sweep.workload.samples.source import Sample
from sweep.workload.usercode import UserFunction

_HOW = "Yield a dict of arrays by input name for each sample."


def from_feeds(feeds: object, ports: Ports, origin: str) -> Iterator[Sample]:
    """A feed may also be a tuple of arrays in the inputs' order, or one array."""
    for index, feed in enumerate(_iterable(feeds, origin)):
        where = f"{origin}, index {index}"
        if not isinstance(feed, Mapping):
            values = feed if isinstance(feed, tuple) else (feed,)
            feed = {f"arr_{place}": value for place, value in enumerate(values)}
        arrays = {str(name): _array(value, f"{where}: '{name}'") for name, value in feed.items()}
        names = input_names(arrays, ports, where)
        yield Sample(where, {new: arrays[old] for old, new in names.items()})


def from_function(function: UserFunction, ports: Ports) -> Iterator[Sample]:
    return from_feeds(function.items(), ports, str(function))


def _iterable(feeds: object, origin: str) -> Iterable[object]:
    if isinstance(feeds, Mapping | str) or not isinstance(feeds, Iterable):
        raise SweepError(f"{origin} gave a {type(feeds).__name__}, not a series of samples. {_HOW}")
    return feeds


def _array(value: object, what: str) -> np.ndarray:
    """A copy, since a loader may fill the same buffer again."""
    try:
        array = np.asarray(value).copy()
    except (ValueError, TypeError, RuntimeError) as error:
        raise SweepError(f"{what} is no array ({error}). {_HOW}") from error
    if array.dtype.hasobject and not all(isinstance(item, str) for item in array.flat):
        raise SweepError(f"{what} holds neither numbers nor strings. {_HOW}")
    return array.astype(np.str_) if array.dtype.hasobject else array
