"""A cell's best configuration: combine the winners, drop what adds nothing, confirm afresh."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import median

from sweep.cell.checking import Checks
from sweep.cell.task import Budget
from sweep.check.candidate import Candidate, Hypothesis
from sweep.check.checks import check
from sweep.check.setup import Setup, Workers
from sweep.flags.parse import combine, concerns_threads, is_lossy
from sweep.results.records import BASELINE, SAFE_BASELINE, Interval
from sweep.stats import Judgement, Verdict, agrees
from sweep.timing.measurement import Measurement, time_candidates
from sweep.worker.deadline import OutOfTime

_MAX_FLAGS_TO_DROP = 8
_LEAST_SESSIONS = 3


@dataclass(frozen=True)
class Winner:
    """A candidate to export, with the figures of the sessions that confirmed it."""

    candidate: Candidate
    exact: bool
    median_ms: float | None = None
    ratio: float | None = 1.0
    ratio_ci: Interval | None = None
    recommended: bool = False


@dataclass(frozen=True)
class Choice:
    winners: tuple[Winner, ...] = ()
    stages: Mapping[str, Measurement] = field(default_factory=dict)
    """What was timed on the way, by a label for the file of samples."""
    notes: tuple[str, ...] = ()


def choose_champions(
    setup: Setup, workers: Workers, checks: Checks, timed: Measurement, budget: Budget
) -> Choice:
    """The exact champion, and after it one that trades accuracy, if that is faster still."""
    if setup.preflight and checks.baseline:
        return Choice(with_recommendation(_best_placed(setup, checks.baseline, checks.passed)))
    if (baseline := checks.baseline) is None or BASELINE not in timed.series:
        return Choice()
    faster = {n: j.ratio for n, j in timed.judgements.items() if j.verdict is Verdict.FASTER}
    winners = [c for c in checks.passed[1:] if c.name in faster and may_win(c, baseline, timed)]
    winners.sort(key=lambda each: faster[each.name])
    exact = [each for each in winners if is_exact(setup, each, baseline)]
    first = _best(setup, workers, baseline, exact, timed, budget)
    rest = winners if len(exact) < len(winners) else []
    second = _best(setup, workers, baseline, rest, timed, budget)
    chosen = list(first.winners or [winner_of(setup, baseline, baseline, timed)])
    for lossy in (each for each in second.winners if (each.ratio or 1) < (chosen[0].ratio or 1)):
        chosen = [lossy] if lossy.exact == chosen[0].exact else [*chosen, lossy]
    stages = {**first.stages, **{f"inexact {label}": m for label, m in second.stages.items()}}
    return Choice(with_recommendation(chosen), stages, first.notes + second.notes)


def _best_placed(setup: Setup, baseline: Candidate, passed: Sequence[Candidate]) -> list[Winner]:
    """In a preflight: by the nodes that fall back, and then by the compiler's cycles."""

    def cost(each: Candidate) -> tuple[int, float]:
        burden = each.facts.placement.burden if each.facts.placement else 0
        margin = 1 - setup.protocol.threshold * (each is baseline)
        return burden, (each.cycles or math.inf) * margin

    able = [each for each in passed if may_win(each, baseline, Measurement())]
    exact = [each for each in able if is_exact(setup, each, baseline)]
    chosen = (min(among, key=cost) for among in (exact, able) if among)
    winners = (Winner(each, is_exact(setup, each, baseline), ratio=None) for each in chosen)
    return list({winner.exact: winner for winner in winners}.values())


def with_recommendation(winners: Sequence[Winner]) -> tuple[Winner, ...]:
    """The last one that meets every limit, else the exact one. They are in order, the best last.

    Where a recipe stands in for a baseline that does not run, there is nothing but that.
    """
    meeting = [w for w in winners if (found := w.candidate.facts.accuracy) and found.meets]
    best = next(reversed(meeting or [each for each in winners if each.exact] or winners[:1]), None)
    return tuple(replace(each, recommended=each is best) for each in winners)


def may_win(candidate: Candidate, baseline: Candidate, timed: Measurement) -> bool:
    """Not by giving up more accuracy than is allowed, and not thanks to other programs' load."""
    new_flags = set(candidate.hypothesis.flags) - set(baseline.hypothesis.flags)
    if timed.disturbed and any(map(concerns_threads, new_flags)):
        return False
    return not _fails(candidate) or (_fails(baseline) and not any(map(is_lossy, new_flags)))


def _fails(candidate: Candidate) -> bool:
    accuracy = candidate.facts.accuracy
    return accuracy is not None and (accuracy.ruined or accuracy.meets is False)


def is_exact(setup: Setup, candidate: Candidate, baseline: Candidate) -> bool:
    """Whether it is known to compute what the cell's own baseline would."""
    if candidate.name in (BASELINE, SAFE_BASELINE):
        return True
    new_flags = set(candidate.hypothesis.flags) - set(setup.baseline_flags)
    if any(map(is_lossy, new_flags)) or (setup.reference and not setup.reference.complete):
        return False
    # A fusion can make a quantized baseline lose more, which is a trade too.
    loss, usual = (each.facts.precision_loss or 0.0 for each in (candidate, baseline))
    return loss <= 2 * usual + 0.01


