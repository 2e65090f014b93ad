"""Between the text of a knowledge file and its records."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from sweep.documents import STORED, from_versioned, in_bulk, parse
from sweep.errors import SweepError, Typo, UnknownName, is_typo
from sweep.knowledge.records import FORMAT, Finding, Knowledge, SetAside
from sweep.targets import TARGETS, get_target

# The part after `|||||||` is the common ancestor, which Git's diff3 styles show.
_CONFLICT = re.compile(
    r"^<{7}[^\n]*\n(.*?)(?:^\|{7}.*?)?^={7}\n(.*?)^>{7}[^\n]*\n?", re.MULTILINE | re.DOTALL
)
_NO_FINDINGS = '\n  "findings": []'


@in_bulk()
def from_text(text: str, path: Path) -> Knowledge:
    if has_conflict(text):
        folder = path.absolute().parent
        workspace = f' --workspace "{folder.parent}"' if folder.name == "ep_knowledge" else ""
        raise SweepError(
            f"{path} has a merge conflict. To keep the findings of both sides, run: "
            f'sweep knowledge merge "{path}"{workspace}'
        )
    knowledge = _records(from_versioned(text, path, FORMAT), path)
    try:
        get_target(knowledge.target)
    except SweepError as error:
        raise SweepError(f"{path}, at target: {error}") from error
    if path.stem in TARGETS and path.stem != knowledge.target:
        raise SweepError(f"{path}, at target: '{knowledge.target}' belongs in another file.")
    return knowledge


def has_conflict(text: str) -> bool:
    return text.startswith("<<<<<<<") or "\n<<<<<<<" in text


def sides(text: str, path: Path) -> list[Knowledge]:
    """The file, or ours and theirs where Git has left a merge conflict in it."""
    if not has_conflict(text):
        return [from_text(text, path)]
    texts = [_CONFLICT.sub(side, text) for side in (r"\1", r"\2")]
    if any(map(has_conflict, texts)):
        raise SweepError(f"{path} has half a merge conflict. Remove its last markers by hand.")
    return [from_text(side, path) for side in texts]


def _records(data: dict[str, Any], path: Path) -> Knowledge:
    try:
        return Knowledge.model_validate(data, context=STORED)
    except ValidationError:
        entries = data.get("findings")
        if not isinstance(entries, list):
            return parse(Knowledge, data, path, STORED)
    aside = {n: found for n, entry in enumerate(entries) if (found := _set_aside(entry))}
    findings = [
        parse(Finding, entry, path, STORED, at=f"findings[{n}]")
        for n, entry in enumerate(entries)
        if n not in aside
    ]
    readable = data | {"findings": findings, "set_aside": tuple(aside.values())}
    return parse(Knowledge, readable, path, STORED)


def _set_aside(entry: Any) -> SetAside | None:
    """None for a finding that is sound, and for one that is a mistake."""
    try:
        Finding.model_validate(entry, context=STORED)
    except ValidationError as error:
        problems = error.errors()
        measured = isinstance(entry, dict) and entry.get("bound_to")  # Then nobody typed it.
        if all(map(_is_new_word, problems)) and (measured or not any(map(_is_typo, problems))):
            reason = f"{problems[0]['loc'][-1]} {problems[0]['input']!r:.80}"
            return SetAside(entry=entry, reason=reason)
    return None


def _is_new_word(problem: ErrorDetails) -> bool:
    if problem["type"] == "enum":
        return isinstance(problem["input"], str) and bool(problem["input"].strip())
    return _goes_back_to(problem.get("ctx", {}).get("error"), UnknownName)


def _is_typo(problem: ErrorDetails) -> bool:
    if problem["type"] != "enum":
        return _goes_back_to(problem["ctx"]["error"], Typo)
    known = re.findall(r"'(\w+)'", problem["ctx"]["expected"])
    return any(is_typo(problem["input"], word) for word in known)


def _goes_back_to(error: BaseException | None, kind: type[SweepError]) -> bool:
    return error is not None and (isinstance(error, kind) or _goes_back_to(error.__cause__, kind))


def finding_text(finding: Finding) -> str:
    return _nested(finding.model_dump_json(indent=2, exclude_none=True))


def to_text(knowledge: Knowledge, text_of: Callable[[Finding], str] = finding_text) -> str:
    """Stable order and indentation, so that a diff is a review."""
    frame = knowledge.replace(findings=()).model_dump_json(indent=2, exclude_none=True) + "\n"
    aside = (json.dumps(each.entry, indent=2, ensure_ascii=False) for each in knowledge.set_aside)
    entries = ",\n".join([*map(text_of, knowledge.findings), *map(_nested, aside)])
    if not entries:
        return frame
    before, _, after = frame.partition(_NO_FINDINGS)
    return f'{before}\n  "findings": [\n{entries}\n  ]{after}'


def _nested(text: str) -> str:
    return "    " + text.replace("\n", "\n    ")
