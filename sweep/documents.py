"""Stored documents: JSON and TOML in, typed records out, and errors that say where."""

import gc
import json
import re
import tomllib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, model_validator

from sweep.errors import SweepError, is_typo, spelling, unknown
from sweep.files import MAX_TEXT_BYTES, encodable, read_text, write_atomic

STORED = "stored"
"""The context in which to validate a file that a later release may have written."""
_MAX_DEPTH = 100
_MAX_TOML_BITS = 64


class Word(StrEnum):
    """An enum that takes any letter case, stray spaces and `-` for `_`."""

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        return next((word for word in cls if spelling(word) == spelling(str(value))), None)


class Record(BaseModel):
    """A frozen record. Keys may be spelled loosely; an unknown one names the nearest.

    In the context `STORED` an unknown key is kept instead, and is written out again.
    """

    model_config = ConfigDict(
        frozen=True, extra="allow", str_strip_whitespace=True, allow_inf_nan=False
    )

    decisive_keys: ClassVar[tuple[str, ...]] = ()
    """The optional keys that must not get lost to a typo, even in a stored file."""

    @model_validator(mode="before")
    @classmethod
    def _spell_keys(cls, data: Any, info: ValidationInfo) -> Any:
        fields, stored = cls.__pydantic_fields__, info.context == STORED
        if not isinstance(data, Mapping):
            return data
        if not stored:
            data = _writable(data)
        if data.keys() <= fields.keys():
            return data
        spelled, others = {}, {}
        for key, value in data.items():
            name = spelling(str(key))
            if name in spelled:
                raise ValueError(f"The key '{name}' is given twice. Keep one.")
            if name in fields:
                spelled[name] = value
            elif name != "$schema":
                others[key] = value
        for key in map(str, others):
            if not stored:
                raise ValueError(unknown("key", key, fields))
            if meant := [name for name in cls._missed(spelled) if is_typo(key, name)]:
                raise ValueError(unknown("key", key, meant))
        return spelled | _writable(others)

    @classmethod
    def _missed(cls, given: Mapping[str, Any]) -> Iterator[str]:
        for name, field in cls.__pydantic_fields__.items():
            if name not in given and (field.is_required() or name in cls.decisive_keys):
                yield name

    def replace(self, **changes: Any) -> Self:
        """A copy with these fields changed. Only they are validated, however large the rest."""
        fields = self.__pydantic_fields__
        for name in changes.keys() - fields.keys():
            raise TypeError(unknown("field", name, fields))
        changes = _writable(changes)
        copy = self.model_copy(update=changes)
        for name, value in changes.items():
            self.__pydantic_validator__.validate_assignment(copy, name, value, context=STORED)
        return copy

    def with_unknown_of(self, *others: "Record") -> Self:
        """For joining records: a copy that also has the unknown keys that only the others have."""
        records: list[Record] = [*others, self]
        kept = {k: v for one in records for k, v in (one.model_extra or {}).items()}
        return self.model_copy(update=kept)


def _writable(data: Any, depth: int = 0) -> Any:
    """The same data, in a form that a UTF-8 file of JSON can hold."""
    if type(data) is str:
        return encodable(data)
    if depth > _MAX_DEPTH:
        raise ValueError("This is nested too deeply to be a file of sweep's.")
    if type(data) is dict:
        return {_writable(key): _writable(value, depth + 1) for key, value in data.items()}
    if type(data) in (list, tuple):
        return type(data)([_writable(item, depth + 1) for item in data])
    return data


R = TypeVar("R", bound=BaseModel)


