"""The inputs that take a tokenizer's arrays, and the values of those that follow from the rest."""

import re
from collections.abc import Mapping

import numpy as np

from sweep.workload.signature import Ports, unclear

IDS, MASK, TYPES, POSITIONS = "input_ids", "attention_mask", "token_type_ids", "position_ids"
# What other exporters call the arrays of the Transformers library. "ids" is in the others' names.
_SPELLINGS = {
    POSITIONS: "position",
    TYPES: "type|segment",
    MASK: r"(?<!padding_)mask",
    IDS: r"(input_?)?(word_?|token_?)?ids|tokens",
}


def token_inputs(ports: Ports) -> dict[str, str]:
    """The input that each of a tokenizer's arrays feeds."""
    fed = _by_spelling(ports)
    rows = [
        port
        for name, port in ports.items()
        if name not in fed.values() and port.dtype.kind in "iu"
        if len(port.sizes) in (1, 2) and port.sizes[-1] != 1
    ]
    if IDS not in fed and len(rows) == 1:
        fed[IDS] = rows.pop().name
    if IDS not in fed or any(len(port.sizes) == 2 for port in rows):
        raise unclear("text", ports)
    return fed


def implied(
    given: Mapping[str, np.ndarray], shapes: Mapping[str, tuple[int, ...]], ports: Ports
) -> dict[str, np.ndarray]:
    """A mask of ones, token types of 0 and positions, for the sequences that `given` holds."""
    fed = _by_spelling(ports)
    lengths = {array.shape[:rank] for array in given.values() for rank in (1, 2)}
    lacking = {part: n for part, n in fed.items() if n not in given and shapes[n] in lengths}
    arrays = {}
    for part, name in lacking.items():
        ones = np.ones(shapes[name], np.int64)
        mask = given.get(fed.get(MASK, ""), ones)
        if part != IDS and mask.shape == ones.shape:
            values = {MASK: ones, TYPES: ones - 1, POSITIONS: np.maximum(mask.cumsum(-1) - 1, 0)}
            arrays[name] = values[part].astype(ports[name].dtype)
    return arrays


def _by_spelling(ports: Ports) -> dict[str, str]:
    free = [name for name, port in ports.items() if len(port.sizes) in (1, 2)]
    fed = {part: part for part in _SPELLINGS if part in free}
    for part, spelling in _SPELLINGS.items():
        left = [name for name in free if name not in fed.values()]
        if len(found := [name for name in left if re.search(spelling, name.lower())]) == 1:
            fed.setdefault(part, found[0])
    return fed
