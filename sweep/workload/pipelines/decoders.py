"""The settings of `generation.py`, from the graphs and the configuration files of an export."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from sweep.errors import ModelError, quoted
from sweep.graph.load import read_graph
from sweep.workload.caches import head_size
from sweep.workload.pipelines.generation import decoder_inputs
from sweep.workload.pipelines.layout import NEW_TOKENS, OWN_PIPELINE, Kind, Layout
from sweep.workload.samples.processors import read_settings, running
from sweep.workload.signature import Port, ports_of
from sweep.workload.uses import Uses

_GENAI = "genai_config.json"
CONFIGS = ("config.json", _GENAI, "generation_config.json")
"""A later one goes over an earlier."""
_FROM_THE_ENCODER = ("encoder_hidden_states", "encoder_attention_mask")
_CONTEXTS = ("max_target_positions", "max_position_embeddings", "n_positions", "context_length")
_AFTER_A_PROMPT, _AFTER_AN_ENCODER, _OF_A_CLIP = 32, 128, 224
"""New tokens at most. The last is what Whisper itself allows for its 30 s."""

Config = Mapping[str, Any]


def is_cache(name: str) -> bool:
    return name.startswith("past")


def configuration(files: Mapping[str, Path]) -> dict[str, Any]:
    config: dict[str, Any] = {}
    for name in (name for name in CONFIGS if name in files):
        found = read_settings(files[name])
        if name == _GENAI and isinstance(model := found.get("model"), dict):
            found = model | (model["decoder"] if isinstance(model.get("decoder"), dict) else {})
        config |= {key: value for key, value in found.items() if value is not None}
    return config


def with_generation(layout: Layout, has_encoder: bool, dims: Mapping[str, int]) -> Layout:
    graphs = {name: read_graph(file.path) for name, file in layout.models.items()}
    ports = {name: ports_of(graph, {}) for name, graph in graphs.items()}
    outputs = {value.name for graph in graphs.values() for value in graph.graph.output}
    decoders, config = list(graphs)[has_encoder:], configuration(layout.companions)
    caches = {n: (port, d) for d in decoders for n, port in ports[d].items() if is_cache(n)}
    returned = {out: name for name in caches for out in _returns_of(name) if out in outputs}
    known = {*decoder_inputs([], 0), *returned.values(), *_FROM_THE_ENCODER * has_encoder}
    sources = {name: file.source for name, file in layout.models.items()}
    for name in decoders:
        _require_known([each for each in ports[name] if each not in known], sources[name])
    if layout.kind is Kind.SPEECH and not has_encoder:
        raise _unknown(sources[decoders[0]], "has no encoder_model.onnx beside it to take audio")
    uses = {name: Uses(graphs[name]) for name in decoders}
    try:
        start = list(_start(config)) if has_encoder else []
        context = next((int(config[key]) for key in _CONTEXTS if key in config), None)
        tokens = _special_tokens(config)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        why = f"has no usable {' or '.join(CONFIGS[::2])} beside it"
        raise _unknown(sources[decoders[0]], f"{why} ({type(error).__name__}: {error})") from error
    usual = _AFTER_AN_ENCODER if has_encoder else _AFTER_A_PROMPT
    new_tokens = dims.get(NEW_TOKENS, _OF_A_CLIP if layout.kind is Kind.SPEECH else usual)
    new_tokens = max(1, min(new_tokens, context - (len(start) or 1) if context else new_tokens))
    settings = tokens | {
        "encoder": next(iter(graphs)) if has_encoder else None,
        "decoders": [decoders[0], decoders[-1]],
        "start": start,
        NEW_TOKENS: new_tokens,
        "types": {c: {n: port.dtype.name for n, port in own.items()} for c, own in ports.items()},
        "empty": {n: _empty(port, uses[d], config, sources[d]) for n, (port, d) in caches.items()},
        "returned": returned,
    }
    longest = context and (context if has_encoder else context - new_tokens)
    return replace(layout, settings=settings, longest_prompt=longest)


def _returns_of(cache: str) -> tuple[str, str]:
    return cache.replace("past_key_values", "present", 1), cache.replace("past", "present", 1)


def _require_known(inputs: list[str], source: str) -> None:
    if set(inputs) & set(_FROM_THE_ENCODER):
        why = "reads an encoder's output. Name the folder that has encoder_model.onnx too"
        raise ModelError(f"{source} {why}, or {OWN_PIPELINE}.")
    if inputs:
        raise _unknown(source, f"takes {quoted(inputs)}, which sweep cannot fill")


def _unknown(source: str, why: str) -> ModelError:
    return ModelError(f"{source} {why}. Export it with Optimum, or {OWN_PIPELINE}.")


def _special_tokens(config: Config) -> dict[str, list[int]]:
    banned = [words[0] for words in config.get("bad_words_ids", ()) if len(words) == 1]
    return {
        "ends": _numbers(config.get("eos_token_id", ())),
        "never": _numbers([*config.get("suppress_tokens", ()), *banned]),
        "never_first": _numbers(config.get("begin_suppress_tokens", ())),
    }


def _numbers(given: Any) -> list[int]:
    return [int(each) for each in (given if isinstance(given, list | tuple) else [given])]


def _start(config: Config) -> Iterator[list[int]]:
    """The choices for each token that the decoder begins with."""
    yield _numbers(config["decoder_start_token_id"])
    if (languages := config.get("lang_to_id")) and config.get("is_multilingual", True):
        named = config.get("language")
        yield _numbers(languages[_language_token(named)] if named else sorted(languages.values()))
        yield _numbers(config["task_to_id"][config.get("task", "transcribe")])
    elif "no_timestamps_token_id" not in config:
        yield from (_numbers(token) for _, token in config.get("forced_decoder_ids", ()))
    for key in ("forced_bos_token_id", "no_timestamps_token_id"):
        yield from [_numbers(config[key])] if key in config else ()


def _language_token(language: str) -> str:
    """It may be given as that token, as its code, or by its name."""
    code = language.strip("<|>").lower()
    with running("Cannot look up Whisper's languages", "Give `language` as a code, such as en"):
        codes = import_module("transformers.models.whisper.tokenization_whisper").TO_LANGUAGE_CODE
    return f"<|{codes.get(code, code)}|>"


def _empty(port: Port, uses: Uses, config: Config, source: str) -> list[int]:
    """A cache grows along its last axis but one."""
    axes, sizes = port.axes or (), list(port.least_shape)
    if len(axes) > 3 and not axes[-2].is_open:
        raise _unknown(source, f"has a cache of fixed length, '{port.name}'")
    if len(axes) > 1 and axes[-2].is_open:
        sizes[-2] = 0
    if axes and axes[-1].is_open:
        stated = config.get("head_size") or config.get("head_dim") or head_size(axes[-1], uses)
        if not isinstance(stated, int):
            raise _unknown(source, f"does not state the size of a head in '{port.name}'")
        sizes[-1] = stated
    return sizes
