"""Telling a workload from a list of models, and finding its components."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePath

from sweep.errors import ModelError, SweepError
from sweep.graph.load import read_graph
from sweep.workload import hub
from sweep.workload.pipelines import decoders
from sweep.workload.pipelines.layout import OWN_PIPELINE, Kind, Layout, Pipeline, built_in
from sweep.workload.pipelines.states import stream_settings
from sweep.workload.samples.consumer import beside
from sweep.workload.samples.feeds import Spool, name_of
from sweep.workload.samples.processors import CONFIGS, read_settings
from sweep.workload.samples.readers import Medium, medium_of
from sweep.workload.samples.text import VOCABULARIES, WITH_VOCABULARY
from sweep.workload.sources import ModelFile, fetch, hub_address

_ENCODER, _MERGED, _FIRST, _LATER = _SEVERAL = (
    *("encoder_model", "decoder_model_merged", "decoder_model", "decoder_with_past_model"),
)
_COMPANIONS = (
    *(*decoders.CONFIGS, *CONFIGS, *VOCABULARIES, *WITH_VOCABULARY, "normalizer.json"),
    *("tokenizer.model", "spiece.model", "sentencepiece.bpe.model"),
    *("chat_template.jinja", "chat_template.json", "ort_config.json", "quantize_config.json"),
)
"""By name, since the user's samples may lie in the same folder, and must not be shipped."""
_WRITES_TEXT = re.compile(r"(ForCausalLM|LMHeadModel|ForCTC)$")
_SUBFOLDER = "onnx"


def is_workload(source: str, samples: Path | Spool | None) -> bool:
    """Whether a built-in pipeline is meant. What cannot be read is left to its cell to report."""
    with suppress(SweepError, OSError):
        if samples is None:
            return False
        if (medium := medium_of(samples)) is None:
            return stream_settings(fetch(source), samples, {}) is not None
        _, models = _models_in(source)
        if not models.keys().isdisjoint(_SEVERAL):
            return True
        return medium is not Medium.IMAGES and _writes_text(_only(source, models), bool(models))
    return False


def layout_of(
    source: str, pipeline: Pipeline, samples: Path | Spool, dims: Mapping[str, int]
) -> Layout:
    """Raises ModelError, with what is missing, where no built-in pipeline can run it."""
    if pipeline.function:
        files = [fetch(each) for each in pipeline.sources]
        found = beside(files[0], _COMPANIONS, levels=1)
        found = {n: f for n, f in found.items() if n != "config.json" or _describes_a_model(f)}
        return Layout(Kind.OWN, _by_stem(files), pipeline.function, companions=found)
    if (medium := medium_of(samples)) is None:
        if (settings := stream_settings(file := fetch(source), samples, dims)) is None:
            what = name_of(samples)
            raise ModelError(f"{what} is no stream of chunks for {source} at these sizes.")
        return Layout(Kind.STREAM, _by_stem([file]), built_in("stream"), settings, dims=dims)
    subfolder, models = _models_in(source)
    names = _roles(source, models)
    files = [fetch(models[name]) for name in names] or [_only(source, models)]
    is_nested = Path(files[0].source).parent.name == _SUBFOLDER
    used = {Path(file.source) for file in files}
    layout = Layout(
        Kind.SPEECH if medium is Medium.AUDIO else Kind.GENERATION,
        _by_stem(files),
        built_in("ctc"),
        subfolder=subfolder,
        companions=beside(files[0], _COMPANIONS, levels=2 if is_nested else 1),
        unused=tuple(p for p in map(Path, models.values()) if p.is_absolute() and p not in used),
    )
    if medium is Medium.AUDIO and not names:
        return layout
    generating = replace(layout, function=built_in("generation"))
    return decoders.with_generation(generating, _ENCODER in names, dims)


def _describes_a_model(config: Path) -> bool:
    """An application's own file has that name too, and may hold its secrets."""
    with suppress(SweepError):
        return "model_type" in read_settings(config)
    return False


def _models_in(source: str) -> tuple[str, dict[str, str]]:
    """Where a folder or a repository has its models, and their sources by stem. A file has none."""
    found: dict[PurePath, str] = {}
    if (address := hub_address(source)) and not address.file:
        found = {PurePath(f): f"hf:{replace(address, file=f)}" for f in hub.onnx_files(address)}
    elif os.path.isdir(source):  # noqa: PTH112 (never raises)
        files = (*Path(source).glob("*.onnx"), *Path(source, _SUBFOLDER).glob("*.onnx"))
        found = {file.relative_to(source): str(file) for file in sorted(files)}
    for folder in ("", _SUBFOLDER):
        if models := {
            file.stem: each for file, each in found.items() if file.parent.name == folder
        }:
            return folder, models
    return "", {}


def _only(source: str, models: Mapping[str, str]) -> ModelFile:
    """The plain model, where there are quantized ones beside it."""
    return fetch(models.get("model", source))


def _writes_text(file: ModelFile, in_folder: bool) -> bool:
    """A file that is named by itself stays a model, unless text could not feed its cache."""
    graph = read_graph(file.path)
    if all(output.name != "logits" for output in graph.graph.output):
        return False
    if any(map(decoders.is_cache, (each.name for each in graph.graph.input))):
        return True
    config = decoders.configuration(beside(file, decoders.CONFIGS)) if in_folder else {}
    return any(_WRITES_TEXT.search(str(name)) for name in config.get("architectures") or ())


def _roles(source: str, models: Mapping[str, str]) -> list[str]:
    """As Optimum chooses: the merged decoder, where there is one. Empty for a single model."""
    if models.keys().isdisjoint(_SEVERAL):
        return []
    decoding = [_MERGED] if _MERGED in models else [n for n in (_FIRST, _LATER) if n in models]
    if not decoding or (decoding == [_LATER] and _ENCODER in models):
        raise ModelError(
            f"{source} has an encoder, and neither {_MERGED}.onnx nor {_FIRST}.onnx. Export it "
            f"whole, name the one file to tune, or {OWN_PIPELINE}."
        )
    return [_ENCODER] * (_ENCODER in models) + decoding


def _by_stem(files: Sequence[ModelFile]) -> dict[str, ModelFile]:
    found: dict[str, ModelFile] = {}
    for file in files:
        if (other := found.setdefault(file.path.stem, file)) != file:
            raise ModelError(
                f"{other.source} and {file.source} have one name, by which a pipeline could not "
                "tell them apart. Rename one."
            )
        if "=" in file.path.stem:
            raise ModelError(f"A flag could not name the component {file.path.name}. Rename it.")
    return found
