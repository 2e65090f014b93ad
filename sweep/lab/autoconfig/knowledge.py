"""The knowledge files of winml-cli's autoconfig tool, whose findings are prose.

A title that names flags and one effect becomes a `reported` finding; any other, a note. Prose
gives no scope that a plan could trust, so an imported finding never skips anything.
"""

import re
from pathlib import Path

from pydantic import Field

from sweep.documents import parse, read_json
from sweep.errors import SweepError
from sweep.knowledge.merging import Merged, absorb
from sweep.knowledge.records import (
    Action,
    Effect,
    Evidence,
    Finding,
    Knowledge,
    ModelScope,
    Note,
    Standing,
)
from sweep.knowledge.store import read_file
from sweep.lab.autoconfig.layouts import Foreign, has_key, json_files, our_flags, target_of
from sweep.workspace import Workspace

_EFFECTS = {
    Effect.HANGS: r"\bhang",
    Effect.FAILS: r"\bcrash|\bfails\b",
    Effect.FALLBACK: r"fallback",
    Effect.SLOWER: r"regress|slow|hurts",
    Effect.FASTER: r"speedup|faster|\bwin\b|\bgain|\bhelps|adds incremental",
}
_HEDGES = r"neutral|unverified|no gain|no perf|do not transfer|within noise|not yet validated"


class _Meta(Foreign):
    ep: str | None = None
    device: str | None = None
    hardware: str = ""


class _Claim(Foreign):
    id: str = Field(min_length=1)
    title: str
    scope: object = None
    confidence: object = None
    observation: object = None


class _File(Foreign):
    meta: _Meta = Field(_Meta(), validation_alias="_meta")
    findings: tuple[_Claim, ...]


def import_knowledge(workspace: Workspace, path: Path, target: str | None = None) -> list[Merged]:
    """Take in a file, or the knowledge files below a folder; sweep's own are merged."""
    documents = {file: read_json(file) for file in json_files(path, "*.json")}
    files = [
        read_file(file) if has_key(document, "format") else _translate(file, document, target)
        for file, document in documents.items()
        if has_key(document, "findings")
    ]
    if not files:
        raise SweepError(f"{path} holds no findings. For results, use `sweep results import`.")
    return absorb(workspace, files)


def _translate(path: Path, document: object, fallback: str | None) -> Knowledge:
    file = parse(_File, document, path)
    source = ", ".join(filter(None, ("autoconfig", path.name, file.meta.hardware)))
    entries = [_entry(claim, source) for claim in file.findings]
    translated = {
        "target": target_of(path, file.meta.ep, file.meta.device, fallback),
        "findings": [entry for entry in entries if isinstance(entry, Finding)],
        "notes": [entry for entry in entries if isinstance(entry, Note)],
    }
    return parse(Knowledge, translated, path)


def _entry(claim: _Claim, source: str) -> Finding | Note:
    name = f"autoconfig-{claim.id}"  # The bare ids are those of our packaged findings.
    flags, effect = _flags_in(claim.title), _effect_in(claim.title)
    if not flags or effect is None:
        return Note(id=name, summary=claim.title, source=source)
    parts = {"Scope": claim.scope, "Confidence": claim.confidence, "Seen": claim.observation}
    details = " ".join(f"{label}: {text}" for label, text in parts.items() if text)
    return Finding(
        id=name,
        status=Standing.REPORTED,
        effect=effect,
        action=Action.NONE,
        flags=flags,
        scope=ModelScope(),
        summary=claim.title,
        source=source,
        former_ids=(claim.id,),
        evidence=(Evidence(note=f"{claim.id}: {details or claim.title}"),),
    )


def _flags_in(title: str) -> tuple[str, ...]:
    text = title.lower().replace("conv fusions", "conv_activation_fusion")
    names = re.findall(r"\w+_\w+", text)
    names += [f"opset={number}" for number in re.findall(r"opset ?(\d+)", text)[:1]]
    names += [f"precision={name}" for name in re.findall(r"\b(w8a16|w8a8|fp16)\b", text)[:1]]
    return our_flags(names)


def _effect_in(title: str) -> Effect | None:
    effects = [effect for effect, words in _EFFECTS.items() if re.search(words, title, re.I)]
    return effects[0] if len(effects) == 1 and not re.search(_HEDGES, title, re.I) else None
