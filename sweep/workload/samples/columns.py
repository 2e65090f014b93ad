"""Which row of a table names its columns, and which columns hold the text."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sweep.errors import SweepError

Rows = list[tuple[int, list[str]]]
"""The cells of each row, after the number of its line."""

_ALONE = re.compile(r"(\w+_)?(text|sentence|review|prompt|content|body|message|tweet|comment)s?")
_FIRST = re.compile(r"(query|question|premise|anchor)(_text)?|(text|sentence|question)_?[1a]")
_SECOND = re.compile(
    r"(passage|document|doc|answer|context|hypothesis|positive)(_text)?"
    r"|(text|sentence|question)_?(2|b|pair)"
)
_NO_TEXT = re.compile(r"(\w+_)?(id|label|class|category|score|date|url|author)s?(_\w+)?")
_LOOKED_AT = 1000
_LONGEST_NAME = 3  # In words.
_PROSE_SHARE = 0.2


@dataclass(frozen=True)
class Table:
    names: tuple[str, ...]
    """Empty without a header."""
    rows: Rows


def text_columns(table: Table, file: Path, pairs: bool) -> list[int]:
    """The one column of text, or the two of a pair in their order."""
    columns = list(zip(*(cells for _, cells in table.rows[:_LOOKED_AT]), strict=True))
    if len(columns) == 1:
        return [0]
    worded = [index for index, cells in enumerate(columns) if _is_worded(cells)]
    prose = [index for index in worded if _is_prose(columns[index])]
    if table.names:
        empty = [index for index, cells in enumerate(columns) if not any(cells)]
        chosen = _by_name({n: _plain(table.names[n]) for n in sorted(worded + empty)}, prose)
    else:  # Single words beside sentences may be queries as well as labels.
        chosen = worded if len(prose) in (0, len(worded)) else []
    if 0 < len(chosen) <= 1 + pairs:
        return chosen
    names = ", ".join(f"'{name[:40]}'" for name in table.names[:8])
    found = f"its columns are {names}" if names else f"it has {len(columns)} and no header"
    pair = ", or 'text' and 'text_pair' for pairs" * pairs
    raise SweepError(
        f"It is not clear which column of {file} holds the text: {found}. Name it 'text'{pair}."
    )


def _by_name(names: dict[int, str], prose: Sequence[int]) -> list[int]:
    names = {index: name for index, name in names.items() if not _NO_TEXT.fullmatch(name)}
    first, second, alone = (
        [index for index, name in names.items() if pattern.fullmatch(name)]
        for pattern in (_FIRST, _SECOND, _ALONE)
    )
    alone = [index for index in alone if index not in first + second]
    exact = [index for index in alone if names[index] == "text"]
    if first and (second or alone):
        return first + (second or exact or alone)
    if exact or len(alone) == 1:
        return (exact or alone) + (second if len(second) == 1 else [])
    others = [index for index in prose if index in names and index not in first + second]
    return first + others + second or (list(names) if len(names) == 1 else [])


def names_text(cells: Sequence[str]) -> bool:
    plain = (_plain(cell) for cell in cells if len(cell.split()) < _LONGEST_NAME)
    return any(p.fullmatch(name) for name in plain for p in (_ALONE, _FIRST, _SECOND))


def is_header(rows: Rows) -> bool:
    """Whether the first row is short names, above cells of another kind."""
    names = rows[0][1]
    if any(len(name.split()) > _LONGEST_NAME or name[:1].isdigit() for name in names):
        return False
    below = list(zip(*(cells for _, cells in rows[1:_LOOKED_AT]), strict=False))
    over_numbers = any(
        n and any(c) and not _is_worded(c) for n, c in zip(names, below, strict=False)
    )
    over_prose = any(all(map(_is_phrase, filter(None, cells))) and any(cells) for cells in below)
    return names_text(names) or over_numbers or (over_prose and not any(map(_is_phrase, names)))


def _plain(name: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", name).lower()))


def _is_worded(cells: Sequence[str]) -> bool:
    """Rather than numbers or dates."""
    filled = [cell for cell in cells if cell]
    return sum(any(map(str.isalpha, cell)) for cell in filled) > len(filled) / 2


def _is_prose(cells: Sequence[str]) -> bool:
    return sum(map(_is_phrase, cells)) >= _PROSE_SHARE * len(cells)


def _is_phrase(cell: str) -> bool:
    """Chinese, Japanese and Thai have no spaces."""
    return (
        len(cell.split(maxsplit=1)) > 1
        or sum(unicodedata.category(letter) == "Lo" for letter in cell[:20]) > 4
    )
