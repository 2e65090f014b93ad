"""From the scores of samples to a figure, its interval, and whether it meets the limits."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from sweep.evaluate.accuracy.limits import CEILINGS, COSINE, ERROR, METRICS, RANK, TOP1, WER, Limit
from sweep.evaluate.accuracy.metrics import ANSWERS, NUMBER, POINTS, RESIZED
from sweep.evaluate.accuracy.record import Accuracy
from sweep.evaluate.accuracy.running import Scores
from sweep.evaluate.accuracy.texts import ONLY_WORDS, WORDS
from sweep.workload.samples import Provenance
from sweep.workload.samples.store import HELD_OUT_SHARE

FEWEST_SAMPLES = 5
_FEWEST_TO_RANK = 20
WIDEST_MARGIN = 100.0
_Z = 1.96
_STRICTEST_SHARE = 0.995  # No number of samples proves an agreement of 1.
_ROUNDING = 1e-5
_WRONG_TEXT = 0.2
_RUINED_COSINE, _RUINED_ERROR, _RUINED_TOP1, _RUINED_WER = 0.8, 0.6, 0.5, 0.5


def summarize(
    scores: Scores,
    limits: Sequence[Limit],
    *,
    origin: Provenance,
    held_out: bool,
    seeded_weights: bool,
    doubt: str | None = None,
) -> Accuracy | None:
    """None where nothing could be compared. `doubt` says why no limit can be shown to be met."""
    own = [limit.metric for limit in limits if limit.function]
    values = {m: found[1] for m in (*METRICS, *own) if (found := _worst(scores, m))}
    if not values:
        return None
    means = {metric: float(each.mean()) for metric, each in values.items()}
    misses = list(_missed(scores, limits))
    lacking = None if misses or not limits else _lacking(scores, limits, held_out, doubt)
    compared = {name for row in scores.rows for metric, name in row if metric != POINTS}
    is_real = origin is not Provenance.GENERATED and not seeded_weights
    # One other token changes all of a generated text that follows it, which a limit may allow.
    ruin = _ruin(scores, by_answers=is_real, by_words=not limits)
    return Accuracy(
        cosine=means.get(COSINE),
        top1=means.get(TOP1),
        error=means.get(ERROR),
        rank=means.get(RANK),
        wer=means.get(WER),
        custom={metric: means[metric] for metric in own},
        intervals={m: _interval(m, each) for m, each in values.items() if len(each) > 1},
        samples=sum(map(bool, scores.rows)),
        held_out=held_out,
        meets=not misses if limits and not lacking else None,
        origin=origin,
        seeded_weights=seeded_weights,
        ruined=ruin is not None,
        reason=" ".join(filter(None, (ruin, *misses, lacking))) or None,
        notes=tuple(
            f"The output '{name}' has another size on {len(changes)} of {len(scores)} samples, by "
            f"up to {max(changes, key=abs):+.0f} values. That counts as a loss."
            for name, changes in scores.stored(RESIZED).items()
        ),
        outputs={
            name: text if name in compared else "empty or zero in both models on every sample"
            for name, text in scores.taken_for.items()
        }
        | dict.fromkeys(scores.left_out, "not compared, since it differs from run to run"),
        left_out=scores.left_out,
    )


def _lacking(
    scores: Scores, limits: Sequence[Limit], held_out: bool, doubt: str | None
) -> str | None:
    """Why figures within the limits do not show that they are met."""
    inapplicable = (
        f"{limit.metric} applies to none of the outputs. Choose another metric."
        for limit in limits
        if not _applies(scores, limit.metric)
    )
    random = (
        f"The output '{n}' differs from run to run, so it cannot be compared."
        for n in scores.left_out
    )
    is_judged = any(limit.function or limit.metric in (WER, TOP1) for limit in limits)
    changed = (
        f"The text '{name}' has changed, and no limit is about it. Add one, as in wer=0.02."
        for name, rates in scores.by_output(WER).items()
        if rates.any() and name in scores.stored(ONLY_WORDS) and not is_judged
    )
    reasons = *inapplicable, doubt, *random, *changed, _too_few(scores, limits, held_out)
    return next(filter(None, reasons), None)


def margin(scores: Scores, limits: Sequence[Limit]) -> float:
    """The least distance of a mean from its limit in standard errors; positive where it meets it.

    It lies within ±WIDEST_MARGIN, at the low end for a metric that could not be measured.
    """
    margins = [WIDEST_MARGIN]
    for limit in limits:
        margins += [
            limit.room(float(values.mean())) / _standard_error(limit, values)
            for values in scores.by_output(limit.metric).values()
        ] or [-WIDEST_MARGIN]
    return max(-WIDEST_MARGIN, min(margins))


def _worst(scores: Scores, metric: str) -> tuple[str, np.ndarray] | None:
    """The output with the worst mean, and its values."""
    sign = -1 if metric in CEILINGS else 1
    return min(scores.by_output(metric).items(), key=lambda o: sign * o[1].mean(), default=None)


def _standard_error(limit: Limit, values: np.ndarray) -> float:
    """A handful of samples can agree by chance, so their spread alone is not trusted."""
    count, mean = len(values), float(values.mean())
    if math.isinf(mean):
        return 1.0
    if _is_yes_or_no(values) and limit.metric not in (COSINE, *CEILINGS):
        share = (mean * count + 2) / (count + 4)  # Agresti and Coull's, which is never 0 or 1.
        return math.sqrt(share * (1 - share) / (count + 4))
    loss = abs(mean if limit.metric in CEILINGS else 1 - mean)
    typical = abs(limit.room(mean)) if limit.function else loss / 2
    if limit.metric == WER:  # Texts that are wrong come seldom, and are then wrong in many words.
        typical = max(typical, _WRONG_TEXT)
    variance = (float(values.var()) * count + typical**2) / count
    return max(math.sqrt(variance / count), 1e-12)


def _is_yes_or_no(values: np.ndarray) -> bool:
    return bool(np.isin(values, (0, 1)).all())


def _interval(metric: str, values: np.ndarray) -> tuple[float, float]:
    """Wilson's for a share of right answers, else Student's."""
    from scipy.special import stdtrit

    count, mean = len(values), float(values.mean())
    if math.isinf(mean):
        return mean, mean
    if metric not in (COSINE, ERROR) and _is_yes_or_no(values):
        weight = _Z**2 / count
        half = math.sqrt(weight * mean * (1 - mean) + weight**2 / 4) / (1 + weight)
        centre = (mean + weight / 2) / (1 + weight)
    else:
        centre, half = mean, float(stdtrit(count - 1, 0.975) * values.std(ddof=1)) / count**0.5
    ranges = {COSINE: (-1.0, 1.0), TOP1: (0.0, 1.0), RANK: (0.0, 1.0)}
    ranges |= dict.fromkeys(CEILINGS, (0.0, math.inf))
    least, most = ranges.get(metric, (-math.inf, math.inf))
    return max(least, min(mean, centre - half)), min(most, max(mean, centre + half))


def _applies(scores: Scores, metric: str) -> bool:
    """A figure across samples may only lack more of them."""
    across = {COSINE: NUMBER, RANK: POINTS}.get(metric, metric)
    return bool(
        (len(scores) < FEWEST_SAMPLES and scores.stored(across)) or scores.by_output(metric)
    )


def _missed(scores: Scores, limits: Sequence[Limit]) -> Iterator[str]:
    """A sentence for each limit that a mean lies beyond."""
    for limit in limits:
        worst = _worst(scores, limit.metric)
        if worst and limit.room(mean := float(worst[1].mean())) < -1e-12:
            output = f" of '{worst[0]}'" if len(scores.by_output(limit.metric)) > 1 else ""
            side = "under" if limit.is_floor else "over"
            shown = next(t for n in range(4, 18) if float(t := f"{mean:.{n}g}") != limit.bound)
            yield f"{limit.metric}{output} is {shown}, {side} the limit of {limit.bound:g}."


def is_only_rounding(scores: Scores) -> bool:
    """Outputs that differ by rounding alone need no statistics."""
    errors = () if scores.stored(ONLY_WORDS) else scores.by_output(ERROR).values()
    return bool(errors) and all(values.max() <= _ROUNDING for values in errors)


def samples_needed(scores: Scores, limits: Sequence[Limit]) -> int:
    return max((_needed(scores, limit) for limit in limits), default=1)


def _too_few(scores: Scores, limits: Sequence[Limit], held_out: bool) -> str | None:
    limit = max(limits, key=lambda each: _needed(scores, each))
    needed, count = _needed(scores, limit), sum(map(bool, scores.rows))
    if count >= needed or is_only_rounding(scores):
        return None
    kind = "held-out samples" if held_out or count == 1 else "samples"
    return (
        f"Too few samples to support {limit}: it takes {needed} {kind}, and {count} "
        f"{'was' if count == 1 else 'were'} measured. "
        f"Give at least {math.ceil(needed / HELD_OUT_SHARE)} with --samples."
    )


def _needed(scores: Scores, limit: Limit) -> int:
    """So many that a model just under the limit would err on an answer or pair, 19 times in 20."""
    if not _applies(scores, limit.metric):
        return 1
    right = limit.bound if limit.is_floor else 1 - limit.bound
    if limit.metric not in (TOP1, RANK, WER) or right <= 0:
        return FEWEST_SAMPLES
    answers = math.log(0.05) / math.log(min(right, _STRICTEST_SHARE))
    if limit.metric == RANK:
        return max(_FEWEST_TO_RANK, math.ceil(math.sqrt(2 * answers)) + 1)
    counts = scores.by_output(WORDS if limit.metric == WER else ANSWERS).values()
    per_sample = min((float(each.mean()) for each in counts if each.any()), default=1)
    return max(FEWEST_SAMPLES, math.ceil(answers / per_sample))


def _ruin(scores: Scores, *, by_answers: bool, by_words: bool) -> str | None:
    """Noise and seeded weights give near-ties, so changed answers say little about them."""
    if (worst := _worst(scores, COSINE)) and worst[1].mean() < _RUINED_COSINE:
        figure = f"a cosine of {worst[1].mean():.2f} with"
    elif (
        (worst := _worst(scores, ERROR))
        and worst[0] in {*scores.stored(COSINE), *scores.stored(NUMBER)}
        and worst[1].mean() > _RUINED_ERROR
    ):
        figure = f"an error of {worst[1].mean():.2g} against"
    elif (
        (worst := _worst(scores, TOP1))
        and by_answers
        and len(worst[1]) > 1
        and _interval(TOP1, worst[1])[1] < _RUINED_TOP1
    ):
        figure = f"a top-1 agreement of {worst[1].mean():.0%} with"
    elif by_words and (worst := _worst(scores, WER)) and worst[1].mean() > _RUINED_WER:
        figure = f"a word error rate of {worst[1].mean():.2g} against"
    else:
        return None
    return f"The result is ruined: the output '{worst[0]}' has {figure} the original's."
