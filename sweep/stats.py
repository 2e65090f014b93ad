"""From samples to a ratio, an interval and a verdict. Numbers in, numbers out.

The unit of evidence is a session, not an iteration: two processes that run the same model
differ for as long as they live, so more iterations cannot narrow an interval by much.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, median

from sweep.documents import Word

PLAIN_ALPHA = 0.05
FAMILY_ALPHA = 0.01
"""The chance of any false `faster` or `slower` among all of a cell's trials and looks."""
_OUTLIER_ALPHA = 0.05
_MAX_LOG_RATIO = 20.0
_LEAST_ROUNDS = 5
_SHARE_OF_THRESHOLD, _SHARE_OF_EFFECT = 1 / 4, 1 / 8


class Verdict(Word):
    FASTER = "faster"
    SLOWER = "slower"
    SAME = "same"
    INCONCLUSIVE = "inconclusive"


DIFFERENT = (Verdict.FASTER, Verdict.SLOWER)


@dataclass(frozen=True)
class Spread:
    """The standard deviation of one session's log ratio, and how well it is known."""

    sd: float
    dof: float


@dataclass(frozen=True)
class Judgement:
    ratio: float
    ci: tuple[float, float] | None
    ci_corrected: tuple[float, float] | None
    verdict: Verdict


def session_log_ratio(blocks_ms: Sequence[float], references: Sequence[Sequence[float]]) -> float:
    """The median over rounds of a block against the references' blocks of the same round."""
    return median(_round_log_ratios(blocks_ms, references))


def _round_log_ratios(
    blocks_ms: Sequence[float], references: Sequence[Sequence[float]]
) -> list[float]:
    return [
        math.log(block) - fmean([math.log(each) for each in others])
        for block, *others in zip(blocks_ms, *references, strict=False)
    ]


def is_precise(
    blocks_ms: Sequence[float], references: Sequence[Sequence[float]], threshold: float
) -> bool:
    """Whether a session's ratio is known well, beside the threshold or beside its own size.

    The rule is blind to the sign, so stopping by it favours neither `faster` nor `slower`.
    """
    rounds = _round_log_ratios(blocks_ms, references)
    if len(rounds) < _LEAST_ROUNDS:
        return False
    centre = median(rounds)
    deviation = fmean(abs(each - centre) for each in rounds)
    error = math.pi / 2 * deviation / math.sqrt(len(rounds) - 1)  # Of a median of normal values.
    return error <= max(threshold * _SHARE_OF_THRESHOLD, abs(centre) * _SHARE_OF_EFFECT)


def pooled_spread(groups: Iterable[Sequence[float]], correlation: float = 0.0) -> Spread:
    """Pool the groups' spreads. Groups that share a reference are worth fewer degrees."""
    useful = [group for group in groups if len(group) > 1]
    dof = sum(len(group) - 1 for group in useful)
    if not dof:
        return Spread(0.0, 0)
    squares = sum(map(_squares, useful))
    # One group is the control, which is independent of the rest.
    return Spread(math.sqrt(squares / dof), dof / (1 + max(0, len(useful) - 2) * correlation**2))


def _squares(group: Sequence[float]) -> float:
    centre = fmean(group)
    return sum((each - centre) ** 2 for each in group)


def is_noisier(group: Sequence[float], others: Iterable[Sequence[float]]) -> bool:
    """Whether a group varies so much more than the others that it cannot share their spread."""
    from scipy.special import fdtri

    own, rest = pooled_spread([group]), pooled_spread(others)
    if not own.dof or not rest.dof:
        return False
    return own.sd**2 > float(fdtri(own.dof, rest.dof, 1 - _OUTLIER_ALPHA)) * rest.sd**2


def is_beyond(ratio: float, threshold: float) -> bool:
    return abs(ratio - 1) > threshold


def judge(
    log_ratios: Sequence[float],
    spread: Spread,
    *,
    comparisons: int = 1,
    looks: int = 1,
    threshold: float = 0.03,
) -> Judgement:
    """Judge one trial's sessions. Whether fresh sessions agree is for the caller to ask."""
    ratio = math.exp(fmean(log_ratios))
    if not spread.dof:
        return Judgement(ratio, None, None, Verdict.INCONCLUSIVE)
    plain = _interval(log_ratios, spread, PLAIN_ALPHA)
    corrected = _interval(log_ratios, spread, FAMILY_ALPHA / (comparisons * looks))
    if is_beyond(ratio, threshold) and not corrected[0] <= 1 <= corrected[1]:
        verdict = Verdict.SLOWER if ratio > 1 else Verdict.FASTER
    elif not any(is_beyond(end, threshold) for end in plain):
        verdict = Verdict.SAME
    else:
        verdict = Verdict.INCONCLUSIVE
    return Judgement(ratio, plain, corrected, verdict)


def _interval(log_ratios: Sequence[float], spread: Spread, alpha: float) -> tuple[float, float]:
    from scipy.special import stdtrit

    error = spread.sd / math.sqrt(len(log_ratios))
    half = min(float(stdtrit(spread.dof, 1 - alpha / 2)) * error, _MAX_LOG_RATIO)
    centre = fmean(log_ratios)
    return math.exp(centre - half), math.exp(centre + half)


def agrees(fresh_log_ratios: Sequence[float], faster: bool, threshold: float) -> bool:
    """Whether sessions that had no part in picking a trial show its effect by themselves."""
    if not fresh_log_ratios:
        return False
    fresh = math.exp(fmean(fresh_log_ratios))
    return (fresh < 1) == faster and is_beyond(fresh, threshold / 2)
