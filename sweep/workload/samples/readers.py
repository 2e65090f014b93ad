"""Choosing the reader for a file or a folder of samples."""

import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import groupby
from pathlib import Path

from sweep.errors import SweepError
from sweep.files import reading
from sweep.grouping import grouped
from sweep.workload.samples import audio, processors, tables, tensors, text
from sweep.workload.samples.arrays import array_source
from sweep.workload.samples.consumer import Consumer
from sweep.workload.samples.source import Source, files_under
from sweep.workload.samples.tokens import token_inputs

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


_Kind = Callable[[Sequence[Path], Consumer], Reader]


class Medium(Enum):
    TEXT = auto()
    AUDIO = auto()
    IMAGES = auto()


def reader_for(path: Path, model: Consumer, notes: list[str]) -> Reader:
    with reading(path):
        if path.is_dir():
            return _of_folder(path, model, notes)
        if not path.exists():
            raise SweepError(f"Cannot read {path}: No such file or directory. Check the path.")
        if not (kind := _arrays if is_array_file(path) else _kind(path)):
            raise SweepError(f"{path} is not a kind of file that holds samples. {_FORMS}")
        return kind([path], model)


def medium_of(samples: object) -> Medium | None:
    """None for arrays, in whatever form."""
    if not (isinstance(samples, Path) and samples.exists()):
        return None
    kind, files = _commonest(_files(samples))
    if kind is _lines and tensors.is_input_list(files[0]):
        return None
    media: dict[object, Medium] = {_audio: Medium.AUDIO, _images: Medium.IMAGES}
    return Medium.TEXT if kind in (_lines, _texts) else media.get(kind)


def sample_files(path: Path) -> list[Path]:
    """Those of the commonest kind that sweep knows."""
    return _commonest(_files(path))[1]


def own_files(path: Path, notes: list[str]) -> list[Path]:
    """Those of the commonest kind, known or not, for the user's own pipeline."""
    kinds = {
        f: _kind(f) if _kind(f) in (_audio, _images) else f.suffix.lower() for f in _files(path)
    }
    counts = Counter(kinds.values())
    commonest = max(counts, key=lambda kind: (counts[kind], kind != ".txt"), default=None)
    files = [file for file, kind in kinds.items() if kind == commonest]
    notes += _left_out(kinds, files)
    return files


def _left_out(found: Iterable[Path], used: Iterable[Path]) -> Iterator[str]:
    if others := set(found) - set(used):
        yield f"Files of other kinds are left out: {len(others)}, such as {min(others).name}."


def _files(path: Path) -> list[Path]:
    found = files_under(path) if path.is_dir() else [path]
    return [file for file in found if file.name.lower() not in _CLUTTER]


def _commonest(files: Sequence[Path]) -> tuple[_Kind | None, list[Path]]:
    """Test data sets, else an input list, else the kind of file of which there are most."""
    if protos := [file for file in files if tensors.PROTO_INPUT.fullmatch(file.name)]:
        return _protos, protos
    if lists := [file for file in files if file.name.lower() == _INPUT_LIST]:
        return _input_lists, lists
    kinds = grouped((kind, file) for file in files if (kind := _kind(file)) and kind is not _protos)
    # Lines and tables beside other samples are their labels or captions.
    ranks = {k: (k not in (_lines, _texts), len(own), k is _texts) for k, own in kinds.items()}
    best = max(ranks, key=ranks.__getitem__, default=None)
    return best, kinds[best] if best else []


def _of_folder(folder: Path, model: Consumer, notes: list[str]) -> Reader:
    kind, chosen = _commonest(files := _files(folder))
    if kind is None:
        raise SweepError(f"The folder {folder} holds no samples. {_FORMS}")
    reader = kind(chosen, model)
    if kind not in (_protos, _input_lists):
        notes += _left_out(files, reader.files)
    return reader


def _kind(file: Path) -> _Kind | None:
    return _BY_SUFFIX.get(file.suffix.lower())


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


_BY_SUFFIX: dict[str, _Kind] = {
    **dict.fromkeys((".npz", ".npy"), _arrays),
    **dict.fromkeys(_IMAGES, _images),
    **dict.fromkeys((".txt", ".text", ".lst", ".list"), _lines),
    **dict.fromkeys(tables.TABLES, _texts),
    **dict.fromkeys(_AUDIO, _audio),
    ".raw": _raws,
    ".pb": _protos,
}
