"""A candidate's accuracy on its device: on which samples, for how long, and what it may claim."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum

from sweep.device.job import Job
from sweep.evaluate.accuracy.judging import (
    is_only_rounding,
    margin,
    samples_needed,
    summarize,
)
from sweep.evaluate.accuracy.limits import Limit
from sweep.evaluate.accuracy.record import Accuracy
from sweep.evaluate.accuracy.running import Scores, score, score_outputs
from sweep.evaluate.accuracy.simulated import as_on_device, follows
from sweep.evaluate.candidate import Candidate
from sweep.evaluate.compiled import before_compiling
from sweep.evaluate.inspector import Inspector
from sweep.evaluate.probes import loudest_first
from sweep.evaluate.setup import Original, Setup
from sweep.evaluate.whole.answers import score_answers
from sweep.workload.samples.store import labels_of

_FEWEST, _FEWEST_TO_ACCEPT, FEWEST_IN_A_CLOSE_CALL = 6, 24, 120
_BRIEF_S, _DEAR_S, _PATIENT_S = 3.0, 10.0, 30.0
_CLEARLY_MISSES, _CLEARLY_MEETS, _CAUTION = -4.0, 6.0, 0.5
"""In standard errors."""
_LIKELY_MISSES, _LIKELY_MEETS = -1.5, 3.0
"""Enough for a choice, where samples take long. The held-out ones have the last word."""
_TO_FOLLOW = 8
_TOO_CLOSE = (
    "The held-out samples refused an earlier choice, and this one is too close to the limit to "
    "have passed by more than luck."
)


class Part(StrEnum):
    """Of the samples."""

    CHOOSING = "choosing"
    GLANCE = "glance"
    """The first of those, for a configuration that is too slow to lead."""
    HELD_OUT = "held_out"


@dataclass(frozen=True)
class Scored:
    accuracy: Accuracy | None = None
    """None where nothing can be compared."""
    misses: bool = False
    """It is ruined, beyond a limit, or too close to one."""
    whole: bool = True
    """No samples were left for later."""


def score_candidate(
    setup: Setup,
    inspector: Inspector,
    candidate: Candidate,
    part: Part,
    brief: bool = False,
    refusals: int = 0,
) -> Scored:
    """`brief` ends once the limits are decided. Raises WorkerFault where the candidate fails.

    Each of the choices that the held-out samples have refused raises the bar for the next.
    """
    original = setup.original
    if original is None or original.model.inputs.signature != setup.model.inputs.signature:
        return Scored()
    model, limits = original.model, setup.limits
    samples, ignore = model.samples, original.reference.random
    is_one_set = not (samples.held_out and (model.own_inputs or limits))
    held_out = part is Part.HELD_OUT and not is_one_set
    files = samples.held_out if held_out else (*samples.search, *samples.calibration)

    def scores_of(job: Job, stop: Callable[[Scores], bool] | None) -> Scores:
        if model.workload:
            return score_answers(inspector, job, original, files, limits, stop)
        if is_one_set and setup.model.inputs_key == model.inputs_key:
            return _on_the_timed_inputs(inspector, job, original, limits)
        return score(inspector, job, original.job, files, limits, ignore=ignore, stop=stop)

    # An emulator takes seconds a sample, and the CPU computes the graph that it gets almost alike.
    simulation, emulated = before_compiling(candidate.portable), None
    if setup.emulated and part is not Part.HELD_OUT:
        scores = scores_of(simulation, _enough(limits, part, brief))
    elif setup.emulated and held_out and setup.target.bakes_fusions:
        if not model.workload:  # The CPU hides an overflow.
            files = tuple(loudest_first(inspector, original.job, files))
        whole = scores_of(simulation, None)
        scores = scores_of(candidate.job, _enough_on_emulator(limits, brief, whole))
        if len(scores) < len(whole) and follows(scores, whole, limits):
            scores, emulated = as_on_device(scores, whole), len(scores)
    else:
        stop = (
            _enough_on_emulator(limits, brief)
            if setup.emulated
            else _enough(limits, part, brief, candidate.exact)
        )
        scores = scores_of(candidate.job, stop)
    if original.reference.checks_nothing and len(scores) == 1:
        return Scored()
    too_close = refusals > 0 and 0 <= margin(scores, limits) < _CAUTION * refusals
    accuracy = summarize(
        scores,
        limits,
        origin=samples.origin,
        held_out=held_out,
        seeded_weights=model.seeded,
        doubt=_TOO_CLOSE if too_close else _doubt(setup, part, scores),
    )
    misses = too_close or (accuracy is not None and (accuracy.ruined or accuracy.meets is False))
    accuracy = accuracy and accuracy.replace(emulated_samples=emulated)
    return Scored(accuracy, misses, whole=setup.emulated or is_one_set or len(scores) >= len(files))


def lacks_evidence(setup: Setup) -> str | None:
    """Why no model can be shown to meet a limit in this cell, and what would show it."""
    model = (setup.original or setup).model
    if model.seeded:
        return "The zoo's weights are seeded, so no limit is met on them. Give the trained model."
    if not model.own_inputs:
        return "Generated inputs cannot show that a limit is met. Give real ones with --samples."
    if target := setup.stands_in_for:
        return f"It was not run on {target}, whose arithmetic differs. Run this where {target} is."
    return model.samples.doubt


def _doubt(setup: Setup, part: Part, scores: Scores) -> str | None:
    assert setup.original
    if missing := lacks_evidence(setup):
        return missing
    if part is not Part.HELD_OUT:
        return "These samples guided the choice, so they cannot show that the limit is met."
    if not (setup.original.model.samples.held_out or is_only_rounding(scores)):
        return "One set of inputs cannot show that a limit is met. Give more with --samples."
    return None


def _on_the_timed_inputs(
    inspector: Inspector, job: Job, original: Original, limits: Sequence[Limit]
) -> Scores:
    """One set is all that there is, or generated ones are not worth more runs."""
    reference, got = original.reference, inspector.inspect(job).outputs[0]
    feed, labels = original.model.inputs.arrays, labels_of(original.model.samples.typical)
    want, random = reference.outputs, reference.random
    return score_outputs(original.job, feed, want, got, limits, random, labels)


def _enough_on_emulator(
    limits: Sequence[Limit], brief: bool, simulated: Scores | None = None
) -> Callable[[Scores], bool]:
    """Of held-out samples: once they bear the simulation out, or else show the limits alone."""
    start = time.monotonic()

    def is_enough(scores: Scores) -> bool:
        count, spent_s = len(scores), time.monotonic() - start
        is_sampled = count >= _TO_FOLLOW or spent_s > _BRIEF_S
        if simulated and is_sampled and follows(scores, simulated, limits):
            return True
        is_slow = spent_s > (_PATIENT_S if limits and not brief else _BRIEF_S)
        if not (is_slow and _is_due(scores, limits)):
            return False
        is_decided = is_only_rounding(scores) or margin(scores, limits) < _CLEARLY_MISSES
        return is_decided or count >= samples_needed(scores, limits)

    return is_enough


def _enough(
    limits: Sequence[Limit], part: Part, brief: bool, exact: bool = False
) -> Callable[[Scores], bool]:
    start = time.monotonic()

    def is_enough(scores: Scores) -> bool:
        count, spent_s = len(scores), time.monotonic() - start
        is_slow, is_reported = spent_s > _BRIEF_S, part is Part.HELD_OUT
        # What is reported is measured whole where that is quick, so that all commands agree.
        if (is_reported and not (is_slow and brief)) or not _is_due(scores, limits):
            return False
        distance, needed = margin(scores, limits), samples_needed(scores, limits)
        if distance < _CLEARLY_MISSES:
            return count >= _FEWEST
        if distance > _CLEARLY_MEETS or part is Part.GLANCE or is_only_rounding(scores):
            if not is_reported or (exact and is_only_rounding(scores)):
                return count >= (_FEWEST if is_slow else _FEWEST_TO_ACCEPT)
            return count >= max(needed, _FEWEST_TO_ACCEPT)
        is_dear = not is_reported and spent_s > _DEAR_S and count >= _FEWEST_TO_ACCEPT
        if is_dear and not _LIKELY_MISSES < distance < _LIKELY_MEETS:
            return True
        return spent_s > _PATIENT_S and count >= max(needed, FEWEST_IN_A_CLOSE_CALL)

    return is_enough


def _is_due(scores: Scores, limits: Sequence[Limit]) -> bool:
    """Judging takes longer as the scores grow, so it is then done now and then."""
    is_turn = len(scores) <= FEWEST_IN_A_CLOSE_CALL or len(scores) % _FEWEST_TO_ACCEPT == 0
    return is_turn and all(scores.by_output(limit.metric) for limit in limits)
