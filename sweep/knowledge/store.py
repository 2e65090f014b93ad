"""Knowledge files: the packaged layer under the workspace's, which alone is written."""

import hashlib
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

from filelock import FileLock

from sweep.documents import in_bulk
from sweep.errors import spelling
from sweep.files import read_text, write_atomic, writing
from sweep.knowledge.index import Findings
from sweep.knowledge.records import Finding, Knowledge, SetAside
from sweep.knowledge.text import finding_text, from_text, to_text
from sweep.targets import TARGETS, get_target
from sweep.workspace import PACKAGED, Workspace

Change = Callable[[Findings], Iterable[Finding]]
"""From a target's findings, gives those that are new or changed."""

_CLOCK_TICK_NS = 10**8


@dataclass(frozen=True, eq=False)
class _Layer:
    """A file as it was parsed or written."""

    knowledge: Knowledge
    text: str | None = None
    finding_texts: dict[int, str] = field(default_factory=dict)
    """By the `id()` of its findings, so that a rewrite serializes only the changed ones."""


_layers: dict[Path, tuple[_Layer, object]] = {}
"""The last seen state of each file, with the stamp under which it need not be read again."""


def _file(workspace: Workspace, target: str) -> Path:
    return workspace.knowledge / f"{get_target(target).name}.json"


def read_file(path: Path) -> Knowledge:
    return from_text(read_text(path), path)


def read_layer(workspace: Workspace, target: str) -> Knowledge:
    return _layer(workspace, target).knowledge


def read_findings(workspace: Workspace, target: str) -> Findings:
    """A workspace's finding hides the packaged one of the same id."""
    return _stacked(_layer(Workspace(PACKAGED), target), _layer(workspace, target))


def _layer(workspace: Workspace, target: str) -> _Layer:
    path = _file(workspace, target)
    if not path.exists():
        return _empty(target)
    layer, known_stamp = _layers.get(path, (_empty(target), None))
    stamp = _stamp(path)
    if stamp is None or stamp != known_stamp:
        if (text := read_text(path)) != layer.text:
            layer = _Layer(from_text(text, path), text)
        _layers[path] = layer, stamp
    return layer


@lru_cache
def _empty(target: str) -> _Layer:
    return _Layer(Knowledge(target=target))


def _stamp(path: Path) -> object:
    """None for a file so fresh that another write could leave its times as they are."""
    found = path.stat()
    if abs(time.time_ns() - found.st_mtime_ns) < _CLOCK_TICK_NS:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


@lru_cache(maxsize=len(TARGETS))
def _stacked(packaged: _Layer, own: _Layer) -> Findings:
    hidden = {spelling(each.id) for each in own.knowledge.set_aside}
    # A checkout can be a workspace too. What was measured there is not shipped knowledge.
    shipped = [
        finding
        for finding in packaged.knowledge.findings
        if finding.bound_to is None and spelling(finding.id) not in hidden
    ]
    return Findings(_over(shipped, own.knowledge.findings))


def _over(lower: Iterable[Finding], upper: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple({spelling(finding.id): finding for finding in (*lower, *upper)}.values())


def with_findings(knowledge: Knowledge, changed: Sequence[Finding]) -> Knowledge:
    """A finding that was set aside gives up its id to a changed one, and takes a new id."""
    taken = {spelling(finding.id) for finding in changed}
    aside = [
        renamed(each, knowledge.target) if spelling(each.id) in taken else each
        for each in knowledge.set_aside
    ]
    return knowledge.replace(findings=_over(knowledge.findings, changed), set_aside=aside)


def renamed(aside: SetAside, target: str) -> SetAside:
    return aside.replace(entry=aside.entry | {"id": new_id(target, aside.entry)})


def update(
    workspace: Workspace,
    target: str,
    change: Change,
    amend: Callable[[Knowledge], Knowledge] = lambda knowledge: knowledge,
) -> list[Finding]:
    """Apply `change` under the lock, and return what it changed. `amend` is for the file's rest.

    Reading comes first, so a damaged or newer file stops this before anything is written.
    """
    known = read_layer(workspace, target)
    if not list(change(read_findings(workspace, target))) and amend(known) is known:
        return []
    with locked(workspace), in_bulk():
        layer = _layer(workspace, target)
        changed = list(change(read_findings(workspace, target)))
        amended = amend(layer.knowledge)
        if changed or amended is not layer.knowledge:
            _write(_file(workspace, target), with_findings(amended, changed), layer)
    return changed


def put(workspace: Workspace, target: str, finding: Finding) -> None:
    update(workspace, target, lambda _: [finding])


@contextmanager
def locked(workspace: Workspace) -> Iterator[None]:
    """Exclude every other writer of this workspace's knowledge, whichever user it runs as."""
    with writing(workspace.knowledge_lock):
        workspace.knowledge_lock.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(workspace.knowledge_lock, mode=0o666):
            yield


def _write(path: Path, knowledge: Knowledge, before: _Layer) -> None:
    texts = {id(f): before.finding_texts.get(id(f)) or finding_text(f) for f in knowledge.findings}
    text = to_text(knowledge, lambda finding: texts[id(finding)])
    write_atomic(path, text)
    _layers[path] = _Layer(knowledge, text, texts), None


def new_id(target: str, *origin: object) -> str:
    """An id made from where a finding came from.

    A counter would clash with other machines and with the numbered ids of later releases,
    and would hand out the id of a deleted finding again.
    """
    digest = hashlib.sha256(repr(origin).encode("utf-8", "backslashreplace")).hexdigest()
    return f"{get_target(target).finding_prefix}-{digest[:8]}"


def now() -> str:
    return datetime.now(UTC).isoformat()