@contextmanager
def in_bulk() -> Iterator[None]:
    """Pause the cycle collector. Documents have no cycles, and its passes double a long read."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@in_bulk()
def parse(
    kind: type[R], data: Any, origin: Path | str, context: str | None = None, at: str = ""
) -> R:
    """Validate `data`; the error names the file and the place in it."""
    try:
        return kind.model_validate(data, context=context)
    except ValidationError as error:
        first = error.errors()[0]
        place = at + "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in first["loc"])
        problem = first["msg"].removeprefix("Value error, ")
        if first["type"] not in ("value_error", "missing"):
            problem += f", not {str(first['input'])[:60]!r}."
        where = f"{origin}, at {place.lstrip('.')}" if place else str(origin)
        raise SweepError(f"{where}: {problem}") from error


def read_json(path: Path) -> Any:
    return _from_json(read_text(path), path, _writable)


@in_bulk()
def _from_json(text: str, path: Path, convert: Callable[[Any], Any] = lambda data: data) -> Any:
    try:
        return convert(json.loads(text, object_pairs_hook=_unique_keys))
    except json.JSONDecodeError as error:
        raise SweepError(
            f"{path}, line {error.lineno}, column {error.colno}: not valid JSON "
            f"({error.msg}). {_json_hint(error)}"
        ) from error
    except RecursionError as error:
        raise SweepError(f"{path} is nested too deeply to be a file of sweep's.") from error
    except ValueError as error:
        raise SweepError(f"{path}: {error}") from error


def _json_hint(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :].lstrip()
    hints = {
        "The file is empty. Restore or delete it.": not before and not rest,
        "The file ends too early. Restore it.": not rest,
        "That is a merge conflict. Keep one side of it.": rest.startswith("<<<<<<<"),
        "Write \\\\ or / in paths.": "escape" in error.msg,
        "JSON takes no comments. Remove this one.": rest.startswith(("//", "/*", "#")),
        "Remove the ``` lines around it.": rest.startswith("```"),
        "Remove the comma before the bracket.": re.match(r",\s*[\]}]", rest)
        or (before.endswith(",") and rest.startswith(("]", "}"))),
    }
    return next((hint for hint, applies in hints.items() if applies), "Repair or restore it.")


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table = dict(pairs)
    if len(table) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"the key '{key}' is given twice in one object. Keep one.")
    return table


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    return from_versioned(read_text(path), path, newest)


def from_versioned(text: str, path: Path, newest: int) -> dict[str, Any]:
    """Parse a JSON document that has a `format`, and refuse one from a newer release."""
    data = _from_json(text, path)
    if not isinstance(data, dict):
        raise SweepError(f"{path} holds no JSON object, so it is not a file of sweep's.")
    found = next((str(v).strip() for k, v in data.items() if spelling(k) == "format"), "")
    if not re.fullmatch(r"[1-9][0-9]{0,8}(\.0)?", found):
        raise SweepError(
            f"{path}, at format: expected a whole number such as {newest}. "
            "Another tool's file needs `sweep results import` or `sweep knowledge import`."
        )
    if float(found) > newest:
        raise SweepError(f"{path}, at format: {found} is newer than {newest}. Upgrade sweep.")
    return data


def read_toml(path: Path, limit_bytes: int = MAX_TEXT_BYTES) -> dict[str, Any]:
    hint = "A backslash in double quotes is an escape: write paths in single quotes, or with /."
    try:
        data = tomllib.loads(source := read_text(path, limit_bytes))
        for place, value in _leaves(data):
            # "models\new.onnx" is valid TOML, and means something else.
            if isinstance(value, str) and re.search(r"[\x00-\x1f]", value.strip(" \t")):
                raise SweepError(f"{path}: {value!r} holds a control character. {hint}")
            if isinstance(value, int) and value.bit_length() > _MAX_TOML_BITS:
                raise SweepError(f"{path}, at {place}: the number is over 64 bits. Lower it.")
    except tomllib.TOMLDecodeError as error:
        escaped = re.search(r"Unescaped|hex value|Escaped", str(error))
        advice = hint if escaped else _line_at_fault(source, str(error))
        raise SweepError(f"{path}: not valid TOML: {error}. {advice}") from error
    except RecursionError as error:
        raise SweepError(f"{path} is nested too deeply to be a catalog.") from error
    except ValueError as error:
        raise SweepError(f"{path}: not valid TOML: {error}.") from error
    return data


def _line_at_fault(source: str, message: str) -> str:
    """In ASCII, so that a no-break space or a curly quote shows."""
    number = re.search(r"at line (\d+)", message)
    line = source.split("\n")[int(number[1]) - 1 if number else -1]
    return f"The line reads {line[:80]!a}."


def _leaves(data: Any, place: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(data, dict):
        for key, value in data.items():
            yield from _leaves(value, f"{place}.{key}" if place else key)
    elif isinstance(data, list):
        for index, value in enumerate(data):
            yield from _leaves(value, f"{place}[{index}]")
    else:
        yield place, data


def write_json(path: Path, record: Record) -> None:
    """Stable order and indentation, so that a diff is a review."""
    write_atomic(path, record.model_dump_json(indent=2) + "\n")
