"""The texts in a file of lines, a CSV or TSV file, or JSON Lines."""

import csv
import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sweep.errors import SweepError
from sweep.files import read_text
from sweep.workload.samples.columns import Rows, Table, is_header, names_text, text_columns

JSON_LINES = (".jsonl", ".ndjson")
TABLES = (".csv", ".tsv", *JSON_LINES)
MAX_LINE_CHARACTERS = 1_000_000
_TOP = 20  # The lines in which a header is looked for.
_FENCE = re.compile(r"\s*`{3,}\w*\s*")
# Prose has a space after its commas, and seldom one semicolon in each line.
_BETWEEN_FIELDS = re.compile(r'.;.|\S,["A-Za-z]|\?,')
_FEWEST_LINES, _MOST_LINES_SHARE = 5, 0.8


@dataclass(frozen=True, slots=True)
class Text:
    file: Path
    line: int
    parts: tuple[str, ...]
    """One text, or a pair."""

    @property
    def where(self) -> str:
        return f"{self.file}, line {self.line}"


def read_texts(files: Sequence[Path], pairs: bool) -> tuple[list[Text], tuple[str, ...]]:
    """The samples, and a note on the columns that they came from."""
    texts, notes = [], []
    for file in files:
        if not (table := _table(file, pairs)).rows:
            continue
        columns = text_columns(table, file, pairs)
        if len(table.names) > 1:
            taken = " and ".join(f"'{table.names[column]}'" for column in columns)
            notes.append(f"The text is read from {taken}{', as pairs' * (len(columns) > 1)}.")
        for number, cells in table.rows:
            parts = tuple(cells[column] for column in columns)
            if all(parts):
                texts.append(Text(file, number, parts))
            elif any(parts):
                raise SweepError(
                    f"{file}, line {number} has one text, and other lines have a pair. Give each "
                    "line both texts, or remove the tabs or the column that make the pairs."
                )
    return texts, tuple(dict.fromkeys(notes))[:3]


def read_lines(file: Path) -> list[str]:
    """A Markdown fence around them all, as when they are copied from a chat, is left blank."""
    lines = read_text(file).split("\n")
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_LINE_CHARACTERS:
            raise SweepError(
                f"{file}, line {number} is over the limit of {MAX_LINE_CHARACTERS:,} characters. "
                "Put each sample on a line of its own."
            )
        if "\0" in line:
            raise SweepError(
                f"{file}, line {number} holds zero bytes, as when PowerShell's >> adds UTF-16 to "
                "a file in UTF-8. Save all of it as UTF-8."
            )
    filled = [index for index, line in enumerate(lines) if line.strip()]
    if filled and all(_FENCE.fullmatch(lines[filled[end]]) for end in (0, -1)):
        lines[filled[0]] = lines[filled[-1]] = ""
    return lines


def _table(file: Path, pairs: bool) -> Table:
    lines, suffix = read_lines(file), file.suffix.lower()
    if suffix in JSON_LINES:
        return _from_json(lines, file)
    lines = lines if suffix in TABLES else [line.strip() for line in lines]
    if suffix in TABLES or (pairs and any("\t" in line for line in lines)):
        return _from_rows(_split(lines, "," if suffix == ".csv" else "\t", file), file)
    rows = [(number, [line]) for number, line in enumerate(lines, 1) if line]
    _require_plain(rows, file, pairs)
    return Table((), rows)


def _require_plain(rows: Rows, file: Path, pairs: bool) -> None:
    """Raise unless each line is one text."""
    if fences := [number for number, (line,) in rows if _FENCE.fullmatch(line)]:
        raise SweepError(f"{file}, line {fences[0]} is a Markdown fence. Keep only the samples.")
    split = sum(len(_BETWEEN_FIELDS.findall(line)) == 1 for _, (line,) in rows)
    if pairs and split >= max(_FEWEST_LINES, _MOST_LINES_SHARE * len(rows)):
        raise SweepError(
            f"{file} seems to have two fields a line, split by a comma or a semicolon. Put a tab "
            "between the texts of a pair, or name the file .csv. If each line is one text, name "
            "it .csv and add `text` as its first line."
        )


