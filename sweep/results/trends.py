"""A cell's baseline and champion over the runs that asked the same question of the same device."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from sweep.evaluate.status import BASELINE, SAFE_BASELINE
from sweep.results.digest import CellDigest, Digest, key_of
from sweep.results.steps import find_steps
from sweep.results.upgrade import current_name
from sweep.targets.device import version_changes

Key = tuple[str, str]


@dataclass(frozen=True)
class Point:
    started: str
    baseline: float
    champion: float | None
    in_cycles: bool
    """Those of a preflight are estimated cycles, and the others milliseconds."""
    versions: dict[str, str]
    content: str | None


@dataclass(frozen=True)
class Step:
    point: Point
    """The first of the new level."""
    subject: str
    ratio: float
    changes: list[str]


def trends(earlier: Iterable[Digest], latest: Digest) -> dict[Key, list[Point]]:
    """By model and target, oldest first, for the cells of `latest` that have a history."""
    questions = {key_of(cell): _question(cell) for cell in latest.cells}
    sources = {cell["model"]: cell["source"] for cell in latest.cells}
    points: dict[Key, dict[str, Point]] = {key: {} for key in questions}
    for digest in chain(earlier, [latest]):
        for cell, point in _points(digest):
            key = current_name(cell["model"], cell["source"], sources), cell["target"]
            if questions.get(key) == _question(cell):
                points[key][point.started] = point
    return {key: alike for key, found in points.items() if len(alike := _in_one_unit(found)) > 1}


def _in_one_unit(by_date: dict[str, Point]) -> list[Point]:
    """An emulator may have been timed on some days."""
    points = list(by_date.values())
    return [point for point in points if point.in_cycles == points[-1].in_cycles]


def _question(cell: CellDigest) -> tuple[object, ...]:
    device = cell["device"] and (cell["device"]["name"], cell["device"]["state"])
    return device, cell["dims"], cell["baseline_flags"], cell["objective"], cell["pace_ms"]


def _points(digest: Digest) -> Iterator[tuple[CellDigest, Point]]:
    references = (t for t in digest.trials if t["hypothesis"] in (BASELINE, SAFE_BASELINE))
    baselines = {key_of(t): t for t in references if t["median_ms"] or t.get("cycles")}
    shipped = (best for best in digest.champions if best["exact"] or best["recommended"])
    champions = {key_of(best): best for best in shipped}
    cycles = {(key_of(t), t["hypothesis"]): t.get("cycles") for t in digest.trials}
    for cell in digest.cells:
        key, device, started = key_of(cell), cell["device"], digest.run.started
        if started and device and (baseline := baselines.get(key)):
            best, ms = champions.get(key), baseline["median_ms"]
            figure = ms or baseline.get("cycles") or 0
            own = best["median_ms"] if best and ms else None
            own = cycles.get((key, best.get("hypothesis") or "")) if best and not ms else own
            yield cell, Point(started, figure, own, not ms, device["versions"], cell.get("content"))


def steps(points: Sequence[Point]) -> list[Step]:
    """By date. A champion that is the baseline itself has no step of its own."""
    found = []
    for subject in (BASELINE, "champion"):
        own = [point for point in points if getattr(point, subject)]
        exact = all(point.in_cycles for point in own)
        for start, ratio in find_steps([getattr(point, subject) for point in own], exact):
            changes = _changes(own[start - 1], own[start])
            if not (changes or exact):  # Noise can move a step by a night.
                changes = _changes(own[start - 2], own[start + 1])
            if subject == BASELINE or any(p.champion != p.baseline for p in own[start - 1 :][:2]):
                found.append(Step(own[start], subject, ratio, changes))
    return sorted(found, key=lambda step: step.point.started)


def _changes(then: Point, now: Point) -> list[str]:
    model = ["another model"] * (then.content != now.content)
    return [*version_changes(then.versions, now.versions), *model]
