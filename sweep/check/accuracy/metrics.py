"""How close one sample's outputs are to the original model's: cosine, top-1 agreement, error."""

from collections.abc import Iterable, Mapping

import numpy as np

from sweep.check.accuracy.limits import COSINE, ERROR, TOP1
from sweep.check.accuracy.meanings import Meanings
from sweep.check.rows import matchings
from sweep.check.scales import parts, unmasked

Arrays = Mapping[str, np.ndarray]
Figures = dict[str, float]
ANSWERS = "answers"
"""Beside top-1 agreement: how many answers it is a share of."""
RESIZED = "resized"
"""By how many values an output grew, where it has another size."""

_LARGEST_ERROR = 1e6
_MOST_LABELS = 32  # Bytes with more distinct values are pixels or quantized numbers.
_SMALLEST_MASK = 256
_FEWEST_SCORES, _LEAST_BEST_SCORE = 8, 0.1


def measure(
    want: Arrays, got: Arrays, feed: Arrays, meanings: Meanings, *, needs_top1: bool = False
) -> dict[tuple[str, str], float]:
    """The figures by metric and output. An output in which nothing can differ has none."""
    listed = {name: array for name, array in want.items() if meanings.is_listed(name)}
    floats = {name: array for name, array in want.items() if _is_numeric(array)}
    axes = meanings.class_axes(floats, insist=needs_top1 and len(floats) == len(want))
    tokens = meanings.real_tokens(feed)
    found = {
        name: _figures(
            array,
            got.get(name),
            axes.get(name),
            None if name in meanings.without_tokens else tokens,
        )
        for name, array in want.items()
    }
    found |= _by_rows(listed, got, {name: found[name] for name in listed})
    for name in (name for name in want if name in got and got[name].size != want[name].size):
        found[name] = found[name] | {RESIZED: got[name].size - want[name].size}
    return {(metric, name): value for name in want for metric, value in found[name].items()}


def _by_rows(want: Arrays, got: Arrays, in_order: Mapping[str, Figures]) -> dict[str, Figures]:
    """Detections are paired, whatever their order. Those that came or went count as wrong."""

    def error(outputs: Iterable[Figures]) -> float:
        return max((figures.get(ERROR, 0) for figures in outputs), default=0)

    best = dict(in_order)
    for matching in matchings(got, want) if error(best.values()) else ():
        paired = {
            name: _on_share(_figures(rows, matching.got[name], None, None), 1 - matching.changed)
            for name, rows in matching.want.items()
        }
        if all(paired.values()) and error(paired.values()) < error(best[name] for name in paired):
            best |= paired
            if matching.came != matching.went:  # Their count changes too, which is no further loss.
                best |= {name: {} for name in want if name not in paired and want[name].size == 1}
    return best


def _is_numeric(array: np.ndarray) -> bool:
    """Whether a value can be close to another. Labels are only right or wrong."""
    is_bytes = array.dtype in (np.int8, np.uint8)
    return array.dtype.kind == "f" or (is_bytes and len(np.unique(array)) > _MOST_LABELS)


def _figures(
    want: np.ndarray, got: np.ndarray | None, class_axis: int | None, tokens: np.ndarray | None
) -> Figures:
    if got is None or (got.dtype.kind == "U") != (want.dtype.kind == "U"):
        return _total_loss(want, class_axis)
    if got.shape != want.shape:
        return _resized(want, got, class_axis)
    counted = _counted(want.shape, tokens)
    if not _is_numeric(want):
        return _labels(want[counted], got[counted])
    want, got = want.astype(np.float64), got.astype(np.float64)
    ordinary = counted & unmasked(want)
    if not np.isfinite(got[ordinary]).all() or np.isnan(got[counted & ~np.isnan(want)]).any():
        return _total_loss(want, class_axis)
    figures = _closeness(*_without_masks(want, got, ordinary, counted & ~ordinary))
    for where in (scores := _scores_among(want, ordinary)):
        part = _closeness(want[where], got[where])
        figures = {
            COSINE: min(figures[COSINE], part[COSINE]),
            ERROR: max(figures[ERROR], part[ERROR]),
        }
    if figures and class_axis is not None and not scores:
        figures |= _agreement(want, got, counted, class_axis)
    return figures


