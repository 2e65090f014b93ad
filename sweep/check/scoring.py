"""A candidate's accuracy, in the session that is timed and on its device."""

import math
import time
from collections.abc import Mapping
from functools import partial
from typing import Any

from sweep.check.accuracy.judging import is_only_rounding, margin, samples_needed, summarize
from sweep.check.accuracy.record import Accuracy
from sweep.check.accuracy.running import Scores, score, score_outputs
from sweep.check.inspector import Inspector
from sweep.check.setup import Model, Scoring, Setup
from sweep.worker.deadline import time_left_s
from sweep.worker.job import Job

_EMULATOR_S, _EMULATOR_WITHOUT_LIMIT_S = 30.0, 5.0
_FEWEST_TO_REJECT, _FEWEST_TO_ACCEPT, _FEWEST_IN_A_HURRY = 6, 24, 120
BRIEF_S = 30.0
_CLEARLY_MISSES, _CLEARLY_MEETS = -4.0, 6.0
"""In standard errors."""


def accuracy_of(
    setup: Setup, inspector: Inspector, job: Job, outputs: Mapping[str, Any] | None = None
) -> Accuracy | None:
    """`outputs` are the job's on the timed inputs. None where nothing can be compared."""
    if (original := setup.original) is None or not _takes_the_same(setup.model, original.model):
        return None
    model, reference, limits = original.model, original.reference, setup.limits
    samples, same_inputs = model.samples, setup.model.inputs_key == model.inputs_key
    ignore = reference.random
    if same_inputs and not (samples.held_out and (model.own_inputs or limits)):
        # One set is all that there is, or generated ones are not worth more runs.
        feed, want = model.inputs.arrays, reference.outputs
        got = outputs or inspector.inspect(job).outputs[0]
        scores = score_outputs(original.job, feed, want, got, limits, ignore)
        held_out = False
    else:
        held_out = bool(samples.held_out) and setup.scoring is not Scoring.CHOOSING
        scores = score(
            inspector,
            job,
            original.job,
            samples.held_out if held_out else (*samples.search, *samples.calibration),
            limits,
            ignore=ignore,
            time_limit_s=_time_limit_s(setup),
            stop=partial(_is_enough, setup, time.monotonic() + BRIEF_S),
        )
    if reference.checks_nothing and len(scores) == 1:
        return None
    return summarize(
        scores, limits, origin=samples.origin, held_out=held_out, seeded_weights=model.seeded
    )


def _takes_the_same(model: Model, other: Model) -> bool:
    ours, theirs = (
        {name: (array.shape, array.dtype) for name, array in each.inputs.arrays.items()}
        for each in (model, other)
    )
    return ours == theirs


def _time_limit_s(setup: Setup) -> float:
    """Of an emulator. A search gives it longer, since its answer hangs on the count of samples."""
    if not setup.emulated or setup.scoring is Scoring.CHOOSING:
        return math.inf
    if not setup.limits:
        return _EMULATOR_WITHOUT_LIMIT_S
    return max(_EMULATOR_S, time_left_s() / 3 if setup.scoring is Scoring.BRIEF else 0)


def _is_enough(setup: Setup, deadline: float, scores: Scores) -> bool:
    if setup.scoring is Scoring.WHOLE:
        return False
    count = len(scores)
    if count == _FEWEST_TO_ACCEPT and is_only_rounding(scores):
        return True
    on_emulator = setup.emulated and setup.scoring is Scoring.BRIEF
    if (count >= _FEWEST_IN_A_HURRY or on_emulator) and time.monotonic() > deadline:
        return count >= samples_needed(scores, setup.limits)
    if setup.scoring is Scoring.BRIEF or (count > _FEWEST_IN_A_HURRY and count % _FEWEST_TO_ACCEPT):
        return False
    # A search spends few samples on a recipe that is far from the limit, on either side.
    distance = margin(scores, setup.limits)
    if count >= _FEWEST_TO_ACCEPT and distance > _CLEARLY_MEETS:
        return True
    return count >= _FEWEST_TO_REJECT and distance < _CLEARLY_MISSES
