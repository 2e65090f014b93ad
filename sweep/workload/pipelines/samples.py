"""A workload's samples, in the form that its pipeline takes."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from sweep import cache
from sweep.errors import ModelError, SweepError
from sweep.files import stamp
from sweep.graph.load import read_graph
from sweep.workload import npz
from sweep.workload.pipelines.layout import NEW_TOKENS, Kind, Layout
from sweep.workload.samples import Provenance, prepare, text
from sweep.workload.samples.consumer import Consumer
from sweep.workload.samples.feeds import Spool
from sweep.workload.samples.load import at_least_one, chosen, in_order, readers_key
from sweep.workload.samples.readers import Medium, medium_of, reader_for, sample_files
from sweep.workload.samples.source import Sample, Source, files_under, one_each
from sweep.workload.samples.store import Samples, recall, store
from sweep.workload.samples.tables import read_texts
from sweep.workload.samples.tokens import IDS, MASK
from sweep.workload.signature import ports_of
from sweep.workload.usercode import UserFunction, packed

_STRETCHES, _LEAD_IN = 20, 256
"""A stream is scored in so many stretches, each after up to so many of the chunks before it."""
_MOST_NAMED = 3


def consumer_of(layout: Layout, preprocessor: Path | None) -> Consumer:
    graph = read_graph((file := next(iter(layout.models.values()))).path)
    return Consumer(graph, file, layout.dims, ports_of(graph, layout.dims), preprocessor, False)


def vocabulary_of(layout: Layout, preprocessor: Path | None) -> dict[str, Path]:
    """The files that turn its tokens into text. None where it has no tokens."""
    if layout.kind not in (Kind.SPEECH, Kind.GENERATION):
        return {}
    is_given = preprocessor and (preprocessor.is_dir() or preprocessor.name in text.VOCABULARIES)
    model = consumer_of(layout, preprocessor if is_given else None)
    return model.companions("text", text.VOCABULARIES, text.WITH_VOCABULARY)


def load_samples(layout: Layout, given: Path | Spool, preprocessor: Path | None) -> Samples:
    notes: list[str] = []

    def stored(samples: Iterable[Sample]) -> Samples:
        few = prepare.within_limits(samples, notes)
        return store(at_least_one(few, str(given)), None, Provenance.SAMPLES, notes)

    if layout.kind is Kind.OWN:
        return stored(_as_given(given, notes))
    model = consumer_of(layout, preprocessor)
    if layout.kind is Kind.STREAM:
        return _by_time(stored(_stretches(in_order(given, model, notes), layout)))
    assert isinstance(given, Path)
    if medium_of(given) is Medium.TEXT:
        files, vocabulary = sample_files(given), vocabulary_of(layout, preprocessor)
        return stored(chosen(_prompts(files, vocabulary, layout, model), notes))
    reader = reader_for(given, model)

    def decoded() -> Samples:
        feeds = prepare.batched_and_fitted(chosen(reader.open(), notes), model.ports)
        return stored(_not_blank(prepare.completed(feeds, model, notes), layout, given, notes))

    notes += reader.notes
    stamps = [stamp(file) for file in reader.files]
    return recall(cache.key(readers_key(), stamps, notes, model.ports, layout.kind), decoded)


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

    def read(position: int) -> Sample:
        prompt = texts[position]
        ids = np.array(text.encode(tokenizer, prompt, text.MAX_TOKENS)[IDS], np.int64)
        if not 0 < ids.size <= longest:
            raise SweepError(
                f"{prompt.where} has {ids.size} tokens, and the model's context holds 1 to "
                f"{longest}{answer}. Shorten it{fewer}."
            )
        return Sample(prompt.where, {IDS: ids, MASK: np.ones_like(ids)})

    return one_each(len(texts), read, notes)


def _not_blank(
    samples: Iterable[Sample], layout: Layout, given: Path, notes: list[str]
) -> Iterator[Sample]:
    """A model makes words up for silence, and any change makes it make up others."""
    silent, is_first = [], True
    for sample in samples:
        if layout.kind is Kind.SPEECH and not any(map(np.ptp, _floats(sample))):
            silent.append(Path(sample.where).name)
        else:
            is_first = False
            yield sample
    if silent and is_first:
        raise SweepError(f"Every clip in {given} is silent. Give recordings of speech.")
    if silent:
        more = f" and {len(silent) - _MOST_NAMED} more" * (len(silent) > _MOST_NAMED)
        notes.append(f"Left out, since they are silent: {', '.join(silent[:_MOST_NAMED])}{more}.")


def _floats(sample: Sample) -> list[np.ndarray]:
    return [array for array in sample.arrays.values() if array.dtype.kind == "f"]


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
    files = iter(sorted((*samples.calibration, *samples.search, *samples.held_out)))
    parts = {"search": samples.search, "calibration": samples.calibration}
    # The first stretches have a state that is still nearly empty, so they do not calibrate.
    taken = {part: tuple(islice(files, len(own))) for part, own in parts.items()}
    return replace(
        samples, search=taken["search"], calibration=taken["calibration"], held_out=(*files,)
    )


def _as_given(given: Path | Spool, notes: list[str]) -> Iterator[Sample]:
    """For the user's own function: what theirs yields, a line of text, arrays, or a file's path."""
    if isinstance(given, Spool):
        notes += given.notes
        return (Sample(f"`samples`, index {n}", each) for n, each in enumerate(given))
    if function := UserFunction.read(str(given)):
        items = enumerate(function.items(pack=True))
        return (Sample(f"{function}, index {n}", each) for n, each in items)
    if given.is_file() and medium_of(given) is Medium.TEXT:
        texts, _ = read_texts([given], pairs=False)
        lines = one_each(len(texts), lambda n: Sample(texts[n].where, packed(texts[n].parts[0])))
        return chosen(lines, notes)
    if given.suffix.lower() == ".npz":
        arrays = npz.load_saved(given)
        if len(counts := {array.shape[:1] for array in arrays.values()}) != 1 or () in counts:
            raise SweepError(
                f"The arrays of {given} differ in their first axis. Give one a sample."
            )

        def row(n: int) -> Sample:
            return Sample(f"{given}, index {n}", {k: a[n : n + 1] for k, a in arrays.items()})

        return chosen(one_each(counts.pop()[0], row), notes)

    found = files_under(given) if given.is_dir() else [given]
    kinds = Counter(map(_kind, found))
    commonest = max(kinds, key=lambda kind: (kinds[kind], kind != ".txt"), default=None)
    files = [file for file in found if _kind(file) == commonest]
    if others := sorted(set(found) - set(files)):
        notes.append(f"Files of other kinds are left out: {len(others)}, such as {others[0].name}.")

    def of_file(n: int) -> Sample:
        if (file := files[n]).suffix.lower() == ".npz":
            return Sample(str(file), npz.load_saved(file))
        # A file that has changed is another sample.
        return Sample(str(file), packed(str(file)) | {"stamp": np.array(stamp(file)[1:3])})

    return chosen(one_each(len(files), of_file), notes)


def _kind(file: Path) -> object:
    return (
        medium
        if (medium := medium_of(file)) in (Medium.AUDIO, Medium.IMAGES)
        else file.suffix.lower()
    )
