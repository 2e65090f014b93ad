"""Letting a simulation on all samples stand for an emulator that has run only a few."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from sweep.evaluate.accuracy.limits import COSINE, ERROR, RANK, TOP1, WER, Limit
from sweep.evaluate.accuracy.running import Scores

_ALIKE, _HALF_PRECISION = 1.1, 0.02
_MOST_EXTRA, _MARGIN = 0.05, 5
_ERROR_AN_ANSWER = 0.1
"""An error of 0.01 changed 7% of the answers of a classifier whose samples were full of ties."""


def follows(device: Scores, simulated: Scores, limits: Sequence[Limit] = ()) -> bool:
    """Whether the device lost about as much on the first samples as its simulation did."""
    own = device.by_output(ERROR)
    theirs = replace(simulated, rows=simulated.rows[: len(device)]).by_output(ERROR)
    if own.keys() != simulated.by_output(ERROR).keys() or own.keys() != theirs.keys():
        return False
    shares = (limit for limit in limits if limit.metric in (TOP1, RANK, WER))
    rooms = (m.room(each.mean()) for m in shares for each in simulated.by_output(m.metric).values())
    slack = min([_HALF_PRECISION, *(room * _ERROR_AN_ANSWER for room in rooms if room >= 0)])
    extra = max((own[n].mean() - _ALIKE * theirs[n].mean() for n in own), default=math.inf)
    if not all(map(math.isfinite, (shifts := _shifts(device, simulated)).values())):
        return False
    return extra <= slack or (extra <= _MOST_EXTRA and _have_room(shifts, simulated, limits))


def _have_room(
    shifts: dict[tuple[str, str], float], simulated: Scores, limits: Sequence[Limit]
) -> bool:
    """Whether the limits would hold if the device lost several times as much on other samples."""
    return all(
        limit.metric not in (TOP1, RANK, WER)
        and limit.room(each.mean() + _MARGIN * shifts.get((limit.metric, name), 0)) >= 0
        for limit in limits
        for name, each in simulated.by_output(limit.metric).items()
    )


def as_on_device(device: Scores, simulated: Scores) -> Scores:
    """The simulation's scores, each worse by what the device lost beyond it on average.

    A share of answers stays as it is: one of a few that changes says nothing of it.
    """
    shifts = _shifts(device, simulated)
    rows = (
        {key: value + shifts[key] if shifts.get(key) else value for key, value in row.items()}
        for row in simulated.rows
    )
    return replace(simulated, rows=tuple(rows))


def _shifts(device: Scores, simulated: Scores) -> dict[tuple[str, str], float]:
    """Of the cosine, the error and the user's own metrics, which have no output."""
    changes = defaultdict(list)
    for own, theirs in zip(device.rows, simulated.rows, strict=False):
        for key in own.keys() & theirs.keys():
            if key[0] in (COSINE, ERROR) or not key[1]:
                changes[key].append(0 if own[key] == theirs[key] else own[key] - theirs[key])
    means = {key: sum(each) / len(each) for key, each in changes.items()}
    return {key: max(mean, 0) if key[0] == ERROR else min(mean, 0) for key, mean in means.items()}
