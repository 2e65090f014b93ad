"""Speech to text in one pass: the best token of each frame. The tokenizer merges the repeats."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def run(sessions: Mapping[str, Any], sample: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    (session,) = sessions.values()
    feed = {each.name: sample[each.name] for each in session.get_inputs()}
    logits = session.run(None, feed)[0]
    return {"tokens": logits[0].argmax(axis=-1), session.get_outputs()[0].name: logits}
