"""Text, a line a sample, through the model's tokenizer."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from sweep.errors import ModelError, SweepError
from sweep.files import read_text
from sweep.models.samples.consumer import Consumer
from sweep.models.samples.signature import Ports
from sweep.models.samples.source import Sample, Source, one_each
from sweep.models.uses import Uses

if TYPE_CHECKING:
    from tokenizers import Encoding, Tokenizer

TOKENIZER = "tokenizer.json"
_LONGEST = 512
_STEP = 8  # So that most samples have some padding, which calibration must see.
_PAD_TOKENS = ("[PAD]", "<pad>", "<|pad|>", "<|endoftext|>", "</s>")
_CONVENTIONS = {
    "ids": ("input_ids", r"(input_?)?(word_?|token_?)?ids|tokens"),
    "attention_mask": ("attention_mask", r"(?<!padding_)mask"),
    "type_ids": ("token_type_ids", "type|segment"),
    "positions": ("position_ids", "position"),
}


def takes_strings(ports: Ports) -> bool:
    return [port.dtype.kind for port in ports.values()].count("U") == 1


def string_source(files: Sequence[Path], ports: Ports) -> Source:
    """For a model that has its tokenizer inside."""
    port = next(port for port in ports.values() if port.dtype.kind == "U")
    lines, shape = _lines(files), (1,) * len(port.sizes)
    return one_each(
        len(lines), lambda n: Sample(lines[n][0], {port.name: np.full(shape, lines[n][1])})
    )


def text_source(files: Sequence[Path], tokenizer_file: Path, model: Consumer) -> Source:
    fed, lines = token_inputs(model.ports), _lines(files)
    tokenizer = _tokenizer(tokenizer_file)
    padding = _padding(tokenizer)
    fixed = next(filter(None, (model.ports[name].sizes[-1] for name in fed.values())), None)
    longest = fixed or _longest(tokenizer, model)
    tokenizer.no_padding()
    tokenizer.enable_truncation(longest)
    batch = model.ports[fed["ids"]].sizes[:-1]
    one_length = model.one_size or batch not in ((), (None,), (1,))
    step = _STEP if "attention_mask" in fed else 1

    def read(positions: Sequence[int]) -> Iterator[Sample]:
        encodings = [_encode(tokenizer, *lines[position]) for position in positions]
        lengths = [fixed or min(longest, math.ceil(len(e) / step) * step) for e in encodings]
        for position, encoding, length in zip(positions, encodings, lengths, strict=True):
            encoding.pad(max(lengths) if one_length else length, **padding)
            arrays = {name: _array(encoding, part) for part, name in fed.items()}
            shaped = {
                n: a[np.newaxis] if len(model.ports[n].sizes) > 1 else a for n, a in arrays.items()
            }
            yield Sample(lines[position][0], shaped)

    return Source(len(lines), read)


def token_inputs(ports: Ports) -> dict[str, str]:
    """The input that each part of an encoding feeds, by the names that exporters give them."""
    free = [name for name, port in ports.items() if len(port.sizes) in (1, 2)]
    fed = {part: usual for part, (usual, _) in _CONVENTIONS.items() if usual in free}
    for part, (_, hint) in reversed(_CONVENTIONS.items()):  # "ids" is in the others' names too.
        left = [name for name in free if name not in fed.values()]
        if len(found := [name for name in left if re.search(hint, name.lower())]) == 1:
            fed.setdefault(part, found[0])
    rows = [name for name in free if name not in fed.values() and ports[name].dtype.kind in "iu"]
    rows = [name for name in rows if ports[name].sizes[-1] != 1]
    if "ids" not in fed and len(rows) == 1:
        fed["ids"] = rows.pop()
    if "ids" not in fed or any(len(ports[name].sizes) == 2 for name in rows):
        raise ModelError(
            f"It is not clear how text feeds the inputs {', '.join(list(ports)[:8])}. "
            "Make the inputs in --samples FILE.py:FUNCTION, or save them in an .npz file."
        )
    return fed


def _lines(files: Sequence[Path]) -> list[tuple[str, str]]:
    """The place and the text of each line that is not blank."""
    return [
        (f"{file}, line {number}", text)
        for file in files
        for number, line in enumerate(read_text(file).split("\n"), 1)
        if (text := line.strip())
    ]


def _tokenizer(file: Path) -> "Tokenizer":
    try:
        from tokenizers import Tokenizer
    except ImportError as error:  # Python 3.11 on Windows ARM64 does not get it by default.
        raise SweepError(
            "Text samples need the tokenizers package. Run `pip install --no-deps tokenizers`."
        ) from error

    text = read_text(file)
    try:
        tokenizer: Tokenizer = Tokenizer.from_str(text)
    except Exception as error:  # The library raises nothing narrower.
        raise SweepError(
            f"{file} is no tokenizer ({error}). Give --preprocessor the model's {TOKENIZER}."
        ) from error
    return tokenizer


def _encode(tokenizer: "Tokenizer", where: str, text: str) -> "Encoding":
    try:
        encoding: Encoding = tokenizer.encode(text)
    except Exception as error:
        raise SweepError(f"{where} cannot be tokenized ({error}). Leave it out.") from error
    if not len(encoding):
        raise SweepError(f"{where} gives no tokens. Leave it out.")
    return encoding


def _padding(tokenizer: "Tokenizer") -> dict[str, int | str]:
    if stated := tokenizer.padding:
        return {key: stated[key] for key in ("pad_id", "pad_type_id", "direction")}
    ids = (tokenizer.token_to_id(token) for token in _PAD_TOKENS)
    return {"pad_id": next((found for found in ids if found is not None), 0)}


def _longest(tokenizer: "Tokenizer", model: Consumer) -> int:
    stated: int = (tokenizer.truncation or {}).get("max_length", _LONGEST)
    return min(stated, Uses(model.graph).positions() or stated)


def _array(encoding: "Encoding", part: str) -> np.ndarray:
    if part == "positions":
        return np.asarray(np.maximum(np.cumsum(encoding.attention_mask) - 1, 0))
    return np.array(getattr(encoding, part), np.int64)
