"""Choosing the reader for a file or a folder of samples."""

import zipfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from sweep.errors import SweepError
from sweep.workload.samples import audio, processors, tables, tensors, text
from sweep.workload.samples.arrays import array_source
from sweep.workload.samples.consumer import Consumer
from sweep.workload.samples.source import Source, files_under
from sweep.workload.samples.tokens import token_inputs

_ARRAYS = (".npz", ".npy")
_IMAGES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".webp", ".avif", ".tif", ".tiff")
_AUDIO = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".aif", ".aiff")
_CLUTTER = ("thumbs.db", "desktop.ini")
_INPUT_LIST = "input_list.txt"
_FORMS = (
    "Give .npz or .npy files, test_data_set_N folders, an input_list.txt, a .txt file with a line "
    "a sample, CSV, TSV or JSONL, a folder of images or audio, or FILE.py:FUNCTION."
)


@dataclass(frozen=True)
class Reader:
    files: Sequence[Path]
    """All that the samples depend on."""
    open: Callable[[], Source]
    notes: tuple[str, ...] = ()


def reader_for(path: Path, model: Consumer) -> Reader:
    if path.is_dir():
        return _of_folder(path, model)
    if not path.exists():
        raise SweepError(f"Cannot read {path}: No such file or directory. Check the path.")
    if not (kind := _arrays if is_array_file(path) else _kind(path)):
        raise SweepError(f"{path} is not a kind of file that holds samples. {_FORMS}")
    return kind([path], model)


def _of_folder(folder: Path, model: Consumer) -> Reader:
    """Test data sets, else an input list, else the kind of file of which there are most."""
    files = [file for file in files_under(folder) if file.name.lower() not in _CLUTTER]
    if protos := [file for file in files if tensors.PROTO_INPUT.fullmatch(file.name)]:
        return _protos(protos, model)
    if lists := [file for file in files if file.name.lower() == _INPUT_LIST]:
        return _input_lists(lists, model)
    kinds = defaultdict(list)
    for file in files:
        if (kind := _kind(file)) and kind is not _protos:
            kinds[kind].append(file)
    if not kinds:
        raise SweepError(f"The folder {folder} holds no samples. {_FORMS}")
    # Lines and tables beside other samples are their labels or captions.
    kind = max(kinds, key=lambda k: (k not in (_lines, _texts), len(kinds[k]), k is _texts))
    reader = kind(kinds[kind], model)
    if others := sorted(set(files) - set(reader.files)):
        note = f"Files of other kinds are left out: {len(others)}, such as {others[0].name}."
        return replace(reader, notes=(note,))
    return reader


def _kind(file: Path) -> Callable[[Sequence[Path], Consumer], Reader] | None:
    kinds = {
        **dict.fromkeys(_ARRAYS, _arrays),
        **dict.fromkeys(_IMAGES, _images),
        **dict.fromkeys((".txt", ".text", ".lst", ".list"), _lines),
        **dict.fromkeys(tables.TABLES, _texts),
        **dict.fromkeys(_AUDIO, _audio),
        ".raw": _raws,
        ".pb": _protos,
    }
    return kinds.get(file.suffix.lower())


def is_array_file(file: Path) -> bool:
    """NumPy writes to any name, so a file of no known kind may be an .npz."""
    kind = _kind(file)
    return file.is_file() and (kind is _arrays or (kind is None and zipfile.is_zipfile(file)))


def _arrays(files: Sequence[Path], model: Consumer) -> Reader:
    """The .npy files of one folder that are named after inputs belong together."""

    def owner(file: Path) -> Path:
        return file.parent if file.suffix.lower() == ".npy" and file.stem in model.ports else file

    groups = [list(group) for _, group in groupby(files, key=owner)]
    return Reader(files, lambda: array_source(groups, model))


def _protos(files: Sequence[Path], model: Consumer) -> Reader:
    return Reader(files, lambda: tensors.proto_source(files, model.ports))


def _raws(files: Sequence[Path], model: Consumer) -> Reader:
    if len(model.ports) != 1:
        raise SweepError(f"{files[0]} does not say which input it feeds. Give an {_INPUT_LIST}.")
    listed = [tensors.Listed(str(file), dict.fromkeys(model.ports, file)) for file in files]
    return Reader(files, lambda: tensors.raw_source(listed, model))


def _input_lists(files: Sequence[Path], model: Consumer) -> Reader:
    listed = [line for file in files for line in tensors.read_input_list(file, model.ports)]
    named = [raw for line in listed for raw in line.files.values()]
    return Reader([*files, *named], lambda: tensors.raw_source(listed, model))


def _lines(files: Sequence[Path], model: Consumer) -> Reader:
    if files[0].name.lower() == _INPUT_LIST or tensors.is_input_list(files[0]):
        return _input_lists(files, model)
    return _texts(files, model)


def _texts(files: Sequence[Path], model: Consumer) -> Reader:
    if text.takes_strings(model.ports):
        return Reader(files, lambda: text.string_source(files, model.ports))
    token_inputs(model.ports)  # A model that takes no text needs no tokenizer.
    found = model.companions("text", text.VOCABULARIES, text.WITH_VOCABULARY)
    return Reader([*files, *found.values()], lambda: text.text_source(files, found, model))


def _images(files: Sequence[Path], model: Consumer) -> Reader:
    from sweep.workload.samples import images

    images.image_input(model.ports)
    found = model.companions("images", processors.CONFIGS, processors.CONFIGS)
    return Reader([*files, *found.values()], lambda: images.image_source(files, found, model.ports))


def _audio(files: Sequence[Path], model: Consumer) -> Reader:
    found = model.companions("audio", processors.CONFIGS, processors.CONFIGS)
    return Reader([*files, *found.values()], lambda: audio.audio_source(files, found, model.ports))