def winner_of(
    setup: Setup, candidate: Candidate, baseline: Candidate, timed: Measurement
) -> Winner:
    name = BASELINE if candidate is baseline else candidate.name
    series, exact = timed.series[name], is_exact(setup, candidate, baseline)
    median_ms = median(median(timing.samples_ms) for timing in series.timings[: series.planned])
    found = timed.judgements.get(name)
    return Winner(candidate, exact, median_ms, *((found.ratio, found.ci) if found else ()))


def confirm(
    setup: Setup, baseline: Candidate, candidate: Candidate, holder: Candidate | None = None
) -> tuple[bool, Measurement]:
    """Whether sessions that had no part in choosing a candidate show its gain by themselves.

    It must also gain on the `holder` of the title, or a useless flag could ride on a good recipe.
    """

    def unsure(judged: Mapping[str, Judgement]) -> bool:
        interval = judged[candidate.name].ci_corrected if candidate.name in judged else None
        return not interval or interval[1] >= 1

    pair = [candidate, *filter(None, [holder])]
    timed = time_candidates(_later_stage(setup), baseline, pair, wants_more=unsure)
    found = timed.judgements.get(candidate.name)
    if timed.void or not may_win(candidate, baseline, timed):
        return False, timed
    if found is None or found.ci is None or found.ci[1] >= 1:
        return False, timed
    held = timed.judgements.get(holder.name) if holder else None
    gain = math.log(found.ratio / min(1, held.ratio if held else 1))
    return agrees([gain], faster=True, threshold=setup.protocol.threshold), timed


def _later_stage(setup: Setup) -> Setup:
    sessions = max(_LEAST_SESSIONS, setup.protocol.sessions)
    return replace(setup, protocol=setup.protocol.replace(sessions=sessions))


def _best(
    setup: Setup,
    workers: Workers,
    baseline: Candidate,
    winners: Sequence[Candidate],
    timed: Measurement,
    budget: Budget,
) -> Choice:
    """The winners together, or else the first and fastest of them, if fresh sessions confirm it."""
    if not winners:
        return Choice()
    stages, notes = dict[str, Measurement](), list[str]()
    try:
        combined, stages = _combine(setup, workers, baseline, winners, budget)
        workers.close()
        for chosen in [combined] if combined is winners[0] else [combined, winners[0]]:
            holds, stages["champion" if not notes else "runner-up"] = confirm(
                setup, baseline, chosen
            )
            if holds:
                fresh = list(stages.values())[-1]
                return Choice((winner_of(setup, chosen, baseline, fresh),), stages, tuple(notes))
            flags = " + ".join(chosen.hypothesis.flags)
            notes.append(f"Fresh sessions did not confirm {flags} as the champion.")
    except OutOfTime:
        notes.append("The budget ended, so the champion's figures are those of its trial.")
        return Choice((winner_of(setup, winners[0], baseline, timed),), stages, tuple(notes))
    return Choice((), stages, tuple(notes))


def _combine(
    setup: Setup,
    workers: Workers,
    baseline: Candidate,
    winners: Sequence[Candidate],
    budget: Budget,
) -> tuple[Candidate, dict[str, Measurement]]:
    """The shortest list of the winners' flags that is about as fast as any."""
    chosen, stages = winners[0], dict[str, Measurement]()
    exact = all(is_exact(setup, each, baseline) for each in winners)
    flags = combine(*(each.hypothesis.flags for each in reversed(winners)))
    while len(flags) > 1 and budget.share_left_s() > 0:
        rivals = _with_and_without(setup, workers, baseline, chosen, flags)
        rivals = [each for each in rivals if not exact or is_exact(setup, each, baseline)]
        rivals = [each for each in rivals if may_win(each, baseline, Measurement())]
        if len(rivals) > 1:
            workers.close()
            timed = time_candidates(
                _later_stage(setup), baseline, rivals, wants_more=lambda _: False
            )
            stages[f"combinations {len(stages) + 1}"] = timed
            rivals = _leanest_of_fastest(rivals, timed, setup.protocol.threshold)
        chosen = next(iter(rivals), chosen)
        if len(chosen.hypothesis.flags) >= len(flags):
            break
        flags = chosen.hypothesis.flags
    return chosen, stages


def _with_and_without(
    setup: Setup, workers: Workers, baseline: Candidate, chosen: Candidate, flags: tuple[str, ...]
) -> list[Candidate]:
    """The flags together, and without each one. Of two that run alike, the shorter stays."""
    cure = baseline.hypothesis.flags if baseline.name == SAFE_BASELINE else ()
    droppable = [flag for flag in flags if flag not in cure][:_MAX_FLAGS_TO_DROP]
    subsets = {
        chosen.hypothesis.flags,
        flags,
        *(tuple(f for f in flags if f != out) for out in droppable),
    }
    found: list[Candidate] = []
    for subset in sorted(subsets, key=lambda subset: (len(subset), subset)):
        outcome = check(setup, workers, Hypothesis(" + ".join(subset), subset), baseline, found)
        if isinstance(outcome, Candidate):
            found.append(chosen if subset == chosen.hypothesis.flags else outcome)
    return found


def _leanest_of_fastest(
    rivals: Sequence[Candidate], timed: Measurement, threshold: float
) -> list[Candidate]:
    ratios = {c.name: timed.judgements[c.name].ratio for c in rivals if c.name in timed.judgements}
    near = min(ratios.values(), default=0) * (1 + threshold / 2)
    good = [each for each in rivals if ratios.get(each.name, math.inf) <= near]
    return sorted(good, key=lambda each: (len(each.hypothesis.flags), ratios[each.name]))
