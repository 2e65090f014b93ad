"""The model's own tokenizer, image processor or feature extractor, from `transformers`."""

import json
import logging
import os
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sweep import cache
from sweep.documents import read_json
from sweep.errors import SweepError, is_typo, unknown
from sweep.files import write_atomic

CONFIGS = ("preprocessor_config.json", "processor_config.json")
OWN_CODE = "make the inputs in --samples FILE.py:FUNCTION"
_LONGEST_CAUSE = 200


def load(auto_class: str, files: Mapping[str, object], problem: str, **options: str) -> Any:
    """Build it from these files' contents or JSON documents alone.

    They go to a folder of their own, where the library finds no code and needs no network.
    """
    library = _library()
    with cache.scratch() as folder:
        for name, content in files.items():
            raw = content if isinstance(content, str | bytes) else json.dumps(content)
            write_atomic(folder / name, raw)
        with running(problem, f"Give --preprocessor another file, or {OWN_CODE}"):
            return getattr(library, auto_class).from_pretrained(
                str(folder), trust_remote_code=False, local_files_only=True, **options
            )


@contextmanager
def running(problem: str, fix: str) -> Iterator[None]:
    """Keep a library's log and warnings off the terminal, and make one line of its errors."""
    disabled = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except SweepError:
        raise
    except Exception as error:  # The libraries raise nothing narrower.
        told = (getattr(error, name, None) for name in ("strerror", "error_string"))
        cause = " ".join(str(next(filter(None, told), error)).split())
        raise SweepError(f"{problem} ({cause[:_LONGEST_CAUSE].rstrip('.')}). {fix}.") from error
    finally:
        logging.disable(disabled)


def read_settings(file: Path) -> dict[str, Any]:
    if not isinstance(settings := read_json(file), dict):
        raise SweepError(f"{file} holds no JSON object. Give --preprocessor the model's own file.")
    return settings


def part_settings(files: Mapping[str, Path], *parts: str) -> tuple[Path, dict[str, Any]]:
    """Those of one part of a processor, which newer releases nest in processor_config.json."""
    documents = [(file, read_settings(file)) for file in files.values()]
    nested = [(f, d[part]) for f, d in documents for part in parts if isinstance(d.get(part), dict)]
    return (nested or documents)[0]


def refuse_remote_code(file: Path, settings: Mapping[str, Any], class_name: object) -> None:
    """The library would put another class in the place of the repository's own."""
    if settings.get("auto_map") and str(class_name).removesuffix("Fast") not in dir(_library()):
        raise SweepError(
            f"{file} needs code from the model's repository, which sweep never runs. "
            f"If you trust that code, {OWN_CODE}."
        )


def refuse_misspelt(file: Path, settings: Collection[str], keys: Collection[str]) -> None:
    """The library passes over a key that it does not know, and takes its own default."""
    for key in (key for key in settings if key not in keys):
        lacking = (known for known in keys if known not in settings)
        if meant := [k for k in lacking if is_typo(key, k) or k.endswith(f"_{key.lower()}")]:
            raise SweepError(f"{file}: {unknown('key', key, meant)}")


def refuse_unknown(file: Path, settings: Collection[str], keys: Collection[str]) -> None:
    """For a file that names no class. Those that do may have keys of older releases."""
    for key in settings:
        if key not in (*keys, "processor_class") and not key.startswith("_"):
            raise SweepError(
                f"{file} asks for {key[:80]}, which is none of {', '.join(keys)}. "
                f"Use those, or {OWN_CODE}."
            )


def _library() -> Any:
    if find_spec("transformers") is None:
        raise SweepError(
            "Text, images and audio need the transformers package, which on Windows ARM64 needs "
            f"Python 3.12 or later. Install sweep with such a Python, or {OWN_CODE}."
        )
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # Else it warns at each fork.
    with running("Cannot import transformers", "Run `pip install --upgrade transformers`"):
        return import_module("transformers")
