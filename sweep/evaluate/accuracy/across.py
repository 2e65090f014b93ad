"""Figures that one sample cannot give: the cosine and error of single numbers, and `rank`.

Each comes as one value a sample: the figure, plus that sample's influence on it. So their mean is
the figure and their spread gives its interval, as for any other metric.
"""

import math
from collections.abc import Sequence

import numpy as np

from sweep.evaluate.rows import Array

_PARTNERS = 256  # Of each score. Up to so many scores, every pair counts.
_NEIGHBOURS = 64  # Of each embedding, whose distances to them are compared in pairs.
_MOST_PAIRS = 2**22
_SHORTEST_EMBEDDING = 9
_NONE = np.empty(0)


def errors(want: Array, got: Array) -> Array:
    """The norm of all differences over the norm of all the original's numbers."""
    if not want.any():
        return np.ones(len(want)) if got.any() else _NONE
    scale = max(np.abs(want).max(), np.abs(got).max())
    lost, size = ((got - want) / scale) ** 2, np.maximum((want / scale) ** 2, 1e-200)
    if not lost.any():
        return np.zeros(len(want))
    influence = (lost / lost.mean() - size / size.mean()) / 2
    return np.asarray(np.sqrt(lost.mean() / size.mean()) * (1 + influence))


def cosines(want: Array, got: Array) -> Array:
    if len(want) < 2 or not (want.any() or got.any()):
        return _NONE
    if not (want.any() and got.any()):
        return np.zeros(len(want))
    want, got = (_unit(side / np.abs(side).max()) for side in (want, got))
    cosine = np.clip(want @ got, -1, 1)
    if (want == got).all():
        return np.ones(len(want))
    return np.asarray(cosine + len(want) * (want * got - cosine * (want**2 + got**2) / 2))


def ranks(samples: Sequence[Array]) -> Array:
    """A sample holds the points of both models, as [2, points, width]."""
    if len({sample.shape[2] for sample in samples}) > 1:  # Lists of scores, then.
        samples = [sample.reshape(2, -1, 1) for sample in samples]
    points = np.concatenate(samples, axis=1)
    owners = np.repeat(np.arange(len(samples)), [sample.shape[1] for sample in samples])
    with np.errstate(all="ignore"):  # A NaN keeps no order.
        views = [points, _unit(points)] if points.shape[2] >= _SHORTEST_EMBEDDING else [points]
        found = [_kept_share(*_gaps(view), owners) for view in views]
    return min(filter(len, found), key=np.mean, default=_NONE)


def _gaps(points: Array) -> tuple[Array, list[Array]]:
    """Each model's differences within seeded pairs, and the points that make each pair."""
    _, count, width = points.shape
    pairs = max(2, _MOST_PAIRS // count)
    most = min(_PARTNERS, pairs) if width == 1 else min(_NEIGHBOURS, math.isqrt(2 * pairs))
    steps = 1 + np.random.default_rng(0).permutation(count - 1)[:most]
    own = np.arange(count)[:, None]
    others = (own + steps) % count
    if width == 1:
        return points[:, others, 0] - points, [own, others]
    distances = np.empty((2, *others.shape))
    for index, column in enumerate(others.T):
        distances[..., index] = np.linalg.norm(points - points[:, column], axis=-1)
    near, far = np.triu_indices(len(steps), 1)
    return distances[..., far] - distances[..., near], [own, others[:, near], others[:, far]]


def _kept_share(gaps: Array, members: Sequence[Array], owners: Array) -> Array:
    """A pair that ties in the original has no order to keep."""
    want, got = np.sign(gaps)
    if not (ordered := np.abs(want) == 1).any():
        return _NONE
    share = np.mean((want == got)[ordered])
    surplus = ordered * ((want == got) - share)
    influence = sum(
        np.bincount(owners[np.broadcast_to(m, want.shape)].ravel(), surplus.ravel(), owners[-1] + 1)
        for m in members
    )
    return np.asarray(share + influence * (owners[-1] + 1) / ordered.sum())


def _unit(vectors: Array) -> Array:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-30))