def _split(lines: list[str], usual: str, file: Path) -> Rows:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    top = next((index for index, line in enumerate(lines) if line.strip()), 0)
    if stated := re.fullmatch(r'"?sep=(.)"?\s*', lines[top]):  # Excel's hint.
        lines[top] = ""
    delimiter = stated[1] if stated else _delimiter(lines[top:], usual)
    rows, bad_line = _rows(lines, delimiter, csv.QUOTE_MINIMAL)
    tabs = [line.count("\t") for line in lines if line.strip()]
    swallows_rows = usual == "\t" and len(set(tabs)) == 1 and len(rows) < len(tabs)
    if delimiter == "\t" and (bad_line or swallows_rows):  # Most programs do not quote with tabs.
        rows, bad_line = _rows(lines, delimiter, csv.QUOTE_NONE)
    elif bad_line:  # Perhaps spaces after a line's last quotation mark.
        rows, bad_line = _rows([line.rstrip() for line in lines], delimiter, csv.QUOTE_MINIMAL)
    if bad_line:
        raise SweepError(
            f"{file}, line {bad_line} has a stray quotation mark. Quote the whole cell, and "
            "double the marks inside it."
        )
    return rows


def _delimiter(lines: list[str], usual: str) -> str:
    """The one on which the first row and most others agree.

    Under a lone `text`, commas belong to the text.
    """
    if lines[0].strip(' "').lower() == "text" or (usual == "\t" and any(usual in n for n in lines)):
        return "\t"

    def agreement(delimiter: str) -> tuple[bool, int]:
        rows = [cells for _, cells in _rows(lines[: 10 * _TOP], delimiter, csv.QUOTE_MINIMAL)[0]]
        width, count = (Counter(map(len, rows)).most_common(1) or [(0, 0)])[0]
        agree = width > 1 and (usual == "," or count == len(rows))
        return agree and len(rows[0]) == width, count * agree

    best = max("\t;|,", key=agreement)
    return best if any(agreement(best)) else usual


def _rows(lines: list[str], delimiter: str, quoting: Literal[0, 3]) -> tuple[Rows, int | None]:
    """Those that are not empty, up to the line of the first that is broken."""
    ended = (f"{line}\n" for line in lines)
    reader = csv.reader(
        ended, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True
    )
    rows, number = [], 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                rows.append((number, cells))
            number = reader.line_num + 1
    except csv.Error:
        return rows, number
    return rows, None


def _from_rows(rows: Rows, file: Path) -> Table:
    if not (rows := rows[_titles(rows[:_TOP]) :]):
        return Table((), [])
    has_header, width = is_header(rows), len(rows[0][1])
    for number, cells in rows:
        if any(cells[width:]) or (len(cells) < width and not has_header):
            raise SweepError(
                f"{file}: the number of columns is {width} on line {rows[0][0]}, and {len(cells)} "
                f"on line {number}. Give each line the same: a tab separates the texts of a pair, "
                "and a text that holds a separator needs quotes."
            )
    even = [(number, (cells + [""] * width)[:width]) for number, cells in rows]
    return Table(tuple(even[0][1]), even[1:]) if has_header else Table((), even)


def _titles(rows: Rows) -> int:
    """How many rows stand above the header: narrower ones, comments, or those before a gap."""
    filled = [sum(map(bool, cells)) for _, cells in rows]
    for index, (number, cells) in enumerate(rows):
        above, is_narrow = rows[index - 1], filled[index] == 1 < min(filled[index + 1 :], default=0)
        is_set_off = not index or number > above[0] + 1 or above[1][0].startswith("#")
        may_be = filled[index] > max(filled[:index], default=len(cells))
        if (
            (may_be or (is_set_off and names_text(cells)))
            and not is_narrow
            and is_header(rows[index:])
        ):
            return index
    return 0


def _from_json(lines: list[str], file: Path) -> Table:
    """A line holds an object, a text or a list of texts."""
    records = []
    for number, line in ((n, line) for n, line in enumerate(lines, 1) if line.strip()):
        try:
            value = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise SweepError(
                f"{file}, line {number} is not valid JSON. Write one whole object on each line."
            ) from error
        if not isinstance(value, dict):
            value = {
                f"text{n}": v for n, v in enumerate(value if type(value) is list else [value], 1)
            }
        texts = {key: v.strip() for key, v in value.items() if isinstance(v, str)}
        if not texts:
            raise SweepError(f'{file}, line {number} holds no text. Write {{"text": "..."}}.')
        records.append((number, texts))
    names = tuple(dict.fromkeys(name for _, record in records for name in record))
    return Table(names, [(n, [record.get(name, "") for name in names]) for n, record in records])
