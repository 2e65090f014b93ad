"""Texts and pairs of texts, through the model's tokenizer."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sweep.errors import ModelError, SweepError
from sweep.files import read_text
from sweep.workload.samples import processors
from sweep.workload.samples.consumer import Consumer
from sweep.workload.samples.source import Sample, Source, one_each
from sweep.workload.samples.tables import Text, read_texts
from sweep.workload.samples.tokens import IDS, MASK, implied, token_inputs
from sweep.workload.signature import Ports
from sweep.workload.uses import Uses

_TOKENIZER, _SETTINGS, _MODEL = "tokenizer.json", "tokenizer_config.json", "config.json"
VOCABULARIES = (_TOKENIZER, "vocab.txt", "vocab.json")
_SENTENCEPIECE = ("source.spm", "target.spm")
WITH_VOCABULARY = (
    *(_SETTINGS, _MODEL, "special_tokens_map.json", "added_tokens.json", "merges.txt"),
    *_SENTENCEPIECE,
)
MAX_TOKENS = 2**20
_USUAL_LONGEST = 512
_STEP = 8  # So that most samples have some padding, which calibration must see.
_PAD_TOKENS = ("[PAD]", "<pad>", "<|pad|>", "<|endoftext|>", "</s>")


def takes_strings(ports: Ports) -> bool:
    return [port.dtype.kind for port in ports.values()].count("U") == 1


def string_source(files: Sequence[Path], ports: Ports) -> Source:
    """For a model that has its tokenizer inside."""
    port = next(port for port in ports.values() if port.dtype.kind == "U")
    texts, notes = read_texts(files, pairs=False)

    def read(text: Text) -> Sample:
        return Sample(text.where, {port.name: np.full((1,) * len(port.sizes), text.parts[0])})

    return one_each(texts, read, notes)


def text_source(files: Sequence[Path], companions: Mapping[str, Path], model: Consumer) -> Source:
    fed = token_inputs(model.ports)
    fixed = next(filter(None, (model.ports[name].sizes[-1] for name in fed.values())), 0)
    if fixed > MAX_TOKENS:
        raise ModelError(
            f"A text of {fixed} tokens is over the limit of {MAX_TOKENS}. "
            "Choose a smaller size with --dim."
        )
    texts, notes = read_texts(files, pairs=True)
    tokenizer = load_tokenizer(companions)
    longest = fixed or longest_text(tokenizer, model)
    batch = model.ports[fed[IDS]].sizes[:-1]
    one_length = model.one_size or batch not in ((), (None,), (1,))
    step = _STEP if MASK in fed else 1

    def length_of(text: Text) -> int:
        if not (count := len(encode(tokenizer, text, longest)[IDS][0])):
            raise SweepError(f"{text.where} gives no tokens. Leave it out.")
        return fixed or min(longest, math.ceil(count / step) * step)

    def read(positions: Sequence[int]) -> Iterator[Sample]:
        chosen = [texts[position] for position in positions]
        lengths = [length_of(text) for text in chosen]
        for text, length in zip(chosen, lengths, strict=True):
            encoded = encode(tokenizer, text, max(lengths) if one_length else length, "max_length")
            rows = {name: np.array(encoded[part]) for part, name in fed.items() if part in encoded}
            rows |= implied(rows, dict.fromkeys(fed.values(), rows[fed[IDS]].shape), model.ports)
            arrays = {n: a if len(model.ports[n].sizes) > 1 else a[0] for n, a in rows.items()}
            yield Sample(text.where, arrays)

    return Source(len(texts), read, notes)


def load_tokenizer(files: Mapping[str, Path]) -> Any:
    contents: dict[str, object] = {
        name: file.read_bytes() if name in _SENTENCEPIECE else read_text(file)
        for name, file in files.items()
        if name != _MODEL
    }
    settings = processors.read_settings(files[_SETTINGS]) if _SETTINGS in files else {}
    if settings:
        processors.refuse_remote_code(files[_SETTINGS], settings, settings.get("tokenizer_class"))
        processors.refuse_misspelt(files[_SETTINGS], settings, ("padding_side", "truncation_side"))
    # Without its settings, a family's class would put its defaults over those of tokenizer.json.
    is_bare = _TOKENIZER in files and not settings
    config = processors.read_settings(files[_MODEL]) if _MODEL in files and not is_bare else {}
    contents[_MODEL] = {k: config[k] for k in ("model_type", "tokenizer_class") if k in config}
    if not contents[_MODEL]:
        contents[_SETTINGS] = {"tokenizer_class": "TokenizersBackend", **settings}
    main = next(iter(files.values()))
    tokenizer = processors.load("AutoTokenizer", contents, f"{main} is no tokenizer")
    if tokenizer.pad_token is None:
        vocabulary = tokenizer.get_vocab()
        usual = (token for token in _PAD_TOKENS if token in vocabulary)
        tokenizer.pad_token = next(usual, None) or min(vocabulary, key=vocabulary.get, default=None)
    return tokenizer


def longest_text(tokenizer: Any, model: Consumer) -> int:
    """A tokenizer without a length of its own states a huge one."""
    lengths = tokenizer.model_max_length, tokenizer.init_kwargs.get("max_length"), _USUAL_LONGEST
    stated = next(int(n) for n in lengths if isinstance(n, int | float) and 0 < n <= MAX_TOKENS)
    return min(stated, Uses(model.graph).positions() or stated)


def encode(tokenizer: Any, text: Text, length: int, padding: str = "do_not_pad") -> Any:
    with processors.running(f"{text.where} cannot be tokenized", "Leave it out"):
        return tokenizer(
            *([part] for part in text.parts),
            max_length=length,
            truncation=True,
            padding=padding,
            return_attention_mask=True,
            return_token_type_ids=True,
        )
