"""Greedy generation, token by token: from a prompt, or from what an encoder makes of its input.

The sample has the encoder's inputs, or else the prompt's `input_ids`. If it has `follow`, the
model is fed those tokens whatever it picks itself, and `start` then replaces the first ones.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]


def run(
    sessions: Mapping[str, Any],
    sample: Mapping[str, np.ndarray],
    *,
    encoder: str | None,
    decoders: Sequence[str],
    start: Sequence[Sequence[int]],
    ends: Sequence[int],
    never: Sequence[int],
    never_first: Sequence[int],
    new_tokens: int,
    types: Mapping[str, Mapping[str, str]],
    empty: Mapping[str, Sequence[int]],
    returned: Mapping[str, str],
) -> Arrays:
    """The tokens that it picked, and by how much each led the next best.

    `decoders` are the one for the first call and the one for later calls, which may be the same.
    `start` has the choices for each token that begins the text, such as its language.
    `types` has the inputs of each model, `empty` the shape of each cache before the first call,
    and `returned` the input that each output goes back into.
    """
    first, later = (_Model(sessions[name], types[name], returned) for name in decoders)
    blank = {name: np.zeros(shape, np.float32) for name, shape in empty.items()}
    if encoder:
        blank |= _encoded(_Model(sessions[encoder], types[encoder], returned), sample)
    tokens = [] if encoder else sample["input_ids"].ravel().tolist()
    for place, choices in enumerate(start):
        best = first.step(dict(blank), tokens, 0)[choices].argmax() if len(choices) > 1 else 0
        tokens.append(int(sample["start"][place]) if "start" in sample else choices[int(best)])
    begun, follow, known = len(tokens), sample.get("follow"), dict(blank)
    picks, leads, cached = [], [], 0
    for step in range(new_tokens if follow is None else len(follow)):
        scores = (later if step else first).step(known, tokens, cached)
        cached = len(tokens) if later.has_cache else 0
        scores[[*never, *(() if step else never_first)]] = -np.inf
        picks.append(pick := int(scores.argmax()))
        highest, scores[pick] = scores[pick], -np.inf
        leads.append(highest - scores.max())
        tokens.append(pick if follow is None else int(follow[step]))
        if follow is None and pick in ends:
            break
    if keep := getattr(first.session, "keep", None):  # One call shows the layers every token.
        keep(first.feed(blank, tokens[:-1], 0))
    return {
        "start": np.array(tokens[begun - len(start) : begun], np.int64),
        "tokens": np.array(picks, np.int64),
        "leads": np.array(leads, np.float32),
    }


class _Model:
    def __init__(self, session: Any, types: Mapping[str, str], returned: Mapping[str, str]) -> None:
        self.session, self.types, self.returned = session, types, returned
        self.outputs = [output.name for output in session.get_outputs()]
        self.has_cache = not types.keys().isdisjoint(returned.values())

    def call(self, known: Arrays, feed: Arrays, main: str) -> np.ndarray:
        """Its main output. The caches that it returns go into `known`."""
        found = dict(zip(self.outputs, self.session.run(None, feed), strict=True))
        # A merged decoder hands the encoder's cache back empty, once it has been given it.
        known |= {self.returned[n]: a for n, a in found.items() if n in self.returned and a.size}
        return np.asarray(found.get(main, found[self.outputs[0]]))

    def step(self, known: Arrays, tokens: list[int], cached: int) -> np.ndarray:
        """The scores for the next token."""
        logits = self.call(known, self.feed(known, tokens, cached), "logits")
        return np.array(logits.reshape(-1, logits.shape[-1])[-1], np.float32)

    def feed(self, known: Arrays, tokens: list[int], cached: int) -> Arrays:
        return self.typed(known | decoder_inputs(tokens, cached))

    def typed(self, values: Mapping[str, Any]) -> Arrays:
        return {name: np.asarray(values[name], kind) for name, kind in self.types.items()}


def decoder_inputs(tokens: list[int], cached: int) -> dict[str, Any]:
    """All that a decoder may ask for about the tokens which its cache lacks."""
    new, places, mask = tokens[cached:], range(cached, len(tokens)), [[1] * len(tokens)]
    return {
        **dict.fromkeys(("input_ids", "decoder_input_ids"), (new,)),
        **dict.fromkeys(("attention_mask", "decoder_attention_mask"), mask),
        "position_ids": [places],
        "cache_position": places,
        "token_type_ids": [[0] * len(new)],
        "use_cache_branch": [cached > 0],
        "num_logits_to_keep": 1,
    }


def _encoded(encoder: _Model, sample: Mapping[str, np.ndarray]) -> Arrays:
    known: Arrays = {}
    states = encoder.call(known, encoder.typed(sample), "last_hidden_state")
    mask = sample.get("attention_mask", np.ones(states.shape[:2], np.int64))
    return known | {"encoder_hidden_states": states, "encoder_attention_mask": mask}
