"""How close one sample's outputs are to the original model's: cosine, top-1 agreement, error."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from sweep.evaluate.accuracy.answers import Answers, answers_of
from sweep.evaluate.accuracy.limits import COSINE, ERROR, RANK, TOP1
from sweep.evaluate.accuracy.masks import real_tokens
from sweep.evaluate.accuracy.meanings import Kind, Meaning
from sweep.evaluate.compare import changed_share, is_row_count
from sweep.evaluate.rows import Array, Outputs, matchings
from sweep.evaluate.scales import scores_among, tiers

Figures = dict[str, Any]
ANSWERS = "answers"
"""Beside top-1 agreement: how many answers it is a share of."""
SIDES = "sides"
"""Where a threshold is a guess: the sides of it that either model's values lie on, a bit each."""
RESIZED = "resized"
"""By how many values an output grew, where it has another size."""
NUMBER = "number"
"""Both models' value of an output that is one number, which is measured across the samples."""
POINTS = "points"
"""Both models' scores or embeddings, for `rank`."""

_FEW_VALUES = 16
_LARGEST_ERROR = 1e6
_WIDEST_POINT, _MOST_POINTS = 8192, 32


def measure(
    want: Outputs,
    got: Outputs,
    feed: Outputs,
    meanings: Mapping[str, Meaning],
    asked: Iterable[str] = (),
) -> tuple[dict[tuple[str, str], Any], dict[str, str]]:
    """The figures by metric and output, and what each output was taken for.

    An output in which nothing can differ has no figures. `asked` are the metrics with a limit.
    """
    known = {n: meanings.get(n) or meanings.get(n.partition("[")[0], Meaning()) for n in want}
    answers = answers_of(want, known, asked=TOP1 in asked)
    found, taken_for = {}, {}
    for name, array in want.items():
        meaning, counted = known[name], np.broadcast_to(True, array.shape)
        if meaning.padding:
            counted = real_tokens(array.shape, feed[meaning.padding[0]], meaning.padding[1])
        found[name] = _figures(array, got.get(name), meaning, answers[name], counted)
        has_order = RANK in asked or array.size == 1 or _are_embeddings(array, meaning)
        if has_order and not answers[name].are_labels and meaning.kind is not Kind.STATE:
            found[name] |= _points(array, got.get(name), meaning, counted)
        taken_for[name] = _description(array, meaning, answers[name])
    listed = {name: array for name, array in want.items() if known[name].is_listed}
    found |= _by_rows(listed, got, answers, {name: found[name] for name in listed})
    for name in (name for name in want if name in got and got[name].size != want[name].size):
        found[name] = found[name] | {RESIZED: got[name].size - want[name].size}
    return {(m, name): value for name in want for m, value in found[name].items()}, taken_for


def _are_embeddings(want: Array, meaning: Meaning) -> bool:
    return want.ndim <= {Kind.EMBEDDING: 3, Kind.LIKELY_EMBEDDING: 2}.get(meaning.kind, -1)


def _description(want: Array, meaning: Meaning, answers: Answers) -> str:
    plain = "a cache or a state" if meaning.kind is Kind.STATE else "numbers"
    parts = ["one number"] * (want.size == 1 and not answers.are_labels and not meaning.is_listed)
    parts += [str(answers)] * bool(answers)
    parts = parts or ["embeddings" if _are_embeddings(want, meaning) else plain]
    parts += ["in rows that are picked by score"] * meaning.is_listed
    parts += ["without the masked ones"] * (meaning.masked_below is not None)
    if meaning.padding:
        parts.append("without the padding that '{}' marks on axis {}".format(*meaning.padding))
    return ", ".join(parts)


def _by_rows(
    want: Outputs, got: Outputs, answers: Mapping[str, Answers], in_order: Mapping[str, Figures]
) -> dict[str, Figures]:
    """Detections are paired, whatever their order. Those that came or went count as wrong."""

    def error(outputs: Iterable[Figures]) -> float:
        return float(max((figures.get(ERROR, 0) for figures in outputs), default=0))

    best = dict(in_order)
    for matching in matchings(got, want) if error(best.values()) else ():
        if matching.came == matching.went and all(r.ndim == 1 for r in matching.want.values()):
            continue  # Single values are classes, coordinates or a ranking: their place counts.
        paired = {}
        for name, rows in matching.want.items():
            in_rows = replace(answers[name], axes=(-1,) * bool(answers[name].axes))
            figures = _figures(rows, matching.got[name], Meaning(is_listed=True), in_rows)
            paired[name] = _on_share(figures, 1 - matching.changed)
        if all(paired.values()) and error(paired.values()) < error(best[name] for name in paired):
            counts = (n for n in want if n not in paired and is_row_count(got, want, n, matching))
            best |= paired | {name: {} for name in counts}  # Which is no further loss.
    return best


def _figures(
    want: Array, got: Array | None, meaning: Meaning, answers: Answers, counted: Array | None = None
) -> Figures:
    if got is None or (got.dtype.kind == "U") != (want.dtype.kind == "U"):
        return _total_loss(answers)
    if got.shape != want.shape:
        return _resized(want, got, meaning, answers)
    counted = np.broadcast_to(True, want.shape) if counted is None else counted
    if answers.are_labels:
        return _labels(want[counted], got[counted])
    want, got = want.astype(np.float64), got.astype(np.float64)
    if meaning.masked_below is not None:
        want, got = _without_masked(want, got, want <= meaning.masked_below, counted)
    finite = counted & np.isfinite(want)
    others = want[counted & ~finite], got[counted & ~finite]
    if not np.isfinite(got[finite]).all() or not np.array_equal(*others, equal_nan=True):
        return _total_loss(answers)
    if want.size == 1 and finite.all() and not meaning.is_listed:
        figures: Figures = {NUMBER: (want.item(), got.item())}
    else:
        # A view of a part can only make the figures of the whole worse.
        scales = (tier for tier in tiers(want) if not _is_stray(want, tier))
        views = (finite, *(finite & part for part in (*scales, *scores_among(want))))
        if not (found := [f for view in views if (f := _closeness(want[view], got[view]))]):
            return {}
        figures = {COSINE: min(f[COSINE] for f in found), ERROR: max(f[ERROR] for f in found)}
    return figures | _agreement(want, got, counted, meaning, answers)


