"""Exporters leave stack traces and the paths of data sets in a model, and with them a user name."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx

from sweep.files import write_atomic
from sweep.graph.load import read_graph

_ANY_HOME = r"(?:[A-Za-z]:)?[\\/]+(?:home|Users)[\\/]+[^\\/\n\"']+"


def cut_folders(model: Path, source: Path) -> None:
    """Put `~` for home folders, and that of the `source`, in doc strings and metadata.

    A model that names none keeps its bytes.
    """
    folders = folders_of(source)
    if not any(folders.search(str(getattr(*place))) for place in _texts(read_graph(model))):
        return
    whole = onnx.load(model, "protobuf", load_external_data=False)
    for message, name in _texts(whole):
        if isinstance(text := getattr(message, name), str):  # Bytes, where it is not UTF-8.
            setattr(message, name, folders.sub("~", text))
    write_atomic(model, whole.SerializeToString())


def folders_of(source: Path) -> re.Pattern[str]:
    known = [str(each) for each in (source.parent, Path.home()) if each.is_absolute() and each.name]
    spelled = [r"[\\/]+".join(map(re.escape, re.split(r"[\\/]", each))) for each in known]
    return re.compile(rf"(?<![\w.:/\\])(?:{'|'.join([*spelled, _ANY_HOME])})(?=[\\/])")


def _texts(message: Any) -> Iterator[tuple[Any, str]]:
    for field, value in message.ListFields():
        if field.name == "doc_string":
            yield message, field.name
        elif field.name == "metadata_props":
            yield from ((entry, "value") for entry in value)
        elif field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                yield from _texts(part)