def _scores_among(want: np.ndarray, counted: np.ndarray) -> list[np.ndarray]:
    """Where an output has probabilities beside larger values, as a detector has beside boxes."""
    return [
        where
        for where in (part & counted for part in parts(want).values())
        if (values := want[where]).size >= _FEWEST_SCORES
        and values.min() >= 0
        and _LEAST_BEST_SCORE <= values.max() <= 1
    ]


def _without_masks(
    want: np.ndarray, got: np.ndarray, ordinary: np.ndarray, masked: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A huge value that stands for "never" would outweigh all others, so it is left out.

    One that is no longer beyond the others counts, as if it had been at their edge.
    """
    side = np.sign(np.nan_to_num(want[masked]))
    edge = np.where(side < 0, want[ordinary].min(initial=0), want[ordinary].max(initial=0))
    lost = (side != 0) & np.where(side < 0, got[masked] > edge, got[masked] < edge)
    strays = np.nan_to_num(got[masked][lost])
    return np.append(want[ordinary], edge[lost]), np.append(got[ordinary], strays)


def _total_loss(want: np.ndarray, class_axis: int | None) -> Figures:
    is_float = _is_numeric(want)
    answers = {TOP1: 0.0, ANSWERS: 1.0} if class_axis is not None or not is_float else {}
    return {ERROR: 1.0, **answers, **({COSINE: 0.0} if is_float else {})}


def _resized(want: np.ndarray, got: np.ndarray, class_axis: int | None) -> Figures:
    """What one side has and the other lacks counts as wrong."""
    if np.squeeze(want).shape == np.squeeze(got).shape:
        return _figures(want, got.reshape(want.shape), class_axis, None)
    if want.ndim != got.ndim or np.count_nonzero(np.subtract(want.shape, got.shape)) > 1:
        return _total_loss(want, class_axis)
    common = tuple(map(slice, np.minimum(want.shape, got.shape)))
    share = want[common].size / max(want.size, got.size, 1)
    if not (figures := _figures(want[common], got[common], class_axis, None)):
        return _total_loss(want, class_axis) if want.size or got.size else {}
    return _on_share(figures, share)


def _on_share(figures: Figures, share: float) -> Figures:
    """The figures of a whole, where they hold for a share of it and the rest is wrong."""
    if not figures:
        return {}
    scaled = {metric: figures[metric] * share for metric in (COSINE, TOP1) if metric in figures}
    return figures | scaled | {ERROR: figures[ERROR] * share + 1 - share}


def _counted(shape: tuple[int, ...], tokens: np.ndarray | None) -> np.ndarray:
    """False at the places of an output that belong to padding."""
    if tokens is not None and shape[:1] == tokens.shape[:1]:
        for axis in (1, 2) if len(shape) == 4 else (1,):  # Heads come before tokens in a cache.
            if shape[axis : axis + 1] == tokens.shape[1:]:
                others = [index for index in range(1, len(shape)) if index != axis]
                return np.broadcast_to(np.expand_dims(tokens, others), shape)
    return np.broadcast_to(True, shape)


def _labels(want: np.ndarray, got: np.ndarray) -> Figures:
    """In the error, a background that fills most of a mask is no credit."""
    if not want.size:
        return {}
    wrong = want != got
    background = want == np.partition(want, want.size // 2)[want.size // 2]
    is_mask = 2 * np.count_nonzero(background) > want.size > _SMALLEST_MASK
    counted = np.count_nonzero(wrong | ~background) if is_mask else want.size
    error = float(np.count_nonzero(wrong) / max(1, int(counted)))
    return {TOP1: 1 - float(wrong.mean()), ANSWERS: want.size, ERROR: error}


def _closeness(want: np.ndarray, got: np.ndarray) -> Figures:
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


def _agreement(want: np.ndarray, got: np.ndarray, counted: np.ndarray, axis: int) -> Figures:
    """A class that ties with the original's answer agrees."""
    want, got = (np.where(counted & ~np.isnan(want), array, -np.inf) for array in (want, got))
    chosen = np.take_along_axis(want, got.argmax(axis, keepdims=True), axis)
    agrees = (chosen == want.max(axis, keepdims=True))[counted.any(axis, keepdims=True)]
    return {TOP1: float(agrees.mean()), ANSWERS: agrees.size}
