"""A workload's samples, in the form that its pipeline takes."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from sweep.errors import ModelError, SweepError, listed
from sweep.files import stamp
from sweep.graph.load import read_graph
from sweep.workload import npz
from sweep.workload.pipelines.layout import NEW_TOKENS, Kind, Layout
from sweep.workload.samples import text
from sweep.workload.samples.consumer import Consumer
from sweep.workload.samples.feeds import Spool, from_program
from sweep.workload.samples.load import from_files, in_order, store_given
from sweep.workload.samples.readers import Medium, medium_of, own_files, sample_files
from sweep.workload.samples.source import Sample, Source, chosen, one_each
from sweep.workload.samples.store import Samples
from sweep.workload.samples.tables import Text, read_texts
from sweep.workload.samples.tokens import IDS, MASK
from sweep.workload.usercode import packed

_STRETCHES, _LEAD_IN = 20, 256
"""A stream is scored in so many stretches, each after up to so many of the chunks before it."""


def _consumer(layout: Layout, preprocessor: Path | None) -> Consumer:
    file = next(iter(layout.models.values()))
    return Consumer(read_graph(file.path), file, layout.dims, preprocessor)


def vocabulary_of(layout: Layout, preprocessor: Path | None) -> dict[str, Path]:
    """The files that turn its tokens into text. None where it has no tokens."""
    if layout.kind not in (Kind.SPEECH, Kind.GENERATION):
        return {}
    is_given = preprocessor and (preprocessor.is_dir() or preprocessor.name in text.VOCABULARIES)
    model = _consumer(layout, preprocessor if is_given else None)
    return model.companions("text", text.VOCABULARIES, text.WITH_VOCABULARY)


def load_samples(layout: Layout, given: Path | Spool, preprocessor: Path | None) -> Samples:
    notes: list[str] = []
    stored = partial(store_given, given=given, graph=None, notes=notes)
    if layout.kind is Kind.OWN:
        return stored(_as_given(given, notes))
    model = _consumer(layout, preprocessor)
    if layout.kind is Kind.STREAM:
        return _by_time(stored(_stretches(in_order(given, model, notes), layout)))
    assert isinstance(given, Path)
    if medium_of(given) is Medium.TEXT:
        files, vocabulary = sample_files(given), vocabulary_of(layout, preprocessor)
        return stored(chosen(_prompts(files, vocabulary, layout, model), notes))

    def keep(feeds: Iterator[Sample]) -> Samples:
        return stored(_not_silent(feeds, given, notes) if layout.kind is Kind.SPEECH else feeds)

    return from_files(given, model, notes, keep, purpose=layout.kind)


def _prompts(
    files: Sequence[Path], vocabulary: dict[str, Path], layout: Layout, model: Consumer
) -> Source:
    if others := set(model.ports) - {IDS, MASK} if layout.settings["encoder"] else ():
        raise ModelError(
            f"{model.file.source} takes '{min(others)}', and the samples are text. Give it clips "
            "or images, as it needs."
        )
    tokenizer, (texts, notes) = text.load_tokenizer(vocabulary), read_texts(files, pairs=False)
    longest = layout.longest_prompt or text.longest_text(tokenizer, model)
    answer = "" if layout.settings["encoder"] else f" beside {layout.settings[NEW_TOKENS]} new ones"
    fewer = f", or lower --dim {NEW_TOKENS}=N" if answer else ", or leave it out"

    def read(prompt: Text) -> Sample:
        ids = np.array(text.encode(tokenizer, prompt, text.MAX_TOKENS)[IDS], np.int64)
        if not 0 < ids.size <= longest:
            raise SweepError(
                f"{prompt.where} has {ids.size} tokens, and the model's context holds 1 to "
                f"{longest}{answer}. Shorten it{fewer}."
            )
        return Sample(prompt.where, {IDS: ids, MASK: np.ones_like(ids)})

    return one_each(texts, read, notes)


def _not_silent(clips: Iterable[Sample], given: Path, notes: list[str]) -> Iterator[Sample]:
    """A model makes words up for silence, and any change makes it make up others."""
    silent, has_heard = [], False
    for clip in clips:
        if any(np.ptp(array) for array in clip.arrays.values() if array.dtype.kind == "f"):
            has_heard = True
            yield clip
        else:
            silent.append(Path(clip.where).name)
    if silent and not has_heard:
        raise SweepError(f"Every clip in {given} is silent. Give recordings of speech.")
    if silent:
        notes.append(f"Left out, since they are silent: {listed(silent, most=3)}.")


def _stretches(chunks: Iterable[Sample], layout: Layout) -> Iterator[Sample]:
    """An error in the state builds up, so each stretch is run with the chunks that lead to it."""
    stream = list(chunks)
    names = [name for name in stream[0].arrays if name not in layout.settings["empty"]]
    length = math.ceil(len(stream) / _STRETCHES)
    for start in range(0, len(stream), length):
        fed = stream[max(0, start - _LEAD_IN) : start + length]
        if any(c.arrays[n].shape != fed[0].arrays[n].shape for c in fed for n in names):
            raise SweepError(f"The chunks from {fed[0].where} on differ in size. Give them one.")
        arrays = {name: np.stack([chunk.arrays[name] for chunk in fed]) for name in names}
        yield Sample(stream[start].where, arrays | {"lead_in": np.array(min(start, _LEAD_IN))})


def _by_time(samples: Samples) -> Samples:
    """The end of the stream is held out, so that none of its chunks leads in to a choice."""
    files = tuple(sorted(samples.files))
    # The first stretches have a state that is still nearly empty, so they do not calibrate.
    start, end = len(samples.search), len(files) - len(samples.held_out)
    return replace(
        samples, search=files[:start], calibration=files[start:end], held_out=files[end:]
    )


def _as_given(given: Path | Spool, notes: list[str]) -> Iterator[Sample]:
    """For the user's own function: what theirs yields, a line of text, arrays, or a file's path."""
    if samples := from_program(given, None, notes):
        return samples
    assert isinstance(given, Path)
    if given.is_file() and medium_of(given) is Medium.TEXT:
        texts, _ = read_texts([given], pairs=False)
        source = one_each(texts, lambda line: Sample(line.where, packed(line.parts[0])))
    elif given.suffix.lower() == ".npz":
        source = _rows(given)
    else:
        source = one_each(own_files(given, notes), _whole_file)
    return chosen(source, notes)


def _rows(file: Path) -> Source:
    arrays = npz.load_saved(file)
    if len(counts := {array.shape[:1] for array in arrays.values()}) != 1 or () in counts:
        raise SweepError(f"The arrays of {file} differ in their first axis. Give one a sample.")

    def row(n: int) -> Sample:
        return Sample(f"{file}, index {n}", {name: a[n : n + 1] for name, a in arrays.items()})

    return one_each(range(counts.pop()[0]), row)


def _whole_file(file: Path) -> Sample:
    if file.suffix.lower() == ".npz":
        return Sample(str(file), npz.load_saved(file))
    # A file that has changed is another sample.
    return Sample(str(file), packed(str(file)) | {"stamp": np.array(stamp(file)[1:3])})