def _is_stray(want: Array, tier: Array) -> bool:
    """Among many large values, one falls near zero by chance. A score is smaller, or among few."""
    if np.count_nonzero(tier) != 1 or len(np.unique(want)) <= _FEW_VALUES:
        return False
    return bool(1 < abs(want[tier].item()) < np.median(np.abs(want)))


def _without_masked(want: Array, got: Array, masked: Array, counted: Array) -> tuple[Array, Array]:
    """One that no longer lies below the others counts, as if it had been the lowest of them."""
    lowest = want[counted & ~masked & np.isfinite(want)].min(initial=0)
    stays = masked & (got <= lowest)
    return np.where(stays, -np.inf, np.where(masked, lowest, want)), np.where(stays, -np.inf, got)


def _total_loss(answers: Answers) -> Figures:
    figures = {ERROR: 1.0} if answers.are_labels else {ERROR: 1.0, COSINE: 0.0}
    return figures | ({TOP1: 0.0, ANSWERS: 1.0} if answers else {})


def _resized(want: Array, got: Array, meaning: Meaning, answers: Answers) -> Figures:
    """What one side has and the other lacks counts as wrong."""
    if np.squeeze(want).shape == np.squeeze(got).shape:
        return _figures(want, got.reshape(want.shape), meaning, answers)
    if want.ndim != got.ndim or np.count_nonzero(np.subtract(want.shape, got.shape)) > 1:
        return _total_loss(answers)
    common = tuple(map(slice, np.minimum(want.shape, got.shape)))
    share = want[common].size / max(want.size, got.size, 1)
    if not (figures := _figures(want[common], got[common], Meaning(is_listed=True), answers)):
        return _total_loss(answers) if want.size or got.size else {}
    return _on_share(figures, share)


def _on_share(figures: Figures, share: float) -> Figures:
    """The figures of a whole, where they hold for a share of it and the rest is wrong."""
    if not figures:
        return {}
    scaled = {metric: figures[metric] * share for metric in (COSINE, TOP1) if metric in figures}
    return figures | scaled | {ERROR: figures[ERROR] * share + 1 - share}


def _labels(want: Array, got: Array) -> Figures:
    if not want.size:
        return {}
    agreement = float(np.mean(want == got))
    error = changed_share(got, want).error if agreement < 1 else 0.0
    return {TOP1: agreement, ANSWERS: want.size, ERROR: error}


def _closeness(want: Array, got: Array) -> Figures:
    scale = max(np.abs(want).max(initial=0), np.abs(got).max(initial=0))
    if not scale:
        return {}
    want, got = want / scale, got / scale
    want_norm, got_norm = float(np.linalg.norm(want)), float(np.linalg.norm(got))
    if not (want_norm and got_norm):
        return {COSINE: 0.0, ERROR: 1.0}
    return {
        COSINE: float(np.clip(want @ got / want_norm / got_norm, -1, 1)),
        ERROR: min(float(np.linalg.norm(got - want)) / want_norm, _LARGEST_ERROR),
    }


def _agreement(
    want: Array, got: Array, counted: Array, meaning: Meaning, answers: Answers
) -> Figures:
    """A class that ties with the original's answer agrees."""
    counted, ways, figures = counted & ~np.isnan(want), [], {}
    for axis in answers.axes:
        old, new = (np.where(counted, array, -np.inf) for array in (want, got))
        chosen = np.take_along_axis(old, new.argmax(axis, keepdims=True), axis)
        ways.append((chosen == old.max(axis, keepdims=True))[counted.any(axis, keepdims=True)])
    if answers.thresholds:
        old, new = (np.searchsorted(answers.thresholds, array[counted]) for array in (want, got))
        ways.append(old == new)
        if not answers.axes and meaning.kind not in (Kind.SIGMOID, Kind.SOFTMAX):
            figures[SIDES] = int(np.bitwise_or.reduce(1 << old | 1 << new))
    worst = min((way for way in ways if way.size), key=np.mean, default=None)
    return {} if worst is None else figures | {TOP1: float(worst.mean()), ANSWERS: worst.size}


def _points(want: Array, got: Array | None, meaning: Meaning, counted: Array) -> Figures:
    """Scores, or a vector for each item of a batch: the mean of its tokens, or over its map."""
    if got is None or got.size != want.size or got.dtype.kind == "U":
        got = np.full(want.shape, np.nan)
    are_scores = want.size == 1 or meaning.classes == 1 or meaning.is_listed
    width = want.size if are_scores or want.ndim < 2 else want.shape[1 if want.ndim > 3 else -1]
    if not want.size or width > _WIDEST_POINT:
        return {}
    with np.errstate(all="ignore"):
        both = np.stack([want, got.reshape(want.shape)]).astype(np.float64)
        if are_scores:
            return {POINTS: both[:, counted][..., None]}
        pooled = (2,) if want.ndim == 3 else tuple(range(3, both.ndim))
        means = np.where(counted, both, 0).sum(pooled) / np.stack([counted] * 2).sum(pooled)
        points = means.reshape(2, -1, width)
        return {POINTS: points[:, :: math.ceil(points.shape[1] / _MOST_POINTS)].astype(np.float32)}
