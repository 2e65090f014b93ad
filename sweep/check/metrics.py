"""How close one sample's outputs are to the original model's: cosine, top-1 agreement, error."""

from collections.abc import Mapping

import numpy as np

from sweep.check.limits import COSINE, ERROR, TOP1
from sweep.check.meanings import Meanings

Arrays = Mapping[str, np.ndarray]
ANSWERS = "answers"
"""Beside top-1 agreement: how many answers it is a share of."""

_MASKED_FROM = 1e3
_MASKED_GAP = 50.0
_LARGEST_ERROR = 1e6


def measure(
    want: Arrays, got: Arrays, feed: Arrays, meanings: Meanings, *, needs_top1: bool = False
) -> dict[tuple[str, str], float]:
    """The figures by metric and output. An output in which nothing can differ has none."""
    axes = {name: meanings.class_axis(name, array.shape) for name, array in want.items()}
    has_answers = any(axes[n] is not None or want[n].dtype.kind != "f" for n in want)
    if needs_top1 and not has_answers:  # The user knows that these are classes.
        axes = {n: a.ndim - 1 if a.shape[-1:] > (1,) else None for n, a in want.items()}
    tokens = meanings.real_tokens(feed)
    return {
        (metric, name): value
        for name in want
        for metric, value in _figures(
            want[name],
            got.get(name),
            axes[name],
            None if name in meanings.without_tokens else tokens,
        ).items()
    }


def _figures(
    want: np.ndarray, got: np.ndarray | None, class_axis: int | None, tokens: np.ndarray | None
) -> dict[str, float]:
    if got is None or (got.dtype.kind == "U") != (want.dtype.kind == "U"):
        return _total_loss(want, class_axis)
    if got.shape != want.shape:
        return _resized(want, got, class_axis)
    counted = _counted(want.shape, tokens)
    if want.dtype.kind != "f":
        return _labels(want[counted], got[counted])
    if not np.isfinite(got[counted & np.isfinite(want)]).all():
        return _total_loss(want, class_axis)
    figures = _closeness(want[counted], got[counted])
    if figures and class_axis is not None:
        figures |= _agreement(want, got, counted, class_axis)
    return figures


def _total_loss(want: np.ndarray, class_axis: int | None) -> dict[str, float]:
    is_float = want.dtype.kind == "f"
    answers = {TOP1: 0.0, ANSWERS: 1.0} if class_axis is not None or not is_float else {}
    return {ERROR: 1.0, **answers, **({COSINE: 0.0} if is_float else {})}


def _resized(want: np.ndarray, got: np.ndarray, class_axis: int | None) -> dict[str, float]:
    """What one side has and the other lacks counts as wrong."""
    if np.squeeze(want).shape == np.squeeze(got).shape:
        return _figures(want, got.reshape(want.shape), class_axis, None)
    if want.ndim != got.ndim or np.count_nonzero(np.subtract(want.shape, got.shape)) > 1:
        return _total_loss(want, class_axis)
    common = tuple(map(slice, np.minimum(want.shape, got.shape)))
    share = want[common].size / max(want.size, got.size, 1)
    if not (figures := _figures(want[common], got[common], class_axis, None)):
        return _total_loss(want, class_axis) if want.size or got.size else {}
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


def _labels(want: np.ndarray, got: np.ndarray) -> dict[str, float]:
    if not want.size:
        return {}
    agreement = float(np.mean(want == got))
    return {TOP1: agreement, ANSWERS: want.size, ERROR: 1 - agreement}


def _closeness(want: np.ndarray, got: np.ndarray) -> dict[str, float]:
    finite = np.isfinite(want)
    want, got = _unmasked(want[finite].astype(np.float64), got[finite].astype(np.float64))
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


def _unmasked(want: np.ndarray, got: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Without the huge values that stand for "never", which would outweigh all others.

    One that is no longer beyond the others stays, at their edge, and so counts as an error.
    """
    sizes = np.abs(want)
    huge = sizes >= _MASKED_FROM
    if not huge.any():
        return want, got
    steps = np.append(sizes[~huge].max(initial=0), np.unique(sizes[huge]))
    gaps = np.flatnonzero((steps[1:] / _MASKED_GAP > steps[:-1]) & (steps[:-1] > 0))
    if not gaps.size:
        return want, got
    edge = steps[gaps[0]]
    kept = (sizes <= edge) | (got * np.sign(want) <= edge)
    return np.clip(want[kept], -edge, edge), got[kept]


def _agreement(
    want: np.ndarray, got: np.ndarray, counted: np.ndarray, axis: int
) -> dict[str, float]:
    """A class that ties with the original's answer agrees."""
    want, got = (np.where(counted & ~np.isnan(want), array, -np.inf) for array in (want, got))
    chosen = np.take_along_axis(want, got.argmax(axis, keepdims=True), axis)
    agrees = (chosen == want.max(axis, keepdims=True))[counted.any(axis, keepdims=True)]
    return {TOP1: float(agrees.mean()), ANSWERS: agrees.size}
