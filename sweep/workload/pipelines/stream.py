"""A model whose outputs come back as its inputs, fed chunk by chunk from an empty state.

The sample has each input's chunks along a first axis. The first `lead_in` of them, if it has
that, only bring the state up to date.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


def run(
    sessions: Mapping[str, Any],
    sample: Mapping[str, np.ndarray],
    *,
    empty: Mapping[str, tuple[Sequence[int], str]],
    returned: Mapping[str, str],
) -> dict[str, np.ndarray]:
    """The outputs of the chunks, one after another.

    `empty` has each state's shape and type, and `returned` the input that an output goes into.
    """
    (session,) = sessions.values()
    state = {name: np.zeros(shape, kind) for name, (shape, kind) in empty.items()}
    data = [each.name for each in session.get_inputs() if each.name not in state]
    names = [each.name for each in session.get_outputs()]
    answers: dict[str, list[np.ndarray]] = {name: [] for name in names}
    for number in range(len(sample[data[0]])):
        feed = state | {name: sample[name][number, ...] for name in data}
        outputs = dict(zip(names, session.run(None, feed), strict=True))
        state = {returned[name]: outputs[name] for name in returned}
        if number >= sample.get("lead_in", 0):
            for name, found in answers.items():
                found.append(np.atleast_1d(outputs[name]))
            if keep := getattr(session, "keep", None):
                keep(feed)
    return {name: np.concatenate(found) for name, found in answers.items()}
